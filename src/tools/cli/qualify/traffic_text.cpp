#include "tools/cli/qualify/traffic_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "tools/cli/table.h"
#include "tools/diagnose/balance.h"
#include "tools/diagnose/rates.h"

namespace railyard::cli {
namespace {

using diagnose::NicTraffic;

/// A column that appears only where some NIC has its counter.
struct CounterColumn {
  const char* title;
  std::optional<std::uint64_t> NicTraffic::*count;
  Style if_any;
};

constexpr CounterColumn kCounterColumns[] = {
    {"pauses out", &NicTraffic::tx_pauses, Style::warning},
    {"pauses in", &NicTraffic::rx_pauses, Style::warning},
    {"ECN marks", &NicTraffic::ecn_marks, Style::warning},
    {"CNPs out", &NicTraffic::tx_cnps, Style::warning},
    {"CNPs in", &NicTraffic::rx_cnps, Style::warning},
    {"packets to GPU", &NicTraffic::devmem_packets, Style::good},
};

Table::Cell rate_cell(std::optional<double> rate) { return rate ? fmt::format("{:.3f}", *rate) : "-"; }

Table::Cell count_cell(std::optional<std::uint64_t> count, Style if_any) {
  return {count ? std::to_string(*count) : "-", count > 0U ? if_any : Style::plain};
}

Table::Cell traffic_note(const NicTraffic& one) {
  if (one.reset) return {"counters were reset", Style::warning};
  if (!one.nic.up) return {"down", Style::bad};
  std::vector<std::string> notes;
  notes.reserve(one.faults.size());
  for (const auto& fault : one.faults) notes.push_back(fmt::format("{} +{}", fault.name, fault.value));
  if (one.nic.line_gbytes_per_s > one.nic.limit_gbytes_per_s()) {
    notes.push_back("PCIe carries only " + diagnose::format_rate(one.nic.limit_gbytes_per_s().value_or(0)));
  }
  if (!one.tx_bytes && !one.rx_bytes) notes.emplace_back("no byte counters");
  return {join(notes, ", "), Style::warning};
}

}  // namespace

std::optional<double> rate_of(std::optional<std::uint64_t> bytes, double seconds) {
  return bytes ? std::optional(static_cast<double>(*bytes) / seconds / 1e9) : std::nullopt;
}

std::optional<double> line_share(const NicTraffic& one, double seconds) {
  const auto rate = rate_of(std::max(one.tx_bytes, one.rx_bytes), seconds);
  return rate && one.nic.line_gbytes_per_s ? std::optional(*rate / *one.nic.line_gbytes_per_s) : std::nullopt;
}

std::string traffic_text(const diagnose::Traffic& traffic) {
  std::vector<Table::Column> columns = {{"NIC"}};
  for (const char* title : {"out GB/s", "in GB/s", "line GB/s", "line Gb/s", "of line", "errors", "drops", "resent"})
    columns.push_back({title, Align::right});
  std::vector<CounterColumn> counters;
  for (const CounterColumn& column : kCounterColumns) {
    const auto has_it = [&](const NicTraffic& one) { return (one.*column.count).has_value(); };
    if (std::none_of(traffic.nics.begin(), traffic.nics.end(), has_it)) continue;
    counters.push_back(column);
    columns.push_back({column.title, Align::right});
  }
  Table table(columns);
  for (const NicTraffic& one : traffic.nics) {
    const auto share = line_share(one, traffic.seconds);
    std::vector<Table::Cell> row = {
        one.nic.name,
        rate_cell(rate_of(one.tx_bytes, traffic.seconds)),
        rate_cell(rate_of(one.rx_bytes, traffic.seconds)),
        rate_cell(one.nic.line_gbytes_per_s),
        one.nic.line_gbytes_per_s ? fmt::format("{:g}", 8 * *one.nic.line_gbytes_per_s) : "-",
        share ? fmt::format("{} {:3.0f}%", bar(*share, 10), 100 * *share) : "-",
        count_cell(one.errors, Style::bad),
        count_cell(one.drops, Style::warning),
        count_cell(one.retransmits, Style::warning)};
    for (const CounterColumn& column : counters) row.push_back(count_cell(one.*column.count, column.if_any));
    row.push_back(traffic_note(one));
    table.add(std::move(row));
  }
  const std::string uneven = find_imbalance(traffic).value_or(diagnose::Imbalance()).message;
  return table.render() + (uneven.empty() ? "" : styled(Style::warning, printable(uneven)) + "\n");
}

}  // namespace railyard::cli
