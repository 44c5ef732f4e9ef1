#include "tools/diagnose/counters.h"

#include <algorithm>
#include <span>

#include "base/files.h"
#include "base/text.h"
#include "tools/diagnose/sysfs.h"

namespace railyard::diagnose {
namespace {

struct CounterFile {
  const char* name;
  Counts counts;
  std::uint64_t unit = 1;
};

constexpr CounterFile kInterfaceFiles[] = {
    {"tx_bytes", Counts::tx_bytes},      {"rx_bytes", Counts::rx_bytes}, {"tx_errors", Counts::errors},
    {"rx_errors", Counts::errors},       {"tx_dropped", Counts::drops},  {"rx_dropped", Counts::drops},
    {"rx_missed_errors", Counts::drops},
};

// InfiniBand counts data in words of four bytes.
constexpr CounterFile kPortFiles[] = {
    {"port_xmit_data", Counts::tx_bytes, 4}, {"port_rcv_data", Counts::rx_bytes, 4},
    {"port_rcv_errors", Counts::errors},     {"symbol_error", Counts::errors},
    {"link_downed", Counts::errors},         {"link_error_recovery", Counts::errors},
    {"port_xmit_discards", Counts::drops},
};

// Those of the efa, mlx5 and rxe drivers.
constexpr CounterFile kDriverFiles[] = {
    {"tx_bytes", Counts::tx_bytes},
    {"rx_bytes", Counts::rx_bytes},
    {"rdma_write_wr_err", Counts::errors},
    {"rdma_read_wr_err", Counts::errors},
    {"unresponsive_remote_events", Counts::errors},
    {"impaired_remote_conn_events", Counts::errors},
    {"req_cqe_error", Counts::errors},
    {"resp_cqe_error", Counts::errors},
    {"retry_exceeded_err", Counts::errors},
    {"rx_drops", Counts::drops},
    {"out_of_buffer", Counts::drops},
    {"retrans_pkts", Counts::retransmits},
    {"local_ack_timeout_err", Counts::retransmits},
    {"packet_seq_err", Counts::retransmits},
    {"roce_adp_retrans", Counts::retransmits},
    {"np_ecn_marked_roce_packets", Counts::ecn_marks},
    {"np_cnp_sent", Counts::tx_cnps},
    {"rp_cnp_handled", Counts::rx_cnps},
};

void add_files(NicReading& reading, const std::string& folder, std::span<const CounterFile> files) {
  constexpr std::uint64_t kStuck = 0xffffffff;  // where the 32-bit data counters of old InfiniBand ports stop
  for (const CounterFile& file : files) {
    const bool data = file.counts == Counts::tx_bytes || file.counts == Counts::rx_bytes;
    if (data && reading.total(file.counts)) continue;
    const auto value = read_number(folder + "/" + file.name);
    if (!value || (file.unit > 1 && *value == kStuck)) continue;
    reading.counters.push_back({file.name, file.counts, *value * file.unit});
  }
}

/// Where PFC is on, mlx5 counts the pauses of each priority, as in "rx_prio3_pause", and the port's count may repeat
/// them.
void add_pauses(NicReading& reading, const DriverStatistics& statistics, const std::string& way, Counts counts) {
  for (const auto& [name, value] : statistics) {
    if (name.starts_with(way + "_prio") && name.ends_with("_pause")) reading.counters.push_back({name, counts, value});
  }
  if (reading.total(counts)) return;
  for (const auto& [name, value] : statistics) {
    const bool is_pause =
        name == way + "_pause_ctrl_phy" || name == way + "_pause_frames" || name == way + "_pfc_frames";
    if (is_pause) reading.counters.push_back({name, counts, value});
  }
}

void add_driver_statistics(NicReading& reading, const DriverStatistics& statistics) {
  add_pauses(reading, statistics, "tx", Counts::tx_pauses);
  add_pauses(reading, statistics, "rx", Counts::rx_pauses);
  const bool has_total = std::any_of(statistics.begin(), statistics.end(),
                                     [](const auto& entry) { return entry.first == "rx_devmem_pkts"; });
  for (const auto& [name, value] : statistics) {
    if (has_total ? name == "rx_devmem_pkts" : name.starts_with("rx_devmem_pkt")) {
      reading.counters.push_back({name, Counts::devmem_packets, value});
    } else if (name.ends_with("_allowance_exceeded") || name == "rx_discards_phy" || name == "tx_discards_phy") {
      reading.counters.push_back({name, Counts::drops, value});  // the card's, which the interface does not count
    }
  }
}

NicReading read_interface(const std::string& folder, const std::string& name, const CounterSource& source) {
  constexpr std::uint64_t kLoopbackType = 772;
  const std::string state = read_attribute(folder + "/operstate").value_or("unknown");
  NicReading reading{
      {.name = name, .up = state == "up" || state == "unknown"}, read_number(folder + "/ifindex").value_or(0), {}};
  add_files(reading, folder + "/statistics", kInterfaceFiles);

  Nic& nic = reading.nic;
  if (name == "lo" || read_number(folder + "/type") == kLoopbackType) {
    nic.kind = Nic::Kind::loopback;
  } else if (path_exists(folder + "/device")) {
    nic.kind = Nic::Kind::hardware;
    nic.pci = pci_address_at(folder + "/device");
    nic.pcie = read_pcie_at(folder + "/device");
    if (source.driver) add_driver_statistics(reading, source.driver(name));
  }
  if (nic.kind == Nic::Kind::hardware || path_exists(folder + "/bonding")) {
    if (const auto gbits = read_interface_gbits_per_s(folder)) nic.line_gbytes_per_s = *gbits / 8;
  }
  return reading;
}

/// For sandboxes that have no /sys/class/net.
void add_proc_interfaces(std::vector<NicReading>& readings, const std::string& sysroot) {
  constexpr std::size_t kColumns[] = {8, 0, 10, 2, 11, 3};  // of the first kInterfaceFiles
  const std::string table = read_attribute(sysroot + "/proc/net/dev").value_or("");
  for (const std::string_view line : split(table, '\n')) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    const std::string name(trim(line.substr(0, colon)));
    const auto fields = words_of(std::string(line.substr(colon + 1)));
    NicReading reading{{name, name == "lo" ? Nic::Kind::loopback : Nic::Kind::software, true}, 0, {}};
    for (std::size_t i = 0; i < std::size(kColumns); ++i) {
      const auto value = kColumns[i] < fields.size() ? to_unsigned(fields[kColumns[i]]) : std::nullopt;
      if (value) reading.counters.push_back({kInterfaceFiles[i].name, kInterfaceFiles[i].counts, *value});
    }
    readings.push_back(std::move(reading));
  }
}

std::string interface_of_port(const std::string& device, const std::string& port) {
  for (const char* file : {"/gid_attrs/ndevs/0", "/../../parent"}) {
    if (const auto name = read_attribute(port + file); name && !name->empty()) return *name;
  }
  const auto interfaces = list_folder(device + "/device/net");
  return interfaces.size() == 1 ? interfaces.front() : "";
}

NicReading read_port(const std::string& device, const std::string& name, const std::string& number) {
  const std::string port = device + "/ports/" + number;
  const bool efa = resolve_path(device + "/device/driver").ends_with("/efa") ||
                   read_attribute(device + "/device/vendor") == "0x1d0f";
  NicReading reading;
  reading.nic = {.name = number == "1" ? name : name + ":" + number,
                 .kind = efa ? Nic::Kind::efa : Nic::Kind::rdma,
                 .up = read_attribute(port + "/state").value_or("").ends_with("ACTIVE"),
                 .pci = pci_address_at(device + "/device"),
                 .netdev = interface_of_port(device, port),
                 .pcie = read_pcie_at(device + "/device")};
  const auto gbits = read_quantity(port + "/rate");
  if (gbits && path_exists(device + "/device")) reading.nic.line_gbytes_per_s = *gbits / 8;
  add_files(reading, port + "/counters", kPortFiles);
  add_files(reading, port + "/hw_counters", kDriverFiles);
  return reading;
}

/// Pause frames hold back a RoCE port, but only the interface on the same wire counts them.
void add_pauses_of_interface(NicReading& port, const std::vector<NicReading>& readings) {
  for (const NicReading& interface : readings) {
    if (interface.nic.name != port.nic.netdev) continue;
    for (const Counter& counter : interface.counters) {
      if (counter.counts == Counts::tx_pauses || counter.counts == Counts::rx_pauses) port.counters.push_back(counter);
    }
  }
}

}  // namespace

