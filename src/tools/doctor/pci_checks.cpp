// The PCI links and switches between the GPUs, the NICs and the processors.
#include <fmt/core.h>
#include <linux/pci_regs.h>

#include <map>

#include "base/files.h"
#include "base/text.h"
#include "tools/diagnose/rates.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/findings.h"
#include "topology/devices.h"
#include "topology/off_fabric.h"

namespace railyard::diagnose {
namespace {

constexpr const char* kReseat =
    "move it to a slot of its width and generation, or reseat it; `lspci -vv` shows LnkCap and LnkSta";

struct PciDevice {
  std::string label;
  std::string address;
  bool may_be_idle = false;  ///< It is a GPU, and NVML has not seen its link slow at full power.
  double wire_gbytes_per_s = 0;
};

std::vector<PciDevice> pci_devices(const SystemInfo& system) {
  std::vector<PciDevice> devices;
  devices.reserve(system.machine.gpus.size() + system.machine.nics.size());
  for (const Gpu& gpu : system.machine.gpus) {
    const topology::GpuHealth* health = topology::find_by_id(system.gpu_health, gpu.id);
    devices.push_back({gpu.id, gpu.location.address, health == nullptr || !health->slow_link});
  }
  for (const auto& nic : system.machine.nics) {
    double wire = 0;
    for (const NicReading& reading : system.counters.nics) {
      if (reading.nic.pci == nic.id) wire = std::max(wire, reading.nic.line_gbytes_per_s.value_or(0));
    }
    if (!nic.manages_nvswitch) devices.push_back({topology::nic_label(nic), nic.location.address, false, wire});
  }
  std::erase_if(devices, [](const PciDevice& device) { return device.address.empty(); });
  return devices;
}

std::string shortfall(const PcieLink& current, const PcieLink& capable) {
  return fmt::format("runs at {} and could at {}, so it carries {} of {}", current.describe(), capable.describe(),
                     format_rate(current.gbytes_per_s()), format_rate(capable.gbytes_per_s()));
}

/// An idle GPU lowers its link's speed, though not its width, to save power.
void judge_own_link(const PciDevice& device, const Pcie& pcie, bool uplink_at_fault, Findings& findings) {
  const PcieLink capable = pcie.capable.value_or(pcie.current);
  if (pcie.current.gbytes_per_s() < capable.gbytes_per_s()) {
    const std::string evidence = "its link " + shortfall(pcie.current, capable);
    if (device.may_be_idle && pcie.current.lanes >= capable.lanes) {
      findings.add(device.label, Health::info, evidence + "; an idle GPU slows its link",
                   "look again while it is busy");
    } else {
      findings.add(device.label, Health::warning, evidence, kReseat);
    }
  } else if (!uplink_at_fault && pcie.narrowest.gbytes_per_s() < device.wire_gbytes_per_s) {
    findings.add(
        device.label, Health::warning,
        fmt::format("its wire carries {}, and the link at {} only {} at {}", format_rate(device.wire_gbytes_per_s),
                    pcie.narrowest_at, format_rate(pcie.narrowest.gbytes_per_s()), pcie.narrowest.describe()),
        kReseat);
  }
}

bool is_degraded(const SystemInfo& system, const PcieHop& hop) {
  if (hop.current.lanes < hop.capable.lanes) return true;
  // A switch on a GPU's own board slows down with the GPU.
  const auto vendor = topology::parse_hex(system.read(SystemInfo::pci_folder(hop.address) + "/vendor")).value_or(0);
  const bool on_gpu = vendor == topology::kVendorAmd || vendor == topology::kVendorNvidia;
  return !on_gpu && hop.current.gigatransfers_per_s < hop.capable.gigatransfers_per_s;
}

/// The control register of a function's ACS capability, or zero if it has none. No value if `config` is only the
/// header, which is all that Linux shows to others than root.
std::optional<std::uint32_t> acs_control(const std::string& config) {
  if (config.size() < PCI_CFG_SPACE_SIZE) return {};
  const auto read = [&](std::size_t at, std::size_t bytes) {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < bytes && at + i < config.size(); ++i) {
      value |= std::uint32_t{static_cast<unsigned char>(config[at + i])} << (8 * i);
    }
    return value;
  };
  std::size_t at = PCI_CFG_SPACE_SIZE;
  for (int left = PCI_CFG_SPACE_EXP_SIZE / 8; left > 0 && at >= PCI_CFG_SPACE_SIZE; --left) {
    const std::uint32_t header = read(at, 4);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS) return read(at + PCI_ACS_CTRL, 2);
    at = PCI_EXT_CAP_NEXT(header);
  }
  return 0;
}

