#include "tools/bench/nic_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "memory/device.h"
#include "tools/diagnose/rates.h"

namespace railyard::bench {
namespace {

using diagnose::format_rate;
using diagnose::Nic;
using diagnose::NicTraffic;
using NicList = std::vector<const NicTraffic*>;

/// Below this, headers and other processes' packets drown the payload.
constexpr std::uint64_t kLeastJudgedBytes = kMiB;
/// Clocks and buffers let a true rate seem a little above its limit.
constexpr double kSlack = 1.02;

std::uint64_t counted_bytes(const NicTraffic& nic) { return nic.tx_bytes.value_or(0) + nic.rx_bytes.value_or(0); }

/// A rail has the name of an interface, of an RDMA device, or of a libfabric domain such as "rdmap79s0-rdm". Of an
/// interface and the RDMA port on its wire, the busier one is the rail's.
const NicTraffic* nic_of_rail(const diagnose::Traffic& traffic, const std::string& rail) {
  const NicTraffic* best = nullptr;
  for (const NicTraffic& candidate : traffic.nics) {
    const Nic& nic = candidate.nic;
    const bool rdma = nic.kind == Nic::Kind::rdma || nic.kind == Nic::Kind::efa;
    if (nic.name != rail && !(rdma && (nic.netdev == rail || rail.starts_with(nic.name + "-")))) continue;
    if (best == nullptr || counted_bytes(candidate) > counted_bytes(*best)) best = &candidate;
  }
  return best;
}

class Judge {
 public:
  Judge(Measurement& measurement, const diagnose::Traffic& traffic) : m_(measurement), traffic_(traffic) {
    for (const RailUse& rail : m_.rails) {
      const NicTraffic* nic = nic_of_rail(traffic, rail.name);
      if (rail.transport == "local" || (nic != nullptr && nic->nic.kind == Nic::Kind::loopback)) {
        inside_bytes_ += rail.bytes;
      } else if (nic == nullptr || !nic->tx_bytes || !nic->rx_bytes) {
        if (rail.bytes > 0) uncounted_ = rail.name;
      } else if (std::find(nics_.begin(), nics_.end(), nic) == nics_.end()) {
        nics_.push_back(nic);
        m_.nics.push_back({nic->nic.name, *nic->tx_bytes, *nic->rx_bytes, nic->nic.line_gbytes_per_s});
      }
    }
  }

  void judge_nics() {
    if (m_.transport == "local" || inside_bytes_ > m_.bytes / 2) {
      return add("no_nic", true, "these bytes did not cross a NIC: both processes are on one machine");
    }
    if (m_.wire_bytes() < kLeastJudgedBytes) return;
    if (!uncounted_.empty()) {
      return add("uncounted", false, fmt::format("{} has no byte counters, so its traffic is unproven", uncounted_));
    }
    std::uint64_t crossed = 0;
    for (const NicTraffic* nic : nics_) crossed += counted_bytes(*nic);
    if (crossed < m_.wire_bytes() / 2) return deny(crossed);

    NicList busy = nics_;
    std::erase_if(busy, [&](const NicTraffic* nic) { return counted_bytes(*nic) < crossed / nics_.size() / 50; });
    const std::size_t usable = nics_.size() + unused_twins(busy);
    add("counted", false,
        fmt::format("the counters of {} NIC{} moved by {}, for {}", busy.size(), busy.size() == 1 ? "" : "s",
                    format_size(crossed), payload()));
    if (busy.size() < usable && fills_rails(m_.params, usable)) {
      add("few_nics", true, fmt::format("only {} of {} NICs carried traffic", busy.size(), usable));
    }
    judge_rate(busy);
  }

  void judge_gpus(double limit) {
    if (m_.transport == "local" || m_.bytes < kLeastJudgedBytes) return;
    const double share = one_way_rate() / limit;
    if (share > kSlack) {
      add("above_pcie", true,
          fmt::format("this is more than the GPUs' PCIe links carry, {}: the bytes took another path",
                      format_rate(limit)));
    } else if (share > 0.7) {
      add("pcie", false, fmt::format("{:.0f}% of the GPUs' PCIe links, {}", share * 100, format_rate(limit)));
    }
  }

 private:
  void add(std::string id, bool warning, std::string message) {
    m_.findings.push_back({std::move(id), warning, std::move(message)});
  }

  std::string payload() const {
    const std::string plain = format_size(m_.bytes) + " of payload";
    return m_.wire_bytes() == m_.bytes ? plain : plain + " compressed to " + format_size(m_.wire_bytes());
  }

