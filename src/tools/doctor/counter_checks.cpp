// What the NICs have counted since they were last reset. A sound link collects a few errors while it comes up, so each
// counter has a level below which it is not remarked on.
#include <fmt/core.h>

#include "base/text.h"
#include "tools/diagnose/sysfs.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/findings.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

struct CableCounter {
  const char* name;
  std::uint64_t too_many;
};

constexpr std::uint64_t kTooManyBadFrames = 100;
constexpr std::uint64_t kTooManyFlaps = 10;

// InfiniBand's own counters, then those that Linux and mlx5 keep for Ethernet.
constexpr CableCounter kCableCounters[] = {
    {"symbol_error", kTooManyBadFrames},
    {"port_rcv_errors", kTooManyBadFrames},
    {"link_downed", kTooManyFlaps},
    {"link_error_recovery", kTooManyFlaps},
    {"local_link_integrity_errors", 1},
    {"rx_crc_errors", kTooManyBadFrames},
    {"rx_symbol_err_phy", kTooManyBadFrames},
    {"link_down_events_phy", kTooManyFlaps},
    {"rx_icrc_encapsulated", kTooManyBadFrames},
};

/// The counters of one port, wherever the kernel or the driver keeps them.
class PortCounters {
 public:
  PortCounters(const SystemInfo& system, const Port& port) : system_(system) {
    if (port.rdma) {
      const std::size_t colon = port.name.find(':');
      const std::string folder = fmt::format("/sys/class/infiniband/{}/ports/{}", port.name.substr(0, colon),
                                             colon == std::string::npos ? "1" : port.name.substr(colon + 1));
      folders_ = {folder + "/counters/", folder + "/hw_counters/"};
    } else {
      folders_ = {"/sys/class/net/" + port.name + "/statistics/"};
      if (system.statistics.contains(port.name)) statistics_ = system.statistics.at(port.name);
    }
  }

  std::optional<std::uint64_t> find(const std::string& name) const {
    for (const std::string& folder : folders_) {
      if (const auto value = to_unsigned(system_.read(folder + name))) return value;
    }
    for (const auto& [key, value] : statistics_) {
      if (key == name) return value;
    }
    return {};
  }

  /// The sum of those that it has. Each that is not zero is added to `listed`, with its name.
  double sum(std::initializer_list<const char*> names, std::vector<std::string>& listed) const {
    double total = 0;
    for (const char* name : names) {
      const std::uint64_t value = find(name).value_or(0);
      if (value > 0) listed.push_back(fmt::format("{} {}", name, value));
      total += static_cast<double>(value);
    }
    return total;
  }

 private:
  const SystemInfo& system_;
  std::vector<std::string> folders_;
  DriverStatistics statistics_;
};

void judge_roce(const Port& port, const PortCounters& counters, Findings& findings) {
  constexpr double kLeastEvents = 1000;
  constexpr double kLossyShare = 1e-6;
  constexpr double kCongestedShare = 0.01;
  std::vector<std::string> listed;
  const double packets = counters.sum({"port_xmit_packets", "port_rcv_packets"}, listed);
  listed.clear();
  const double lost =
      counters.sum({"out_of_sequence", "packet_seq_err", "local_ack_timeout_err", "roce_adp_retrans"}, listed);
  const double slowed = counters.sum({"np_cnp_sent", "rp_cnp_handled"}, listed);
  counters.sum({"np_ecn_marked_roce_packets"}, listed);
  if (lost >= kLeastEvents && lost >= kLossyShare * packets) {
    findings.add(port.name, Health::warning, "it loses RoCE packets: " + join(listed, ", "),
                 "check that PFC and ECN are on for RoCE's traffic class, alike on the NICs and on every switch");
  } else if (slowed >= kLeastEvents) {
    const bool heavy = packets > 0 && slowed >= kCongestedShare * packets;
    findings.add(
        port.name, heavy ? Health::warning : Health::info, "congestion has slowed it: " + join(listed, ", "),
        "`railyard monitor` shows whether it still does; if so, check the switches' ECN levels and their routing");
  }
}

/// The ports that have a cable. A bond has none, but its members do.
std::vector<Port> cabled_ports(const SystemInfo& system) {
  std::vector<Port> ports = system.ports;
  for (const Port& bond : system.ports) {
    for (const std::string& member : bond.members) ports.push_back({.name = member});
  }
  std::erase_if(ports,
                [&](const Port& port) { return !port.rdma && !system.has("/sys/class/net/" + port.name + "/device"); });
  return ports;
}

}  // namespace

void check_cables(const SystemInfo& system, Checks& checks) {
  Findings findings("cable", checks);
  std::size_t counted = 0;
  for (const Port& port : cabled_ports(system)) {
    const PortCounters counters(system, port);
    std::vector<std::string> listed;
    bool has_any = false;
    bool too_many = false;
    for (const CableCounter& counter : kCableCounters) {
      const auto value = counters.find(counter.name);
      has_any |= value.has_value();
      too_many |= value >= counter.too_many;
      counters.sum({counter.name}, listed);
    }
    counted += has_any ? 1 : 0;
    if (!too_many) continue;
    findings.add(port.name, Health::warning, "its link has had errors: " + join(listed, ", "),
                 "if `railyard monitor` shows them still rising, clean, reseat or replace its cable and transceivers");
  }
  findings.finish(counted > 0, fmt::format("few or no errors on {} ports", counted),
                  "no port counts the errors of its link");
}

void check_congestion(const SystemInfo& system, Checks& checks) {
  Findings findings("roce", checks);
  std::size_t counted = 0;
  for (const Port& port : system.ports) {
    if (!port.rdma || port.link_layer != topology::kEthernet) continue;
    const PortCounters counters(system, port);
    counted += counters.find("out_of_sequence") ? 1 : 0;
    judge_roce(port, counters, findings);
  }
  findings.finish(counted > 0, fmt::format("little or no loss or congestion on {} ports", counted),
                  "no RoCE port counts its losses");
}

}  // namespace railyard::diagnose
