#include "tools/report/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_map>

#include "base/encoding.h"
#include "base/text.h"
#include "tools/report/heat_map.h"
#include "tools/report/plots.h"
#include "tools/report/rail_map.h"
#include "topology/devices.h"
#include "topology/write/writers.h"

namespace railyard::bench {
namespace {

constexpr std::size_t kMostCharts = 60;
constexpr std::size_t kMostRegressionsListed = 200;
constexpr std::size_t kMostReasonsOnTop = 12;

constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>railyard report</title>
<style>
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --line: #dfe3e8; --paper: #fff; --bad: #b2182b; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e7ec; --soft: #9aa5b3; --line: #333b46; --paper: #161a20; --bad: #ff8a8a; }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1280px;
       margin: 0 auto; padding: 8px 20px 40px; overflow-wrap: anywhere; }
h1 { font-size: 22px; }
h2 { font-size: 17px; margin: 28px 0 10px; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); gap: 14px; }
figure { margin: 0; padding: 10px 12px; border: 1px solid var(--line); border-radius: 6px; }
figure.large { grid-column: 1 / -1; max-width: 800px; }
figcaption { font-weight: 600; margin-bottom: 4px; }
svg { width: 100%; font-size: 12px; }
svg text { fill: var(--soft); }
svg .cell { fill: #1c2430; text-anchor: middle; dominant-baseline: central; pointer-events: none; }
svg .inverse { fill: #fff; }
polyline { fill: none; stroke-width: 2; }
polygon { stroke: var(--paper); stroke-width: .5; }
.grid { stroke: var(--line); }
.unmeasured { fill: var(--line); background: var(--line); }
.legend { margin: 4px 0 0; font-size: 12px; }
.legend span { display: inline-block; margin-right: 8px; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 4px; border-radius: 2px; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; overflow-wrap: normal; }
th, td { padding: 3px 14px 3px 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line); }
.figure { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.label { white-space: nowrap; }
.soft { color: var(--soft); }
.fault { color: var(--bad); font-weight: 600; }
.wide figure { margin-bottom: 14px; }
.verdict { border-left: 6px solid #1b7837; padding: 6px 14px; margin-bottom: 18px; background: #1b783718; }
.verdict.failed { border-color: #b2182b; background: #b2182b18; }
.verdict strong { font-size: 22px; }
.verdict p { margin: 6px 0 0; }
.rails { display: flex; flex-wrap: wrap; gap: 6px 14px; align-items: flex-start; overflow-x: auto; }
.rails table { border-collapse: separate; border-spacing: 2px; }
.rails th, .rails td { border: 0; padding: 2px 8px; text-align: right; white-space: nowrap; }
.rails th:not(.fault) { font-weight: normal; }
.rails td { color: #1c2430; font-variant-numeric: tabular-nums; }
.dense table { border-spacing: 1px; font-size: 10px; line-height: 11px; }
.dense th, .dense td { padding: 0; min-width: 10px; vertical-align: bottom; }
.dense th:first-child { padding-right: 3px; }
.dense th span { writing-mode: vertical-rl; transform: rotate(180deg); }
.usual { background: #8ec1e0; }
.lower { background: #d1e5f0; }
.slow { background: #f08a4b; }
.broken, .rails .broken { background: #b2182b; color: #fff; }
ul { margin: 0; padding-left: 18px; }
img { max-width: 100%; background: #fff; }
</style>
<h1>railyard report</h1>
)";

std::string page_section(std::string_view title, const std::string& body, std::string_view layout = "wide") {
  return body.empty() ? "" : fmt::format("<h2>{}</h2>\n<div class=\"{}\">\n{}</div>\n", title, layout, body);
}

std::string list_item(std::string_view text, bool fault) {
  return fmt::format("<li{}>{}</li>\n", fault ? " class=\"fault\"" : "", escaped(text));
}

/// The faults are at the top of the page, but for the baseline's.
std::string run_notes(const Run& run, bool with_faults) {
  std::string items;
  for (const Verdict& verdict : run.verdicts) {
    if (with_faults || !verdict.fault) items += list_item(verdict.message, verdict.fault);
  }
  return items.empty() ? "" : "<ul>" + items + "</ul>";
}

std::string run_details(const Run& run) {
  std::string items = run.command.empty() ? "" : list_item(run.command, false);
  for (const auto& [part, release] : run.versions) items += list_item(fmt::format("{} {}", part, release), false);
  for (const auto& [name, value] : run.variables) items += list_item(fmt::format("{}={}", name, value), false);
  return items.empty() ? ""
                       : "<details class=\"soft\"><summary>command, versions and variables</summary><ul>" + items +
                             "</ul></details>";
}

std::string table_of_runs(std::span<const Run> runs, const std::vector<std::string>& names, bool has_baseline) {
  std::string rows = "<table><tr><th>run<th>started<th>between<th>verdict<th>notes\n";
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const Run& run = runs[i];
    const std::string ends = run.kind == "mesh" ? fmt::format("{} nodes", run.nodes.size())
                             : run.host.empty() ? run.peer
                                                : run.host + " and " + run.peer;
    rows += fmt::format("<tr><td>{}<td class=\"figure\">{}<td class=\"label\">{}<td class=\"{}\">{}<td>{}{}\n",
                        escaped(names[i]), escaped(run.started), escaped(ends), run.passed() ? "" : "fault",
                        run.passed() ? "PASS" : "FAIL", run_notes(run, has_baseline && i == 0), run_details(run));
  }
  return rows + "</table>\n";
}

std::string list_of_regressions(const std::vector<Regression>& regressions) {
  std::string items = regressions.empty() ? list_item("no regression", false) : "";
  for (const Regression& one : std::span(regressions).first(std::min(regressions.size(), kMostRegressionsListed))) {
    items += list_item(fmt::format("{}: {} {}", one.run, one.label, one.message), true);
  }
  if (regressions.size() > kMostRegressionsListed)
    items += list_item(fmt::format("and {} more", regressions.size() - kMostRegressionsListed), true);
  return "<ul>" + items + "</ul>\n";
}

std::string result_cell(const Summary* one, const Summary* first) {
  if (one == nullptr) return "<td>";
  const Outcome& outcome = *one->outcome;
  std::string change;
  if (one != first && outcome.ok() && first->outcome->ok() && first->outcome->figure() > 0) {
    change =
        fmt::format(" <span class=\"soft\">{:+.0f}%</span>", 100 * (outcome.figure() / first->outcome->figure() - 1));
  }
  return fmt::format("<td class=\"figure {}\" title=\"{}\">{}{}",
                     outcome.ok()                        ? ""
                     : outcome.ending == Ending::skipped ? "soft"
                                                         : "fault",
                     escaped(one->of_case->command), outcome.describe(), change);
}

/// A row for each case, and a column for each of the runs at `columns`. The path and the check are the last run's.
std::string table_of_cases(std::span<const Run> runs, const std::vector<std::string>& names,
                           const std::vector<std::size_t>& columns) {
  std::vector<std::vector<Summary>> summaries(columns.size());
  std::vector<std::vector<const Summary*>> rows;
  std::unordered_map<std::string, std::size_t> places;
  std::string html = "<table><tr><th>case<th>program";
  for (std::size_t column = 0; column < columns.size(); ++column) {
    html += "<th class=\"figure\">" + escaped(names[columns[column]]);
    summaries[column] = summarise(runs[columns[column]]);
    for (const Summary& one : summaries[column]) {
      if (one.of_case == nullptr) continue;
      const auto [place, is_new] = places.try_emplace(one.key(), rows.size());
      if (is_new) rows.emplace_back(columns.size());
      rows[place->second][column] = &one;
    }
  }
  html += "<th>path<th>check\n";
  for (const auto& row : rows) {
    const auto exists = [](const Summary* one) { return one != nullptr; };
    const Summary* first = *std::find_if(row.begin(), row.end(), exists);
    const Outcome& last = *(*std::find_if(row.rbegin(), row.rend(), exists))->outcome;
    html += fmt::format("<tr><td>{}<td>{}", escaped(first->label), escaped(first->program));
    for (const Summary* one : row) html += result_cell(one, first);
    html += fmt::format("<td>{}<td class=\"soft\">{}\n", escaped(last.transport), escaped(last.remark()));
  }
  return html + "</table><br>\n";
}

/// Runs that have a case in common share a table.
std::string tables_of_cases(std::span<const Run> runs, const std::vector<std::string>& names) {
  std::vector<std::vector<std::size_t>> tables;
  std::unordered_map<std::string, std::size_t> table_of_case;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const auto& cases = runs[i].cases;
    if (cases.empty()) continue;
    const auto known = std::find_if(cases.begin(), cases.end(),
                                    [&](const CaseResult& one) { return table_of_case.contains(one.name); });
    const std::size_t table = known == cases.end() ? tables.size() : table_of_case[known->name];
    (known == cases.end() ? tables.emplace_back() : tables[table]).push_back(i);
    for (const CaseResult& one : cases) table_of_case.emplace(one.name, table);
  }
  std::string html;
  for (const auto& columns : tables) html += table_of_cases(runs, names, columns);
  return html;
}

std::string all_plots(std::span<const Run> runs, const std::vector<std::string>& names) {
  std::vector<std::string> figures;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i].nodes.empty()) figures.push_back(draw_heat_map(runs[i], names[i] + ": every pair"));
  }
  const std::vector<Chart> charts = charts_by_setting(runs, names);
  for (const Chart& chart : std::span(charts).first(std::min(charts.size(), kMostCharts)))
    figures.push_back(draw_lines(chart));
  if (charts.size() > kMostCharts)
    figures.push_back(
        fmt::format("<p>{} more plots are left out; the table has their figures.</p>\n", charts.size() - kMostCharts));
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const Chart& chart : charts_of_rails(runs[i], names[i])) figures.push_back(draw_bands(chart));
  }
  return join(figures, "");
}

// As an image, an SVG document keeps its styles to itself and runs nothing.
std::string svg_image(std::string_view svg, std::string_view description) {
  std::string address = "data:image/svg+xml,";
  for (const char letter : svg) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 || std::string_view("=/.,:-").find(letter) != std::string_view::npos) {
      address += letter;
    } else {
      address += fmt::format("%{:02X}", byte);
    }
  }
  return fmt::format("<img alt=\"{}\" src=\"{}\">\n", escaped(description), address);
}