  /// After compression, which a GPU does before its PCIe link.
  double one_way_rate() const {
    const double share = static_cast<double>(m_.wire_bytes()) / static_cast<double>(m_.bytes);
    return m_.gbytes_per_s * share / (m_.params.both_ways ? 2 : 1);
  }

  void deny(std::uint64_t crossed) {
    const std::string counts = fmt::format("the NICs' counters moved by {}, for {}", format_size(crossed), payload());
    const auto lazy = [](const NicTraffic* nic) { return nic->nic.kind == Nic::Kind::hardware; };
    if (m_.seconds < 4 && std::any_of(nics_.begin(), nics_.end(), lazy)) {
      add("uncounted", true, counts + "; some drivers count only every 2 s, so run for --seconds 5 to be sure");
    } else {
      add("no_nic", true, "these bytes did not cross a NIC: " + counts);
    }
  }

  /// NICs that are no rail, although they are up and of the same kind and speed as one that carried traffic.
  std::size_t unused_twins(const NicList& busy) const {
    if (m_.params.engine.rails) return 0;
    return std::count_if(traffic_.nics.begin(), traffic_.nics.end(), [&](const NicTraffic& other) {
      const auto alike = [&](const NicTraffic* used) {
        return used->nic.kind == other.nic.kind && used->nic.line_gbytes_per_s == other.nic.line_gbytes_per_s;
      };
      return other.nic.up && other.nic.line_gbytes_per_s && std::any_of(busy.begin(), busy.end(), alike) &&
             std::find(nics_.begin(), nics_.end(), &other) == nics_.end();
    });
  }

  void judge_rate(const NicList& busy) {
    double line = 0;
    double limit = 0;
    for (const NicTraffic* used : busy) {
      if (!used->nic.line_gbytes_per_s) return;
      line += *used->nic.line_gbytes_per_s;
      limit += used->nic.limit_gbytes_per_s().value_or(0);
    }
    const double rate = one_way_rate();
    if (rate > line * kSlack) {
      add("above_line_rate", true,
          fmt::format("this is more than the NICs' line rate, {}: some bytes took another path, or the NICs "
                      "understate their speed",
                      format_rate(line)));
    } else {
      add("line_rate", false, fmt::format("{:.0f}% of line rate, {}", rate / line * 100, format_rate(line)));
    }
    if (limit < line) {
      add("pcie", true,
          fmt::format("the NICs' PCIe links carry only {} of their {}", format_rate(limit), format_rate(line)));
    }
  }

  Measurement& m_;
  const diagnose::Traffic& traffic_;
  NicList nics_;  // those of the rails, each once
  std::uint64_t inside_bytes_ = 0;
  std::string uncounted_;
};

}  // namespace

std::optional<double> gpu_links_gbytes_per_s(const Params& params) {
  if (!params.mem.client_cuda) return {};
  double total = 0;
  for (const int ordinal : std::set(params.gpus.client.begin(), params.gpus.client.end())) {
    const auto gpu = memory::devices().open(ordinal);
    const auto pcie = gpu ? diagnose::read_pcie("", (*gpu)->pci_address()) : std::nullopt;
    if (!pcie) return {};
    total += pcie->capable.value_or(pcie->current).gbytes_per_s();  // an idle GPU slows its link down
  }
  return total;
}

std::string describe_small_packets(const RailUse& rail) {
  return fmt::format("rail {} is handicapped: {}", rail.name, rail.reason);
}

std::string describe_bad_chunks(const std::string& rail, std::uint64_t chunks) {
  return fmt::format(
      "rail {} changed the bytes of {} chunk{}, which had to be sent again: suspect its NICs and switches", rail,
      chunks, chunks == 1 ? "" : "s");
}

void check_nics(Measurement& measurement, const diagnose::Traffic& traffic, std::optional<double> gpu_gbytes_per_s) {
  for (const RailUse& rail : measurement.rails) {
    if (rail.sends_small_packets()) measurement.findings.push_back({"small_mtu", true, describe_small_packets(rail)});
    if (rail.bad_chunks == 0) continue;
    measurement.findings.push_back({"bad_chunks", true, describe_bad_chunks(rail.name, rail.bad_chunks)});
  }
  Judge judge(measurement, traffic);
  judge.judge_nics();
  if (gpu_gbytes_per_s) judge.judge_gpus(*gpu_gbytes_per_s);
}

}  // namespace railyard::bench
