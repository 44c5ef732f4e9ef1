#include "tools/cli/json.h"

#include <nlohmann/json.hpp>

#include "railyard/config.h"
#include "tools/cli/qualify/traffic_text.h"
#include "tools/diagnose/balance.h"
#include "tools/doctor/check.h"
#include "tools/report/compare.h"
#include "tools/soak/soak.h"
#include "topology/launch/launch.h"

namespace railyard::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8 are replaced.
std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string document(const Json& fields) {
  Json whole = {{"version", 1}};
  whole.update(fields);
  return one_line(whole) + "\n";
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

const char* verdict(const std::vector<std::string>& reasons) { return reasons.empty() ? "PASS" : "FAIL"; }

Json tally_json(const bench::SoakTally& tally) {
  return {{"transfers", tally.transfers},
          {"bytes", tally.bytes},
          {"cancelled", tally.cancelled},
          {"revoked", tally.revoked},
          {"notifications", tally.notifications},
          {"rail_failures", tally.rail_failures},
          {"rss_bytes", {{"early", tally.rss_bytes.early}, {"late", tally.rss_bytes.late}}},
          {"descriptors", {{"early", tally.descriptors.early}, {"late", tally.descriptors.late}}}};
}

Json nic_json(const diagnose::NicTraffic& one, double seconds) {
  Json faults = Json::object();
  for (const auto& fault : one.faults) faults[fault.name] = fault.value;
  return {{"name", one.nic.name},
          {"kind", to_string(one.nic.kind)},
          {"up", one.nic.up},
          {"reset", one.reset},
          {"tx_bytes", or_null(one.tx_bytes)},
          {"rx_bytes", or_null(one.rx_bytes)},
          {"tx_gbytes_per_s", or_null(rate_of(one.tx_bytes, seconds))},
          {"rx_gbytes_per_s", or_null(rate_of(one.rx_bytes, seconds))},
          {"line_gbytes_per_s", or_null(one.nic.line_gbytes_per_s)},
          {"pcie_gbytes_per_s", one.nic.pcie ? Json(one.nic.pcie->current.gbytes_per_s()) : Json()},
          {"line_share", or_null(line_share(one, seconds))},
          {"errors", or_null(one.errors)},
          {"drops", or_null(one.drops)},
          {"retransmits", or_null(one.retransmits)},
          {"devmem_packets", or_null(one.devmem_packets)},
          {"tx_pauses", or_null(one.tx_pauses)},
          {"rx_pauses", or_null(one.rx_pauses)},
          {"ecn_marks", or_null(one.ecn_marks)},
          {"tx_cnps", or_null(one.tx_cnps)},
          {"rx_cnps", or_null(one.rx_cnps)},
          {"faults", faults}};
}

}  // namespace

std::string version_json() { return document({{"railyard", version()}}); }

std::string error_json(const Error& error) {
  return document({{"error", {{"code", to_string(error.code)}, {"message", error.message}}}});
}

std::string plugin_json(const std::string& path) { return document({{"path", path}}); }

std::string listening_json(std::uint16_t port, bool open, const std::optional<NewKey>& new_key) {
  Json fields = {{"port", port}, {"open", open}};
  if (new_key) {
    fields["key"] = new_key->key;
    fields["command"] = new_key->command;
  }
  return document(fields);
}

std::string soak_json(std::uint64_t seed, const bench::SoakReport& report) {
  return document({{"seed", seed},
                   {"seconds", report.seconds},
                   {"transport", report.peer.transport},
                   {"growth_judged", report.growth_judged},
                   {"encrypted", report.peer.encrypted},
                   {"bytes_sent", report.peer.bytes_sent},
                   {"wire_bytes_sent", report.peer.wire_bytes_sent},
                   {"client", tally_json(report.client)},
                   {"server", tally_json(report.server)}});
}

std::string affinity_json(const std::vector<std::string>& files, const std::vector<topology::Setting>& settings,
                          const std::vector<std::string>& warnings) {
  Variables values;
  Variables reasons;
  for (const topology::Setting& setting : settings) {
    if (setting.set) values[setting.name] = setting.value;
    reasons[setting.name] = setting.reason;
  }
  return document({{"files", files}, {"env", values}, {"reasons", reasons}, {"warnings", warnings}});
}

std::string launch_json(const topology::Launch& launch) {
  const int node = launch.gpu != nullptr ? launch.gpu->location.numa : -1;
  return document({{"local_rank", launch.rank},
                   {"gpu", launch.gpu != nullptr ? Json(launch.gpu->id) : Json()},
                   {"numa", node >= 0 ? Json(node) : Json()},
                   {"cpus", launch.cpus.empty() ? Json() : Json(format_cpus(launch.cpus))},
                   {"env", launch.environment},
                   {"kept", launch.kept},
                   {"warnings", launch.warnings}});
}

std::string checks_json(const diagnose::Checks& checks, const std::vector<std::string>& reasons) {
  Json entries = Json::array();
  for (const diagnose::Check& check : checks) {
    entries.push_back({{"name", check.name},
                       {"subject", check.subject},
                       {"status", to_string(check.health)},
                       {"evidence", check.evidence},
                       {"remedy", check.remedy}});
  }
  return document({{"ok", reasons.empty()}, {"verdict", verdict(reasons)}, {"reasons", reasons}, {"checks", entries}});
}

std::string report_json(std::span<const bench::Run> runs, const std::vector<bench::Regression>& regressions,
                        const std::vector<std::string>& written, const std::vector<std::string>& reasons) {
  Json read = Json::array();
  for (const bench::Run& run : runs) {
    read.push_back({{"kind", run.kind},
                    {"name", run.name},
                    {"results", run.cases.size() + run.pairs.size()},
                    {"complete", run.complete}});
  }
  Json worse = Json::array();
  for (const auto& [run, label, message] : regressions) {
    worse.push_back({{"run", run}, {"case", label}, {"message", message}});
  }
  return document({{"verdict", verdict(reasons)},
                   {"reasons", reasons},
                   {"files", written},
                   {"runs", read},
                   {"regressions", worse}});
}

std::string traffic_json(const diagnose::Traffic& traffic) {
  Json nics = Json::array();
  for (const diagnose::NicTraffic& one : traffic.nics) nics.push_back(nic_json(one, traffic.seconds));
  const auto imbalance = find_imbalance(traffic);
  return one_line({{"time", Seconds(std::chrono::system_clock::now().time_since_epoch()).count()},
                   {"seconds", traffic.seconds},
                   {"imbalance", imbalance ? Json(imbalance->fraction) : Json()},
                   {"warning", imbalance && !imbalance->message.empty() ? Json(imbalance->message) : Json()},
                   {"nics", nics}});
}

}  // namespace railyard::cli
