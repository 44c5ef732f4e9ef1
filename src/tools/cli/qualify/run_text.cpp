#include "tools/cli/qualify/run_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "tools/cli/table.h"
#include "tools/diagnose/child.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/mesh/analysis.h"
#include "tools/report/compare.h"
#include "tools/suite/keys.h"

namespace railyard::cli {
namespace {

using bench::Outcome;
using bench::Summary;

constexpr std::size_t kMostNodesInMatrix = 32;

Table::Cell outcome_cell(const Summary* one) {
  if (one == nullptr) return "";
  const Outcome& outcome = *one->outcome;
  return {outcome.describe(), outcome.ok()                               ? Style::plain
                              : outcome.ending == bench::Ending::skipped ? Style::dim
                                                                         : Style::bad};
}

/// What is the same for the two programs' cases that belong side by side.
std::string shared_label(bench::CaseResult result) {
  std::erase_if(result.varied, [](const auto& setting) {
    const bench::SuiteKey* key = bench::find_suite_key(setting.first);
    return key == nullptr || key->use == bench::SuiteKey::Use::railyard_only;
  });
  return result.label();
}

/// `above` is the remark of the row before.
Table::Cell unless_repeated(const std::string& remark, std::string& above) {
  const bool repeated = std::exchange(above, remark) == remark && !remark.empty();
  return repeated ? Table::Cell("the same", Style::dim) : Table::Cell(remark);
}

std::string path_text(const Outcome& outcome) {
  const auto rails =
      std::count_if(outcome.rails.begin(), outcome.rails.end(), [](const auto& rail) { return rail.bytes > 0; });
  return rails < 2 ? outcome.transport : fmt::format("{}, {} rails", outcome.transport, rails);
}

std::string cases_text(const std::vector<Summary>& cases) {
  Table table({{"case"}, {"railyard", Align::right}, {"path"}, {"check"}});
  std::string above;
  for (const Summary& one : cases) {
    table.add({one.label, outcome_cell(&one), path_text(*one.outcome), unless_repeated(one.outcome->remark(), above)});
  }
  return table.render();
}

void add_side_by_side(Table& table, const Summary* ours, const Summary* other, std::string& above) {
  std::string ratio;
  if (ours != nullptr && other != nullptr && ours->outcome->has_figure() && other->outcome->has_figure()) {
    const double quotient = ours->outcome->figure() / other->outcome->figure();
    ratio = fmt::format("{:.2f}x", ours->outcome->latency_us ? 1 / quotient : quotient);
  }
  const std::string our_remark = ours != nullptr ? ours->outcome->remark() : "";
  const std::string other_remark = other != nullptr ? other->outcome->remark() : "";
  table.add({(ours != nullptr ? ours : other)->label, outcome_cell(ours), outcome_cell(other), ratio,
             unless_repeated(ours != nullptr ? our_remark : other_remark, above)});
  if (ours != nullptr && !other_remark.empty() && other_remark != our_remark)
    table.add({"", "", "", "", unless_repeated(other->program + ": " + other_remark, above)});
}

/// Each of railyard's cases that `program` ran too, with that program's best result for the same work beside it. Its
/// variants also get rows of their own. `shown` gains the cases of railyard that have a row.
std::string side_by_side_text(const std::vector<Summary>& cases, const std::string& program,
                              std::set<std::string>& shown) {
  const auto merit = [](const Summary* one) {
    return std::pair(one->outcome->ok(), one->outcome->figure() * (one->outcome->latency_us ? -1 : 1));
  };
  std::map<std::string, const Summary*> best_other;
  std::map<std::string, bool> has_ours;
  for (const Summary& one : cases) {
    const std::string label = shared_label(*one.of_case);
    has_ours[label] |= one.program == bench::kRailyard;
    if (one.program != program) continue;
    const Summary*& best = best_other[label];
    if (best == nullptr || merit(&one) > merit(best)) best = &one;
  }
  Table table({{"case"}, {"railyard", Align::right}, {program, Align::right}, {"lead", Align::right}, {"check"}});
  std::string above;
  for (const Summary& one : cases) {
    const std::string label = shared_label(*one.of_case);
    if (one.program == bench::kRailyard && best_other.contains(label)) {
      add_side_by_side(table, &one, best_other[label], above);
      shown.insert(one.key());
    } else if (one.program == program && (!has_ours[label] || one.label != label)) {
      add_side_by_side(table, nullptr, &one, above);
    }
  }
  return table.render();
}

}  // namespace

std::string suite_text(const bench::Run& run) {
  std::vector<Summary> cases = summarise(run);
  // The verdicts of a bug report give the causes of its many skipped cases.
  if (!run.doctor.empty())
    std::erase_if(cases, [](const Summary& one) { return one.outcome->ending == bench::Ending::skipped; });
  std::set<std::string> programs;
  for (const Summary& one : cases) {
    if (one.program != bench::kRailyard) programs.insert(one.program);
  }
  std::set<std::string> shown;
  std::vector<std::string> tables;
  tables.reserve(programs.size() + 1);
  for (const std::string& program : programs) tables.push_back(side_by_side_text(cases, program, shown));
  std::erase_if(cases,
                [&](const Summary& one) { return one.program != bench::kRailyard || shown.contains(one.key()); });
  if (!cases.empty()) tables.insert(tables.begin(), cases_text(cases));
  return join(tables, "\n");
}

std::string matrix_text(const bench::Run& run) {
  const std::size_t nodes = run.nodes.size();
  if (nodes > kMostNodesInMatrix)
    return fmt::format("the matrix of {} nodes is too wide for a terminal: `railyard report` draws it\n", nodes);
  const double usual = usual_gbytes_per_s(run);
  std::vector<Table::Column> columns = {{"GB/s, from \\ to"}};
  std::vector<std::vector<Table::Cell>> rows(nodes, std::vector<Table::Cell>(nodes + 1, {"-", Style::dim}));
  for (std::size_t rank = 0; rank < nodes; ++rank) {
    const bench::Node& node = run.nodes[rank];
    columns.push_back({std::to_string(rank), Align::right});
    rows[rank][0] =
        node.joined() ? fmt::format("{} {} {}", rank, node.name, node.address) : fmt::format("{} (missing)", rank);
  }
  for (const auto& [from, to, outcome, lost] : run.pairs) {
    const Style style = outcome.gbytes_per_s < bench::kSlowShare * usual ? Style::bad : Style::plain;
    rows[from][to + 1] = {outcome.ok() ? bench::format_figure(outcome.gbytes_per_s) : outcome.describe(), style};
  }
  Table table(columns);
  for (auto& row : rows) table.add(std::move(row));
  return table.render();
}

std::string bad_hosts_text(const bench::Run& run) {
  std::vector<std::string> hosts = run.bad_hosts();
  if (hosts.empty()) return "";
  for (std::string& host : hosts) host = printable(host);
  const std::string list = join(hosts, ",");
  hosts.insert(hosts.begin(), {"kubectl", "cordon"});
  return fmt::format("\nbad hosts: {}\n  {}\n  {}\n", list,
                     diagnose::shell_line({"scontrol", "update", "NodeName=" + list, "State=DRAIN", "Reason=railyard"}),
                     diagnose::shell_line(hosts));
}

}  // namespace railyard::cli