std::string all_topologies(std::span<const Run> runs) {
  std::string html;
  std::set<std::string> drawn;
  for (const Run& run : runs) {
    for (const auto& [host, json] : {std::tie(run.host, run.topology), std::tie(run.peer, run.peer_topology)}) {
      if (json.empty()) continue;
      const Result<Machine> machine = Machine::parse(json);
      const Result<Plan> plan = machine ? machine->plan() : machine.error();
      const std::string picture =
          plan ? svg_image(topology::write_svg(*machine, *plan), "GPUs, NICs and the switches between them")
               : "It cannot be read: " + escaped(plan.error().message);
      if (drawn.insert(picture).second)
        html += fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", escaped(host), picture);
    }
  }
  return html;
}

std::string all_findings(std::span<const Run> runs) {
  std::string html;
  for (const Run& run : runs) {
    for (const auto& [host, checks] : {std::tie(run.host, run.doctor), std::tie(run.peer, run.peer_doctor)}) {
      if (checks.empty()) continue;
      html += fmt::format("<details><summary>{}</summary><table>\n", escaped(host));
      for (const diagnose::Check& check : checks) {
        html += fmt::format("<tr><td class=\"{}\">{}<td>{}<td>{}<td class=\"soft\">{}\n",
                            check.health >= diagnose::Health::warning ? "fault" : "soft", to_string(check.health),
                            escaped(check.name), escaped(check.statement()), escaped(check.remedy));
      }
      html += "</table></details>\n";
    }
  }
  return html;
}

