#include <map>

#include "base/error.h"
#include "base/text.h"
#include "tools/bench/idle_rails.h"
#include "tools/bench/nic_checks.h"
#include "tools/doctor/remote/agent.h"
#include "tools/doctor/remote/checks.h"

namespace railyard::bench {
namespace {

using diagnose::Health;

/// The best that several runs have shown.
struct RailTrial {
  double gbytes_per_s = 0;
  std::map<std::string, double> rails;
  std::map<std::string, std::uint64_t> bad_chunks;
  std::vector<RailUse> dead;
  std::vector<RailUse> small_mtu;  ///< Those that have carried nothing but small packets.

  void add(const Measurement& m, bool first) {
    if (first) small_mtu = m.rails;
    std::erase_if(small_mtu, [&](const RailUse& rail) {
      const auto clears_it = [&](const RailUse& now) {
        return now.name == rail.name && now.bytes > 0 && !now.sends_small_packets();
      };
      return !rail.sends_small_packets() || std::any_of(m.rails.begin(), m.rails.end(), clears_it);
    });
    gbytes_per_s = std::max(gbytes_per_s, m.gbytes_per_s);
    std::map<std::string, double> rates;
    for (const RailUse& rail : m.rails) {
      if (rail.is_dead()) dead.push_back(rail);
      if (rail.bad_chunks > 0) bad_chunks[rail.name] += rail.bad_chunks;
      rates[rail.name] += static_cast<double>(rail.bytes) / m.seconds / 1e9;
    }
    for (const auto& [name, rate] : rates) rails[name] = std::max(rails[name], rate);
    for (const RailUse& rail : dead) rails.erase(rail.name);
  }

  double slowest_rail() const {
    double slowest = gbytes_per_s;
    for (const auto& [name, rate] : rails) slowest = std::min(slowest, rate);
    return slowest;
  }
};

Result<RailTrial> try_rails(const diagnose::SystemInfo& system, const Target& server, const Spec& spec) {
  constexpr int kAttempts = 3;
  RY_ASSIGN(const HostProfile there, ask_profile(server));
  const HostProfile here = own_profile();
  Params params{.seconds = 1, .warmup = 1, .mem = {here.gpus > 0, there.gpus > 0}};
  params.gpus.all = here.gpus > 0 || there.gpus > 0;
  if (!params.gpus.all) params.engine.affinity = "off";  // or the rails far from the one buffer might stay idle
  params.engine.transport = network_transport(here, there);

  RailTrial trial;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    RY_ASSIGN(Measurement m, measure(server, params));
    if (!m.verified) return fail(Code::protocol, "wrong data: {}", m.mismatch);
    if (attempt == 0) {
      add_absent_rails(m.rails, system.ports, m.unused_nics);
      retry_idle_rails(server, params, m.rails);
    }
    trial.add(m, attempt == 0);
    const bool fast_enough = 8 * trial.gbytes_per_s >= spec.pair_gbits_per_s.value_or(0) &&
                             8 * trial.slowest_rail() >= spec.rail_gbits_per_s.value_or(0);
    if (fast_enough && (attempt > 0 || trial.small_mtu.empty())) break;
  }
  return trial;
}

}  // namespace

std::optional<PairRates> check_rails(const diagnose::SystemInfo& system, const Target& server, const Spec& spec,
                                     diagnose::Checks& checks) {
  const Result<RailTrial> trial = try_rails(system, server, spec);
  if (!trial) {
    checks.push_back({"rails", "", Health::failed, trial.error().message, "see the checks of the transports"});
    return {};
  }
  for (const RailUse& rail : trial->small_mtu) {
    const auto is_probed = [&](const diagnose::Check& check) {
      return check.name == "path" && check.subject == rail.name &&
             (check.health == Health::ok || check.health == Health::failed);
    };
    if (std::any_of(checks.begin(), checks.end(), is_probed)) continue;
    checks.push_back({"rails", rail.name, Health::failed, describe_small_packets(rail),
                      "`ping -M do -s SIZE` finds the largest packet that gets through"});
  }
  for (const RailUse& rail : trial->dead) {
    const auto names_it = [&](const diagnose::Check& check) {
      return check.health == Health::failed && (check.subject == rail.name || check.subject == rail.name + ":1");
    };
    if (std::any_of(checks.begin(), checks.end(), names_it)) continue;
    checks.push_back(
        {"rails", rail.name, Health::failed, describe_dead_rail(rail), "repair it, or leave it out with --rails"});
  }
  for (const auto& [name, chunks] : trial->bad_chunks) {
    checks.push_back(
        {"rails", name, Health::failed, describe_bad_chunks(name, chunks), "move it to another port or cable"});
  }
  const auto hold = [&](const std::string& subject, double rate, std::optional<double> gbits) {
    if (!gbits || 8 * rate >= *gbits) return;
    checks.push_back({"expect", subject, Health::failed, "it " + describe_shortfall(rate, *gbits),
                      "see any warning above; `railyard suite scaling` shows what limits it"});
  };
  std::vector<std::string> shares;
  for (const auto& [name, rate] : trial->rails) shares.push_back(name + " " + format_figure(8 * rate));
  checks.push_back(
      {"rails", "", Health::ok,
       fmt::format("they carry {} together; in Gb/s, {}", format_rate(trial->gbytes_per_s), join(shares, ", "))});
  for (const auto& [name, rate] : trial->rails) hold(name, rate, spec.rail_gbits_per_s);
  hold("pair", trial->gbytes_per_s, spec.pair_gbits_per_s);
  return PairRates{trial->gbytes_per_s, trial->slowest_rail()};
}

}  // namespace railyard::bench
