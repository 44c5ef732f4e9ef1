#include "tools/suite/rail_verdicts.h"

#include <set>

#include "base/text.h"
#include "tools/bench/idle_rails.h"
#include "tools/bench/nic_checks.h"
#include "tools/doctor/remote/checks.h"
#include "tools/doctor/remote/tuning.h"

namespace railyard::bench {
namespace {

/// The cases that had the same rails to choose from.
struct RailGroup {
  Params params;               ///< Their transport, their list of NICs, and the memory of the first.
  std::vector<RailUse> rails;  ///< With the bytes of all of them, and "up" if any saw it so.
  std::vector<UnusedNic> unused_nics;
};

void add_rail_use(std::vector<RailUse>& sums, const RailUse& rail) {
  const auto is_it = [&](const RailUse& sum) { return sum.name == rail.name && sum.remote == rail.remote; };
  const auto sum = std::find_if(sums.begin(), sums.end(), is_it);
  if (sum == sums.end()) return sums.push_back(rail);
  sum->bytes += rail.bytes;
  sum->bad_chunks += rail.bad_chunks;
  // Small packets count only if every case that used the rail needed them.
  if (sum->sends_small_packets() ? rail.bytes > 0 : sum->bytes == rail.bytes && !rail.reason.empty())
    sum->reason = rail.reason;
  if (rail.state == "up") sum->state = rail.state;
  if (rail.alive && sum->alive != true) sum->alive = rail.alive;
}

std::vector<RailGroup> group_by_rails(const Run& run) {
  std::map<std::pair<std::string, std::string>, RailGroup> groups;
  for (const CaseResult& one : run.cases) {
    if (one.program != kRailyard || !one.outcome.ok() || !crosses_network(one.outcome.rails)) continue;
    const auto value = [](const TextMap& map, const char* key) { return map.contains(key) ? map.at(key) : ""; };
    const std::string list =
        one.settings.contains("rails") ? one.settings.at("rails") : value(one.variables, "RAILYARD_RAILS");
    const auto [entry, is_new] = groups.try_emplace({one.outcome.transport, list});
    RailGroup& group = entry->second;
    if (is_new && !list.empty()) group.params.engine.rails = list;
    if (const Result<Mem> mem = parse_mem(value(one.settings, "mem")); is_new && mem) group.params.mem = *mem;
    for (const RailUse& rail : one.outcome.rails) add_rail_use(group.rails, rail);
    group.unused_nics.insert(group.unused_nics.end(), one.outcome.unused_nics.begin(), one.outcome.unused_nics.end());
  }
  std::vector<RailGroup> found;
  found.reserve(groups.size());
  for (auto& [key, group] : groups) found.push_back(std::move(group));
  return found;
}

/// `named` are the rails that have a verdict already.
void add_rail_verdicts(const std::vector<RailGroup>& groups, std::set<std::string> named,
                       std::vector<Verdict>& verdicts) {
  std::map<std::string, std::uint64_t> bad_chunks;
  for (const RailGroup& group : groups) {
    for (const RailUse& rail : group.rails) {
      if (rail.bad_chunks > 0) bad_chunks[rail.name] += rail.bad_chunks;
      const bool dead = rail.bytes == 0 && !rail.alive.value_or(rail.state == "up");
      if (dead && named.insert(rail.name).second) {
        verdicts.push_back({"dead_rail", true, describe_dead_rail(rail), std::nullopt, rail.name});
      }
    }
  }
  for (const auto& [name, chunks] : bad_chunks) {
    verdicts.push_back({"bad_chunks", true, describe_bad_chunks(name, chunks), std::nullopt, name});
  }
}

}  // namespace

std::vector<Verdict> judge_case_rails(const Run& run) {
  std::vector<RailGroup> groups = group_by_rails(run);
  // Without a second try, only a run that wanted the rail can show it to be dead.
  const auto wanted_more = [](const CaseResult& one) {
    const auto& findings = one.outcome.findings;
    const Result<std::uint64_t> size = parse_size(one.settings.contains("size") ? one.settings.at("size") : "64MiB");
    return size && *size >= kMiB && std::any_of(findings.begin(), findings.end(), [](const Finding& finding) {
             return finding.id == "few_nics" || finding.id == "dead_rail";
           });
  };
  if (std::none_of(run.cases.begin(), run.cases.end(), wanted_more)) {
    for (RailGroup& group : groups) {
      for (RailUse& rail : group.rails) rail.alive = true;
    }
  }
  std::vector<Verdict> verdicts;
  add_rail_verdicts(groups, {}, verdicts);
  return verdicts;
}

std::vector<Verdict> examine_rails(const Run& run, const Testbed& testbed) {
  std::vector<RailGroup> groups = group_by_rails(run);
  std::map<std::string, diagnose::Port> interfaces;
  for (RailGroup& group : groups) {
    const std::vector<diagnose::Port> ports = own_ports(group.params.engine.rails);
    if (!testbed.server().on_one_address) add_absent_rails(group.rails, ports, group.unused_nics);
    retry_idle_rails(testbed.target(), group.params, group.rails);
    for (RailUse& rail : group.rails) rail.alive = rail.alive.value_or(true);
    for (const diagnose::Port& port : ports) interfaces.emplace(port.name, port);
  }
  std::vector<diagnose::Port> ports;
  ports.reserve(interfaces.size());
  for (const auto& [name, port] : interfaces) ports.push_back(port);

  std::vector<Verdict> verdicts;
  std::set<std::string> named;
  const Outcome probed{.paths = ports.empty() ? std::vector<PathMtu>() : find_path_mtus(ports, testbed.target())};
  for (const PathMtu& path : probed.paths) {
    if (path.arrived_bytes >= path.sent_bytes) continue;
    named.insert(path.interface);
    verdicts.push_back({"small_mtu", true,
                        "rail " + path.interface + " " + describe_small_mtu(path.arrived_bytes, path.sent_bytes),
                        std::nullopt, path.interface});
  }
  for (const RailGroup& group : groups) {
    for (const RailUse& rail : group.rails) {
      if (probed.has_small_mtu(rail) && named.insert(rail.name).second)
        verdicts.push_back({"small_mtu", true, describe_small_packets(rail), std::nullopt, rail.name});
    }
  }
  add_rail_verdicts(groups, std::move(named), verdicts);
  return verdicts;
}

}  // namespace railyard::bench
