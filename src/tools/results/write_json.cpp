#include "tools/results/write_json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace railyard::bench {
namespace {

using Written = nlohmann::ordered_json;

std::string one_line(const Written& value) { return value.dump(-1, ' ', false, Written::error_handler_t::replace); }

/// The object's members, without its braces.
std::string members_of(const Written& object) {
  const std::string text = one_line(object);
  return text.substr(1, text.size() - 2);
}

/// The fields have the names that `railyard bench --json` gives them.
std::string with_outcome(Written entry, const Outcome& outcome) {
  entry["status"] = to_string(outcome.ending);
  if (outcome.attempts > 1) entry["attempts"] = outcome.attempts;
  for (const PathMtu& path : outcome.paths) {
    entry["paths"].push_back({{"name", path.interface},
                              {"remote", path.remote},
                              {"mtu", path.sent_bytes},
                              {"path_mtu", path.arrived_bytes}});
  }
  if (!outcome.ok()) {
    entry["error"] = outcome.error;
    return one_line(entry);
  }
  entry["transport"] = outcome.transport;
  entry["gbytes_per_s"] = outcome.gbytes_per_s;
  if (!outcome.measured) entry["measured"] = false;
  if (outcome.latency_us) {
    entry["ping_pong"] = true;
    entry["latency_us"]["p50"] = *outcome.latency_us;
  }
  entry["seconds"] = outcome.seconds;
  entry["checks"] = Written::array();
  for (const Finding& finding : outcome.findings) {
    entry["checks"].push_back({{"id", finding.id}, {"warning", finding.warning}, {"message", finding.message}});
  }
  entry["rails"] = Written::array();
  for (const RailUse& rail : outcome.rails) {
    entry["rails"].push_back(
        {{"name", rail.name}, {"remote", rail.remote}, {"state", rail.state}, {"bytes", rail.bytes}});
    if (rail.alive) entry["rails"].back()["alive"] = *rail.alive;
    if (!rail.reason.empty()) entry["rails"].back()["reason"] = rail.reason;
    if (rail.bad_chunks > 0) entry["rails"].back()["bad_chunks"] = rail.bad_chunks;
    if (!rail.series.empty()) entry["rails"].back()["series"] = rail.series;
  }
  if (!outcome.series_seconds.empty()) entry["series_seconds"] = outcome.series_seconds;
  return one_line(entry);
}

}  // namespace

std::string format_head(const Run& run) {
  Written head = {{"version", kRunVersion}, {"kind", run.kind},           {"name", run.name},
                  {"started", run.started}, {"host", run.host},           {"peer", run.peer},
                  {"command", run.command}, {"variables", run.variables}, {"versions", run.versions}};
  for (const auto& [key, text] :
       {std::pair("topology", &run.topology), std::pair("peer_topology", &run.peer_topology)}) {
    if (Written machine = Written::parse(*text, nullptr, false); machine.is_object()) head[key] = std::move(machine);
  }
  if (!run.peer_variables.empty()) head["peer_variables"] = run.peer_variables;
  for (const auto& [key, checks] : {std::pair("doctor", &run.doctor), std::pair("peer_doctor", &run.peer_doctor)}) {
    for (const diagnose::Check& check : *checks) {
      head[key].push_back({{"name", check.name},
                           {"subject", check.subject},
                           {"status", to_string(check.health)},
                           {"evidence", check.evidence},
                           {"remedy", check.remedy}});
    }
  }
  for (std::size_t rank = 0; rank < run.nodes.size(); ++rank) {
    const Node& node = run.nodes[rank];
    head["nodes"].push_back({{"rank", rank},
                             {"joined", node.joined()},
                             {"name", node.name},
                             {"address", node.address},
                             {"gpus", node.gpus}});
    if (!node.expected.empty()) head["nodes"].back()["expected"] = node.expected;
  }
  if (run.size_bytes > 0) head["size_bytes"] = run.size_bytes;
  return fmt::format("{{{},\n\"{}\":[", members_of(head), run.kind == "mesh" ? "pairs" : "cases");
}

std::string format_entry(const CaseResult& result) {
  Written varied = Written::object();
  for (const auto& [key, value] : result.varied) varied[key] = value;
  Written entry = {{"name", result.name},
                   {"program", result.program},
                   {"varied", varied},
                   {"settings", result.settings},
                   {"variables", result.variables},
                   {"command", result.command},
                   {"server_command", result.server_command}};
  if (!result.log.empty()) entry["log"] = result.log;
  return with_outcome(std::move(entry), result.outcome);
}

std::string format_entry(const PairResult& result) {
  Written entry = {{"from", result.from}, {"to", result.to}};
  if (result.lost) entry["lost"] = *result.lost;
  return with_outcome(std::move(entry), result.outcome);
}

std::string format_tail(const Run& run) {
  Written verdicts = Written::array();
  for (const Verdict& verdict : run.verdicts) {
    verdicts.push_back({{"kind", verdict.kind}, {"fault", verdict.fault}, {"message", verdict.message}});
    if (verdict.node) verdicts.back()["node"] = *verdict.node;
    if (!verdict.nodes.empty()) verdicts.back()["nodes"] = verdict.nodes;
    if (!verdict.rail.empty()) verdicts.back()["rail"] = verdict.rail;
  }
  Written tail = {{"verdicts", verdicts}};
  if (run.judged && run.kind == "mesh") tail["bad_hosts"] = run.bad_hosts();
  if (run.judged) tail["verdict"] = run.passed() ? "PASS" : "FAIL";
  tail["complete"] = run.complete;
  return fmt::format("\n],{}}}\n", members_of(tail));
}

std::string format_run(const Run& run) {
  std::string text = format_head(run);
  const char* separator = "\n";
  for (const CaseResult& result : run.cases) text += std::exchange(separator, ",\n") + format_entry(result);
  for (const PairResult& result : run.pairs) text += std::exchange(separator, ",\n") + format_entry(result);
  return text + format_tail(run);
}

}  // namespace railyard::bench
