#include "tools/cli/bench_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/bench/watch.h"
#include "tools/cli/table.h"
#include "tools/results/run.h"
#include "topology/devices.h"

namespace railyard::cli {
namespace {

using bench::format_figure;
using bench::Measurement;

constexpr std::size_t kMostIterationsShown = 32;
constexpr std::size_t kMostChangesShown = 32;

std::string time_text(double microseconds) {
  if (microseconds < 1e3) return fmt::format("{:.1f} us", microseconds);
  return microseconds < 1e6 ? fmt::format("{:.2f} ms", microseconds / 1e3)
                            : fmt::format("{:.2f} s", microseconds / 1e6);
}

std::string percentiles_text(const bench::Percentiles& times) {
  return fmt::format("p50 {}, p99 {}, longest {}", time_text(times.p50), time_text(times.p99), time_text(times.max));
}

std::string work_heading(const bench::Params& params, bool with_size) {
  std::string text(to_string(params.op));
  if (params.latency) text += " ping-pong";
  if (with_size) text += " of " + format_size(params.size_bytes);
  if (params.block_bytes > 0) text += fmt::format(" as shuffled {} blocks", format_size(params.block_bytes));
  text += fmt::format(", {} memory", to_string(params.mem));
  if (params.data.kind != bench::Data::Kind::random) text += fmt::format(", {} data", to_string(params.data.kind));
  if (params.gpus.client.size() > 1) text += fmt::format(", {} GPUs", params.gpus.client.size());
  if (params.inflight > 1) text += fmt::format(", {} in flight", params.inflight);
  if (params.both_ways) text += ", both ways";
  return styled(Style::bold, text) + "\n\n";
}

std::string iterations_table(const Measurement& m) {
  // With several at a time, completions come in bursts, and the gaps between them say little.
  if (m.params.latency || m.params.inflight > 1 || m.params.gpus.client.size() > 1) return "";
  Table table({{"iteration", Align::right}, {"time", Align::right}, {"GB/s", Align::right}, {""}});
  const std::size_t shown = std::min(m.iterations.size(), kMostIterationsShown);
  const double fastest = *std::min_element(m.iterations.begin(), m.iterations.end());
  for (std::size_t i = 0; i < shown; ++i) {
    const double seconds = m.iterations[i];
    table.add({std::to_string(i + 1), time_text(seconds * 1e6),
               format_figure(static_cast<double>(m.params.size_bytes) / seconds / 1e9), bar(fastest / seconds, 20)});
  }
  if (shown < m.iterations.size()) table.add({"..."});
  return table.render() + "\n";
}

std::string rails_table(const Measurement& m) {
  std::uint64_t total = 0;
  for (const auto& rail : m.rails) total += rail.bytes;
  Table table({{"rail"},
               {"to"},
               {"state"},
               {"carried", Align::right},
               {"share", Align::right},
               {"GB/s", Align::right},
               {"Gb/s", Align::right},
               {"retries", Align::right},
               {""}});
  for (const auto& rail : m.rails) {
    const auto bytes = static_cast<double>(rail.bytes);
    const double share = total == 0 ? 0 : bytes / static_cast<double>(total);
    const Style style = (rail.state == "up" || rail.state == "idle") && !rail.is_dead() ? Style::plain : Style::bad;
    table.add({rail.name,
               rail.remote,
               {rail.is_dead() ? "dead" : rail.state, style},
               format_size(rail.bytes),
               fmt::format("{:.0f}%", share * 100),
               format_figure(bytes / m.seconds / 1e9),
               format_figure(8 * bytes / m.seconds / 1e9),
               std::to_string(rail.retries),
               bar(share, 20)});
  }
  return table.render() + "\n";
}

/// What the engine says of its rails and of the NICs that are none, unless a check or a change has said it.
void add_reason_rows(Table& table, const Measurement& m, bool why) {
  std::vector<std::string> said;
  for (const auto& change : m.changes) said.push_back(change.rail);
  for (const auto& rail : m.rails) {
    if (rail.reason.empty()) continue;
    if (!rail.is_dead() && !rail.sends_small_packets() && !topology::contains(said, rail.name))
      table.add({"rail", {rail.name + ": " + rail.reason, Style::warning}});
    said.push_back(rail.name);
  }
  for (const UnusedNic& nic : m.unused_nics) {
    if (topology::contains(said, nic.name) || !(why || nic.expected)) continue;
    table.add({"unused", {nic.name + ": " + nic.reason, nic.expected ? Style::warning : Style::plain}});
  }
}

void add_path_rows(Table& table, const Measurement& m, bool why) {
  const auto used = std::count_if(m.rails.begin(), m.rails.end(), [](const auto& rail) { return rail.bytes > 0; });
  table.add({"path", m.transport + (used > 1 ? fmt::format(", {} rails", used) : "") +
                         (m.encrypted ? ", encrypted" : "") + (why ? "" : " (--verbose says why)")});
  for (std::string_view rest = why ? std::string_view(m.reason) : ""; !rest.empty();) {
    const std::size_t end = std::min({rest.find("; not "), rest.find("; by "), rest.size()});
    table.add({"why", rest.substr(0, end)});
    rest.remove_prefix(std::min(end + 2, rest.size()));
  }
  add_reason_rows(table, m, why);
  for (const auto& finding : m.findings) {
    table.add({"check", {finding.message, finding.warning ? Style::warning : Style::plain}});
  }
}

void add_verdict_row(Table& table, const std::vector<Measurement>& runs) {
  const auto wrong = std::find_if(runs.begin(), runs.end(), [](const Measurement& m) { return !m.verified; });
  table.add({"data", wrong == runs.end() ? Table::Cell("verified", Style::good)
                                         : Table::Cell("WRONG: " + wrong->mismatch, Style::bad)});
}

void add_cost_rows(Table& table, const Measurement& m) {
  const bench::Usage& here = m.client;
  const bench::Usage& there = m.server_usage;
  table.add({"cpu", fmt::format("{:.2f} s here, {:.2f} s at the server", here.cpu_seconds, there.cpu_seconds)});
  if (const double idle = m.params.idle_seconds; idle > 0) {
    table.add({"idle", fmt::format("{:.2f}% of a core here, {:.2f}% at the server", here.idle_cpu_seconds / idle * 100,
                                   there.idle_cpu_seconds / idle * 100)});
  }
  table.add({"memory", fmt::format("{} resident and {} pinned here, {} and {} at the server",
                                   format_size(here.peak_rss_bytes), format_size(here.pinned_bytes),
                                   format_size(there.peak_rss_bytes), format_size(there.pinned_bytes))});
}

std::string summary_table(const Measurement& m, bool why) {
  Table table;
  const std::string rate = fmt::format("{} GB/s ({} transfers in {})", format_figure(m.gbytes_per_s), m.transfers,
                                       time_text(m.seconds * 1e6));
  if (m.params.latency) {
    table.add({"one way", {percentiles_text(m.latency_us), Style::bold}});
  } else {
    table.add({"rate", {rate, Style::bold}});
    table.add({"transfer", percentiles_text(m.latency_us)});
  }
  if (const std::uint64_t wire = m.wire_bytes(); wire > 0 && wire < m.bytes) {
    table.add({"compressed", fmt::format("{} of payload as {} on the wire, a factor of {:.2f}", format_size(m.bytes),
                                         format_size(wire), static_cast<double>(m.bytes) / static_cast<double>(wire))});
  }
  if (m.probe_us) table.add({"probe", percentiles_text(*m.probe_us)});
  if (m.longest_pause_seconds > 0) table.add({"longest pause", time_text(m.longest_pause_seconds * 1e6)});
  for (std::size_t i = 0; i < std::min(m.changes.size(), kMostChangesShown); ++i) {
    const auto& change = m.changes[i];
    table.add({"change", {describe(change), change.state == "up" ? Style::plain : Style::warning}});
  }
  add_cost_rows(table, m);
  add_path_rows(table, m, why);
  add_verdict_row(table, {m});
  return table.render();
}

std::string series_footer(const std::vector<Measurement>& runs, const Measurement& typical, bool why) {
  Table table;
  add_path_rows(table, typical, why);
  add_verdict_row(table, runs);
  return "\n" + table.render();
}

}  // namespace

std::string render_measurement(const Measurement& measurement, bool why) {
  return work_heading(measurement.params, true) + iterations_table(measurement) + rails_table(measurement) +
         summary_table(measurement, why);
}

std::string render_sweep(const std::vector<Measurement>& runs, bool why) {
  double best = 0;
  for (const Measurement& m : runs) best = std::max(best, m.gbytes_per_s);
  Table table({{"size", Align::right}, {"GB/s", Align::right}, {"p50", Align::right}, {"p99", Align::right}, {""}});
  for (const Measurement& m : runs) {
    table.add({format_size(m.params.size_bytes), format_figure(m.gbytes_per_s), time_text(m.latency_us.p50),
               time_text(m.latency_us.p99), bar(m.gbytes_per_s / best, 20)});
  }
  return work_heading(runs.back().params, false) + table.render() + series_footer(runs, runs.back(), why);
}

std::string render_placements(const std::vector<Measurement>& runs, bool why) {
  const Measurement& first = runs.front();
  Table table({{"affinity"}, {"GB/s", Align::right}, {"p50", Align::right}, {"of near", Align::right}});
  for (const Measurement& m : runs) {
    table.add({m.params.engine.affinity.value_or(""), format_figure(m.gbytes_per_s), time_text(m.latency_us.p50),
               first.bytes == 0 ? "" : fmt::format("{:.0f}%", m.gbytes_per_s / first.gbytes_per_s * 100)});
  }
  return work_heading(first.params, true) + table.render() + series_footer(runs, first, why);
}

}  // namespace railyard::cli
