#include "tools/report/compare.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace railyard::bench {
namespace {

Summary middle_of(std::vector<Summary>& repeats) {
  const auto broken =
      std::find_if(repeats.begin(), repeats.end(), [](const Summary& one) { return !one.outcome->ok(); });
  if (broken != repeats.end()) return *broken;
  const auto middle = repeats.begin() + static_cast<std::ptrdiff_t>(repeats.size() / 2);
  std::nth_element(repeats.begin(), middle, repeats.end(),
                   [](const Summary& a, const Summary& b) { return a.outcome->figure() < b.outcome->figure(); });
  return *middle;
}

/// What each node goes by from run to run, whatever its rank: its name, with its address if others have the same name.
std::vector<std::string> host_labels(const Run& run) {
  std::unordered_map<std::string, std::size_t> holders;
  const auto placed = [](const Node& node) { return node.name + " (" + node.address + ")"; };
  for (const Node& node : run.nodes) {
    ++holders[node.name];
    ++holders[placed(node)];
  }
  std::vector<std::string> labels;
  labels.reserve(run.nodes.size());
  for (const Node& node : run.nodes) {
    labels.push_back(holders[node.name] == 1      ? node.name
                     : holders[placed(node)] == 1 ? placed(node)
                                                  : fmt::format("rank {}", labels.size()));
  }
  return labels;
}

/// Empty if it is as good as it was.
std::string decline(const Outcome& before, const Outcome* after, double tolerance) {
  if (after == nullptr) return fmt::format("was {}, and has no result", before.describe());
  if (!after->ok()) return fmt::format("was {}, and {}: {}", before.describe(), after->describe(), after->error);
  if (before.latency_us.has_value() != after->latency_us.has_value()) return "measures something else now";
  const double change = after->figure() / before.figure() - 1;
  if (!((before.latency_us ? change : -change) > tolerance)) return {};
  return fmt::format("was {}, and is {} ({:+.0f}%)", before.describe(), after->describe(), 100 * change);
}

}  // namespace

std::string Summary::key() const {
  if (of_case == nullptr) return label + '\n' + program;
  CaseResult sorted{of_case->name, program, of_case->varied};
  std::sort(sorted.varied.begin(), sorted.varied.end());
  return sorted.label() + '\n' + program;
}

std::vector<Summary> summarise(const Run& run) {
  std::vector<std::vector<Summary>> groups;
  std::unordered_map<std::string, std::size_t> places;
  const auto add = [&](Summary one) {
    const std::size_t place = places.try_emplace(one.key(), groups.size()).first->second;
    (place == groups.size() ? groups.emplace_back() : groups[place]).push_back(std::move(one));
  };
  for (const CaseResult& one : run.cases) add({one.label(), one.program, &one.outcome, &one});
  const std::vector<std::string> hosts = host_labels(run);
  for (const PairResult& pair : run.pairs)
    add({hosts[pair.from] + " to " + hosts[pair.to], "railyard", &pair.outcome, nullptr});
  std::vector<Summary> summaries;
  summaries.reserve(groups.size());
  for (auto& repeats : groups) summaries.push_back(middle_of(repeats));
  return summaries;
}

Result<std::vector<Regression>> find_regressions(const Run& baseline, std::span<const Run> runs, double tolerance) {
  std::vector<Summary> expected = summarise(baseline);
  // Which settings get a rematch differs from run to run.
  std::erase_if(expected,
                [](const Summary& one) { return !one.outcome->ok() || one.label.starts_with(kRematchPrefix); });
  const auto is_namesake = [&](const Run& run) { return run.kind == baseline.kind && run.name == baseline.name; };
  const bool has_namesake = std::any_of(runs.begin(), runs.end(), is_namesake);

  std::vector<Regression> regressions;
  bool compared = false;
  for (const Run& run : runs) {
    if (has_namesake ? !is_namesake(run) : run.kind != baseline.kind) continue;
    std::unordered_map<std::string, const Outcome*> found;
    for (const Summary& one : summarise(run)) found[one.key()] = one.outcome;
    for (const Summary& before : expected) {
      const Outcome* after = found[before.key()];
      compared |= after != nullptr || (has_namesake && (run.kind != "mesh" || run.pairs.empty()));
      const std::string message = decline(*before.outcome, after, tolerance);
      const std::string label = before.program == "railyard" ? before.label : before.label + ", " + before.program;
      if (!message.empty()) regressions.push_back({run.name + " " + run.started, label, message});
    }
  }
  if (!compared) return fail(Code::invalid_argument, "the baseline has no good result in common with the other files");
  return regressions;
}

}  // namespace railyard::bench
