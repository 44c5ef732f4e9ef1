#include "tools/results/run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "topology/devices.h"

namespace railyard::bench {

std::string_view to_string(Ending ending) {
  constexpr std::string_view kNames[] = {"ok", "failed", "hung", "skipped"};
  return kNames[static_cast<std::size_t>(ending)];
}

std::string Outcome::describe() const {
  if (!has_figure()) return std::string(to_string(ending));
  return format_figure(figure()) + (latency_us ? " us" : " GB/s");
}

std::string Outcome::remark() const {
  if (!ok()) return error;
  const auto weight = [](const Finding& finding) { return std::pair(finding.warning, finding.id == "line_rate"); };
  const auto most = std::max_element(findings.begin(), findings.end(),
                                     [&](const Finding& a, const Finding& b) { return weight(a) < weight(b); });
  return most == findings.end() ? "" : most->message;
}

bool Outcome::has_small_mtu(const RailUse& rail) const {
  return rail.sends_small_packets() && std::none_of(paths.begin(), paths.end(), [&](const PathMtu& path) {
           return path.interface == rail.name && path.arrived_bytes >= path.sent_bytes;
         });
}

Outcome outcome_of(const Error& error) {
  return {error.code == Code::unavailable ? Ending::skipped : Ending::failed, error.message};
}

Outcome outcome_of(const Measurement& measurement) {
  const Measurement& m = measurement;
  if (!m.verified) return {Ending::failed, "wrong data: " + m.mismatch};
  return {.transport = m.transport,
          .gbytes_per_s = m.gbytes_per_s,
          .latency_us = m.params.latency ? std::optional(m.latency_us.p50) : std::nullopt,
          .seconds = m.seconds,
          .rails = m.rails,
          .series_seconds = m.series_seconds,
          .findings = m.findings,
          .unused_nics = m.unused_nics};
}

std::string CaseResult::label() const {
  std::string text = name;
  for (const auto& [key, value] : varied) text += fmt::format(" {}={}", key, value);
  return text;
}

bool Run::passed() const {
  return complete && std::none_of(verdicts.begin(), verdicts.end(), [](const Verdict& one) { return one.fault; });
}

std::vector<std::string> Run::bad_hosts() const {
  std::set<std::size_t> ranks;
  for (const Verdict& verdict : verdicts) {
    if (verdict.fault && verdict.node) ranks.insert(*verdict.node);
    if (verdict.fault) ranks.insert(verdict.nodes.begin(), verdict.nodes.end());
  }
  std::vector<std::string> names;
  for (const std::size_t rank : ranks) {
    if (rank < nodes.size() && !nodes[rank].known_name().empty()) topology::add_once(names, nodes[rank].known_name());
  }
  return names;
}

std::string Run::node_label(std::size_t rank) const {
  const bool named = rank < nodes.size() && !nodes[rank].known_name().empty();
  return named ? fmt::format("rank {} ({})", rank, nodes[rank].known_name()) : fmt::format("rank {}", rank);
}

std::string Run::nodes_label(const std::vector<std::size_t>& ranks) const {
  constexpr std::size_t kMostNamed = 8;
  if (ranks.size() == 1) return node_label(ranks.front());
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) names.push_back(nodes[ranks[i]].known_name());
  return fmt::format("{} nodes ({}{})", ranks.size(), join(names, ", "), ranks.size() > kMostNamed ? ", ..." : "");
}

std::string size_word(std::uint64_t bytes) {
  constexpr std::pair<std::uint64_t, const char*> kUnits[] = {
      {kGiB, "GiB"}, {1'000'000'000, "GB"}, {kMiB, "MiB"}, {1'000'000, "MB"}, {kKiB, "KiB"}};
  for (const auto& [unit, name] : kUnits) {
    if (bytes > 0 && bytes % unit == 0) return fmt::format("{}{}", bytes / unit, name);
  }
  return std::to_string(bytes);
}

double quantile(std::vector<double> values, double fraction) {
  if (values.empty()) return 0;
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(std::ceil(fraction * (values.size() - 1)));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

}  // namespace railyard::bench
