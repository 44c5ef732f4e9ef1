// The two machines of a suite, and running one case on them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "tools/bench/local_server.h"
#include "tools/doctor/remote/agent.h"
#include "tools/suite/suite.h"

namespace railyard::bench {

/// One thread owns it. Each case's client is a process of its own, so that no crash or hang outlasts the case.
class Testbed {
 public:
  using Log = std::function<void(std::string_view text)>;

  /// Without a `host`, the server is a second process of this machine.
  static Result<Testbed> connect(const std::optional<std::string>& host);

  const HostProfile& server() const { return there_; }
  const Target& target() const { return target_; }
  /// Whether the server is a second process of this machine.
  bool is_local() const { return target_.key.has_value(); }
  /// `need` is "gpu", "rdma" or "efa".
  bool both_have(std::string_view need) const;

  /// The rails that reach the server over the case's network, found by a short run.
  Result<std::vector<RailUse>> rails_for(const Case& one);

  /// What "auto" memory and the "network" transport stand for here.
  Case resolved(Case one) const;

  /// Passes what the programs print to `log`.
  CaseResult run(const Case& one, const Log& log);

 private:
  Testbed() = default;

  bool is_ipv6() const { return host_.find(':') != std::string::npos; }
  std::string network() const { return network_transport(here_, is_local() ? HostProfile() : there_); }
  /// Code::unavailable, with the cause, if the machines lack what the case needs.
  Status check_needs(const Case& one) const;
  Status check_equipment(const Case& one) const;
  /// Whether it is a fault, and no reason to skip the case, if its transport turns out to be unavailable.
  bool must_work(const Case& one) const;
  Status start_local_server();
  Status settle_rails(Case& one, std::vector<RailUse>& rails);
  Result<Outcome> attempt(Case one, CaseResult& result, const Log& log);
  Result<Outcome> run_with_server(const Case& one, const Params& work,
                                  const std::function<Result<Outcome>(std::uint16_t port)>& client, CaseResult& result,
                                  const Log& log) const;
  Result<Outcome> run_railyard(const Case& one, CaseResult& result, const Log& log);
  Result<Outcome> run_ucx(Case one, const std::vector<RailUse>& rails, CaseResult& result, const Log& log);
  Result<Outcome> run_perftest(const Case& one, const std::vector<RailUse>& rails, CaseResult& result, const Log& log);

  std::unique_ptr<LocalServer> local_;
  std::unique_ptr<Testbed> inside_;  // for cases of the local transport, where the server is another machine
  Target target_;
  std::string host_;
  std::uint16_t port_ = 0;
  HostProfile here_;
  HostProfile there_;
  std::map<std::string, std::vector<RailUse>> rails_;  // by transport
};

}  // namespace railyard::bench