std::optional<double> Nic::limit_gbytes_per_s() const {
  if (!pcie) return line_gbytes_per_s;
  const double bus = pcie->current.gbytes_per_s();
  return std::min(bus, line_gbytes_per_s.value_or(bus));
}

std::optional<std::uint64_t> NicReading::total(Counts counts) const {
  std::optional<std::uint64_t> sum;
  for (const Counter& counter : counters) {
    if (counter.counts == counts) sum = sum.value_or(0) + counter.value;
  }
  return sum;
}

std::string_view to_string(Nic::Kind kind) {
  constexpr std::string_view kNames[] = {"loopback", "software", "hardware", "rdma", "efa"};
  return kNames[static_cast<std::size_t>(kind)];
}

Snapshot read_counters(const CounterSource& source) {
  if (source.sysroot.empty() && !source.driver) return read_counters({"", read_ethtool});
  Snapshot snapshot{Clock::now(), {}};
  const std::string interfaces = source.sysroot + "/sys/class/net/";
  for (const std::string& name : list_folder(interfaces)) {
    const std::string folder = interfaces + name;
    if (path_exists(folder + "/")) snapshot.nics.push_back(read_interface(folder, name, source));
  }
  if (snapshot.nics.empty()) add_proc_interfaces(snapshot.nics, source.sysroot);

  const std::string devices = source.sysroot + "/sys/class/infiniband/";
  for (const std::string& name : list_folder(devices)) {
    const std::string device = devices + name;
    for (const std::string& port : list_folder(device + "/ports")) {
      NicReading reading = read_port(device, name, port);
      add_pauses_of_interface(reading, snapshot.nics);
      snapshot.nics.push_back(std::move(reading));
    }
  }
  return snapshot;
}

}  // namespace railyard::diagnose