/// Not root ports: what crosses one of those has reached the processor already.
std::vector<std::string> switch_ports_in_use(const Machine& machine) {
  std::vector<std::string> ports;
  const auto add = [&](const Location& place) {
    for (std::size_t i = 1; i < place.bridges.size(); ++i) topology::add_once(ports, place.bridges[i]);
  };
  for (const Gpu& gpu : machine.gpus) add(gpu.location);
  if (ports.empty()) return ports;
  for (const auto* nic : topology::compute_nics(machine)) add(nic->location);
  std::sort(ports.begin(), ports.end());
  return ports;
}

}  // namespace

void check_pcie(const SystemInfo& system, Checks& checks) {
  Findings findings("pcie", checks);
  std::map<std::string, std::pair<PcieHop, std::vector<std::string>>> uplinks;  // with the devices below each
  std::size_t links = 0;
  for (const PciDevice& device : pci_devices(system)) {
    bool uplink_at_fault = false;
    for (const PcieHop& hop : read_uplinks(system.sysroot, device.address)) {
      uplinks.try_emplace(hop.address, hop, std::vector<std::string>()).first->second.second.push_back(device.label);
      uplink_at_fault |= is_degraded(system, hop);
    }
    if (const auto pcie = read_pcie(system.sysroot, device.address)) {
      ++links;
      judge_own_link(device, *pcie, uplink_at_fault, findings);
    }
  }
  for (const auto& [address, uplink] : uplinks) {
    const auto& [hop, below] = uplink;
    if (!is_degraded(system, hop)) continue;
    findings.add(
        address, Health::warning,
        fmt::format("the link of this switch, above {}, {}", join(below, " and "), shortfall(hop.current, hop.capable)),
        "reseat the switch's board and its cables; `lspci -vv -s " + address + "` shows LnkCap and LnkSta");
  }
  links += uplinks.size();
  findings.finish(links > 0, fmt::format("all {} links run at their full speed and width", links),
                  "no GPU or NIC publishes its link, as in most virtual machines");
}

void check_acs(const SystemInfo& system, Checks& checks) {
  Findings findings("acs", checks);
  const std::vector<std::string> ports = switch_ports_in_use(system.machine);
  std::vector<std::string> redirecting;
  std::vector<std::string> translated_only;
  bool hidden = false;
  for (const std::string& port : ports) {
    const auto config = read_file(system.sysroot + SystemInfo::pci_folder(port) + "/config", PCI_CFG_SPACE_EXP_SIZE);
    const auto control = config ? acs_control(*config) : std::nullopt;
    hidden |= !control;
    if (!control || (*control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC)) == 0) continue;
    ((*control & PCI_ACS_DT) != 0 ? translated_only : redirecting).push_back(port);
  }
  if (!redirecting.empty()) {
    findings.add(
        "", Health::warning,
        "ACS sends traffic between GPUs and NICs through the processor, at the switch ports " + join(redirecting, ", "),
        "on bare metal, turn ACS off in the BIOS, or after each boot run `setpci -s PORT ECAP_ACS+0x6.w=0000`; "
        "virtual machines need ACS, and ATS on their NICs");
  }
  if (!translated_only.empty()) {
    findings.add("", Health::info,
                 "ACS lets only NICs that use ATS go straight to a GPU, at " + join(translated_only, ", "));
  }
  if (hidden) {
    findings.add("", Health::skipped, "it needs root to read whether the switch ports redirect traffic",
                 "run `sudo railyard doctor`");
  }
  findings.finish(!ports.empty(), fmt::format("none of {} switch ports redirects traffic", ports.size()),
                  "no GPU is behind a PCI switch");
}

}  // namespace railyard::diagnose