std::string verdict_banner(std::span<const Run> runs, const std::optional<std::vector<Regression>>& regressions) {
  const std::vector<std::string> reasons = reasons_to_fail(runs, regressions);
  if (reasons.empty()) return "<div class=\"verdict\"><strong>PASS</strong><p>No fault was found.</p></div>\n";
  std::string first;
  std::string rest;
  for (std::size_t i = 0; i < reasons.size(); ++i)
    (i < kMostReasonsOnTop ? first : rest) += list_item(reasons[i], false);
  if (!rest.empty()) {
    rest = fmt::format("<details><summary>{} more</summary><ul>{}</ul></details>", reasons.size() - kMostReasonsOnTop,
                       rest);
  }
  std::vector<std::string> hosts;
  for (const Run& run : runs) {
    for (const std::string& host : run.bad_hosts()) topology::add_once(hosts, host);
  }
  return fmt::format("<div class=\"verdict failed\"><strong class=\"fault\">FAIL</strong>\n<ul>{}</ul>{}{}</div>\n",
                     first, rest,
                     hosts.empty() ? "" : "<p>Bad hosts: <code>" + escaped(join(hosts, ",")) + "</code></p>");
}

std::vector<std::string> run_names(std::span<const Run> runs, bool has_baseline) {
  std::vector<std::string> names;
  std::map<std::string, int> seen;
  for (const Run& run : runs) {
    const bool is_baseline = has_baseline && names.empty();
    const int number = is_baseline ? 0 : ++seen[run.name];
    names.push_back(is_baseline ? "baseline" : number == 1 ? run.name : fmt::format("{} {}", run.name, number));
  }
  return names;
}

}  // namespace

std::vector<std::string> reasons_to_fail(std::span<const Run> runs,
                                         const std::optional<std::vector<Regression>>& regressions) {
  const std::vector<std::string> names = run_names(runs, false);
  std::vector<std::string> reasons;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const Verdict& verdict : runs[i].verdicts) {
      if (verdict.fault) reasons.push_back((runs.size() > 1 ? names[i] + ": " : "") + verdict.message);
    }
  }
  if (regressions && !regressions->empty()) {
    reasons.push_back(fmt::format("{} result{} worse than in the baseline", regressions->size(),
                                  regressions->size() == 1 ? " is" : "s are"));
  }
  return reasons;
}

std::string write_page(std::span<const Run> runs, const std::optional<std::vector<Regression>>& regressions) {
  const std::vector<std::string> names = run_names(runs, regressions.has_value());
  std::string rail_maps;
  for (std::size_t i = 0; i < runs.size(); ++i)
    rail_maps += draw_rail_map(runs[i], names[i] + ": each rail of each node");
  return std::string(kPageHead) + verdict_banner(runs.subspan(regressions ? 1 : 0), regressions) +
         "<div class=\"wide\">" + table_of_runs(runs, names, regressions.has_value()) + "</div>\n" +
         page_section("Nodes by rails", rail_maps) +
         page_section("Against the baseline", regressions ? list_of_regressions(*regressions) : "") +
         page_section("Plots", all_plots(runs, names), "plots") + page_section("Cases", tables_of_cases(runs, names)) +
         page_section("Findings of doctor", all_findings(runs)) + page_section("Topology", all_topologies(runs)) +
         "</html>\n";
}

}  // namespace railyard::bench
