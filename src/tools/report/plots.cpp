#include "tools/report/plots.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "tools/report/compare.h"

namespace railyard::bench {
namespace {

constexpr std::size_t kRailChartsPerRun = 3;
constexpr std::size_t kPointsOverTime = 60;

/// In the order of their plots.
constexpr std::string_view kPlottedKeys[] = {"size", "rails", "channels", "chunk", "window", "block", "inflight"};

std::string series_name(const CaseResult& result, std::string_view along, const std::string& run) {
  std::vector<std::string> parts = {result.program};
  for (const auto& [key, value] : result.varied) {
    if (key != along) parts.push_back(fmt::format("{}={}", key, value));
  }
  if (!run.empty()) parts.push_back("(" + run + ")");
  return join(parts, " ");
}

/// Gathers the points of every plot.
class ChartSet {
 public:
  void add(const CaseResult& result, const std::string& run) {
    for (const auto& [key, value] : result.varied) {
      const auto* known = std::find(std::begin(kPlottedKeys), std::end(kPlottedKeys), key);
      const Result<std::uint64_t> x = parse_size(value);
      if (known == std::end(kPlottedKeys) || !x || !result.outcome.measured) continue;
      const bool latency = result.outcome.latency_us.has_value();
      const bool sized = key == "size" || key == "chunk" || key == "block";
      Entry& entry = entries_[{known - kPlottedKeys, result.name, latency}];
      entry.chart.title = fmt::format("{}: {} by {}", result.name, latency ? "latency" : "rate", key);
      entry.chart.x_label = key;
      entry.chart.y_label = latency ? "µs" : "GB/s";
      entry.chart.scale = sized ? Chart::Scale::sizes : Chart::Scale::counts;
      const auto [place, is_new] = entry.places.try_emplace(series_name(result, key, run), entry.chart.series.size());
      if (is_new) entry.chart.series.push_back({place->first});
      entry.chart.series[place->second].points.emplace_back(*x, result.outcome.figure());
    }
  }

  std::vector<Chart> take() {
    std::vector<Chart> charts;
    for (auto& [key, entry] : entries_) {
      std::vector<double> xs;
      for (Series& series : entry.chart.series) {
        std::sort(series.points.begin(), series.points.end());
        xs.insert(xs.end(), {series.points.front().first, series.points.back().first});
      }
      if (quantile(xs, 0) < quantile(xs, 1)) charts.push_back(std::move(entry.chart));
    }
    return charts;
  }

 private:
  struct Entry {
    Chart chart;
    std::map<std::string, std::size_t> places;
  };
  std::map<std::tuple<std::ptrdiff_t, std::string, bool>, Entry> entries_;
};

/// Zero unless each of them has a whole series.
std::size_t rails_over_time(const Outcome& outcome) {
  const auto& times = outcome.series_seconds;
  const auto is_whole = [&](const RailUse& rail) { return rail.series.size() == times.size(); };
  const bool drawable =
      !outcome.latency_us && times.size() > 2 && std::all_of(outcome.rails.begin(), outcome.rails.end(), is_whole) &&
      std::adjacent_find(times.begin(), times.end(), [](double a, double b) { return b - a < 1e-9; }) == times.end();
  return drawable ? std::count_if(outcome.rails.begin(), outcome.rails.end(),
                                  [](const RailUse& rail) { return rail.bytes > 0; })
                  : 0;
}

Chart chart_of_rails(const Outcome& outcome, std::string title) {
  Chart chart{std::move(title), "seconds", "GB/s", Chart::Scale::seconds};
  const auto& times = outcome.series_seconds;
  const std::size_t last = times.size() - 1;
  const std::size_t points = std::clamp<std::size_t>(last / 5, 2, kPointsOverTime);  // a sample alone is a few chunks
  double total = 0;
  for (const RailUse& rail : outcome.rails) total += static_cast<double>(rail.bytes);
  for (const RailUse& rail : outcome.rails) {
    Series& series = chart.series.emplace_back(Series{fmt::format("{} {:.0f}%", rail.name, 100 * rail.bytes / total)});
    for (std::size_t point = 0; point < points; ++point) {
      const std::size_t from = point * last / points;
      const std::size_t to = (point + 1) * last / points;
      const std::uint64_t bytes = rail.series[to] - std::min(rail.series[from], rail.series[to]);
      series.points.emplace_back((times[from] + times[to]) / 2, bytes / (times[to] - times[from]) / 1e9);
    }
  }
  return chart;
}

}  // namespace

std::vector<Chart> charts_by_setting(std::span<const Run> runs, const std::vector<std::string>& names) {
  std::map<std::string, std::size_t> runs_with;
  for (const Run& run : runs) {
    std::map<std::string, bool> seen;
    for (const CaseResult& one : run.cases) runs_with[one.name] += seen.emplace(one.name, true).second ? 1 : 0;
  }
  ChartSet charts;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const Summary& one : summarise(runs[i])) {
      if (one.of_case != nullptr && one.outcome->ok())
        charts.add(*one.of_case, runs_with[one.of_case->name] > 1 ? names[i] : "");
    }
  }
  return charts.take();
}

std::vector<Chart> charts_of_rails(const Run& run, const std::string& name) {
  std::vector<std::pair<std::size_t, const CaseResult*>> ranked;
  for (const CaseResult& one : run.cases) {
    if (const std::size_t rails = rails_over_time(one.outcome); rails > 0) ranked.emplace_back(rails, &one);
  }
  // First those that ended with a rail out of use, and then those with the most rails.
  const auto interest = [](const auto& entry) {
    const auto& rails = entry.second->outcome.rails;
    return std::pair(std::any_of(rails.begin(), rails.end(),
                                 [](const RailUse& rail) { return rail.state == "down" || rail.state == "held"; }),
                     entry.first);
  };
  std::stable_sort(ranked.begin(), ranked.end(),
                   [&](const auto& a, const auto& b) { return interest(a) > interest(b); });
  std::vector<Chart> charts;
  for (const auto& [rails, one] : ranked) {
    if (charts.size() == kRailChartsPerRun || (rails == 1 && !charts.empty())) break;
    charts.push_back(chart_of_rails(one->outcome, fmt::format("{}: each rail over time ({})", one->label(), name)));
  }
  return charts;
}

}  // namespace railyard::bench
