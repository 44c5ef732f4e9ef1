// Who a peer is, and the connections to it while they are being made: this side's dials, and the peer's calls.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <variant>

#include "net/acceptor.h"
#include "net/dial.h"
#include "session/session_io.h"

namespace railyard::engine {

class PeerState;

/// What is known of a peer before the first connection.
struct PeerOrigin {
  std::uint64_t id = 0;
  std::string label;
  wire::Secret secret{};
  std::uint64_t incarnation = 0;  ///< 0 for a host and port, until an engine has proved itself there.
  Duration connect_timeout{};
};

class Connector {
 public:
  /// What a connection is for: a link, or this side's end of a channel.
  using Target = std::variant<LinkId, EndId>;

  Connector(PeerState& peer, const PeerOrigin& origin)
      : peer_(peer),
        secret_(origin.secret),
        connect_timeout_(origin.connect_timeout),
        incarnation_(origin.incarnation) {}

  // These take no lock.
  std::uint64_t incarnation() const { return incarnation_; }
  std::uint64_t remote_session() const { return remote_session_; }
  const wire::Secret& secret() const { return secret_; }

  // These are a batch each.
  void add_routes(const std::vector<net::Route>& routes);
  Status admit(net::Caller& caller);

  // Within a batch.
  void dial(Target target, RailId rail);
  /// False if it was not being dialled.
  bool give_up(Target target) { return dials_.erase(target) > 0; }

 private:
  Result<net::Dial::Introduction> greeted(Target target, RailId rail, std::uint64_t incarnation, const Address& local);
  void dialled(Target target, RailId rail, Result<net::Dial::Answer> answer);
  bool retry_smaller(RailId rail, const net::Dial& ended, bool succeeded);
  Status meet(std::uint64_t session, const std::optional<wire::Profile>& profile);
  Status start_link(LinkId id, RailId rail, net::Connection connection, bool carries_data);
  Status admit_link(net::Caller& caller, const std::string& nic);
  Status admit_channel(net::Caller& caller);

  PeerState& peer_;
  const wire::Secret secret_;
  const Duration connect_timeout_;
  std::atomic<std::uint64_t> incarnation_;
  std::atomic<std::uint64_t> remote_session_ = 0;
  std::map<Target, std::shared_ptr<net::Dial>> dials_;
  std::map<RailId, unsigned> suspect_mtus_;  // of the rails whose latest dial lost a full-size packet
};

}  // namespace railyard::engine
