#include "tools/bench/json.h"

#include <nlohmann/json.hpp>

namespace railyard::bench {
namespace {

using Document = nlohmann::ordered_json;

template <class T>
Document or_null(const std::optional<T>& value) {
  return value ? Document(*value) : Document();
}

Document as_json(const Percentiles& times) { return {{"p50", times.p50}, {"p99", times.p99}, {"max", times.max}}; }

Document as_json(double iteration_seconds) { return {{"seconds", iteration_seconds}}; }

Document as_json(const RailUse& rail) {
  Document entry = {{"name", rail.name},           {"remote", rail.remote},
                    {"transport", rail.transport}, {"bytes", rail.bytes},
                    {"state", rail.state},         {"retries", rail.retries},
                    {"failures", rail.failures},   {"channels", rail.channels},
                    {"series", rail.series},       {"bad_chunks", rail.bad_chunks}};
  entry["wire_bytes"] = rail.bytes - rail.saved_bytes;
  if (rail.alive) entry["alive"] = *rail.alive;
  if (!rail.reason.empty()) entry["reason"] = rail.reason;
  return entry;
}

Document as_json(const UnusedNic& nic) {
  return {{"name", nic.name}, {"reason", nic.reason}, {"expected", nic.expected}};
}

Document as_json(const RailChange& change) {
  return {{"seconds", change.seconds}, {"rail", change.rail}, {"state", change.state}, {"reason", change.reason}};
}

Document as_json(const NicUse& nic) {
  return {{"name", nic.name},
          {"sent_bytes", nic.sent_bytes},
          {"received_bytes", nic.received_bytes},
          {"line_gbytes_per_s", or_null(nic.line_gbytes_per_s)}};
}

Document as_json(const Finding& finding) {
  return {{"id", finding.id}, {"warning", finding.warning}, {"message", finding.message}};
}

Document as_json(const Config& engine) {
  return {{"transport", or_null(engine.transport)}, {"rails", or_null(engine.rails)},
          {"channels", or_null(engine.channels)},   {"chunk_bytes", or_null(engine.chunk_bytes)},
          {"window", or_null(engine.window)},       {"policy", or_null(engine.policy)},
          {"affinity", or_null(engine.affinity)},   {"compress", or_null(engine.compress)}};
}

template <class T>
Document each_as_json(const std::vector<T>& items) {
  Document list = Document::array();
  for (const T& item : items) list.push_back(as_json(item));
  return list;
}

void add_side(Document& into, const Usage& usage, const Params& params, const std::vector<int>& gpus) {
  into["gpus"] = gpus;
  into["cpu_seconds"] = usage.cpu_seconds;
  into["peak_rss_bytes"] = usage.peak_rss_bytes;
  into["pinned_bytes"] = usage.pinned_bytes;
  if (params.idle_seconds > 0) into["idle_cpu_cores"] = usage.idle_cpu_seconds / params.idle_seconds;
}

Document to_document(const Measurement& m) {
  const Params& params = m.params;
  Document document = {{"version", 1},
                       {"transport", m.transport},
                       {"reason", m.reason},
                       {"op", to_string(params.op)},
                       {"mem", to_string(params.mem)},
                       {"data", to_string(params.data.kind)},
                       {"size_bytes", params.size_bytes},
                       {"block_bytes", params.block_bytes},
                       {"inflight", params.inflight},
                       {"both_ways", params.both_ways},
                       {"ping_pong", params.latency},
                       {"settings", as_json(params.engine)},
                       {"verified", m.verified},
                       {"gbytes_per_s", m.gbytes_per_s},
                       {"transfers", m.transfers},
                       {"bytes", m.bytes},
                       {"wire_bytes", m.wire_bytes()},
                       {"encrypted", m.encrypted},
                       {"seconds", m.seconds},
                       {"latency_us", as_json(m.latency_us)},
                       {"post_us", as_json(m.post_us)},
                       {"connect_seconds", m.connect_seconds},
                       {"longest_pause_seconds", m.longest_pause_seconds}};
  if (!m.verified) document["mismatch"] = m.mismatch;
  if (m.probe_us) document["probe_us"] = as_json(*m.probe_us);
  add_side(document, m.client, params, params.mem.client_cuda ? params.gpus.client : std::vector<int>());
  document["server"] = {{"name", m.server}};
  add_side(document["server"], m.server_usage, params,
           params.mem.server_cuda ? params.gpus.server : std::vector<int>());
  document["checks"] = each_as_json(m.findings);
  document["nics"] = each_as_json(m.nics);
  document["rails"] = each_as_json(m.rails);
  document["unused_nics"] = each_as_json(m.unused_nics);
  document["rail_changes"] = each_as_json(m.changes);
  document["series_seconds"] = m.series_seconds;
  document["iterations"] = each_as_json(m.iterations);
  return document;
}

}  // namespace

std::string format_document(const Measurement& measurement, std::string_view key,
                            const std::vector<Measurement>& others) {
  Document document = to_document(measurement);
  for (const Measurement& other : others) document[std::string(key)].push_back(to_document(other));
  return document.dump(-1, ' ', false, Document::error_handler_t::replace) + "\n";
}

std::optional<std::uint64_t> parse_server_port(std::string_view line) {
  const Document document = Document::parse(line, nullptr, false);
  const auto port = document.find("port");
  return port != document.end() && port->is_number_unsigned() ? std::optional(port->get<std::uint64_t>())
                                                              : std::nullopt;
}

}  // namespace railyard::bench
