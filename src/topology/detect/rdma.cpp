#include <fmt/core.h>

#include <map>

#include "base/files.h"
#include "base/text.h"
#include "topology/detect/sysfs.h"
#include "topology/devices.h"
#include "topology/subnet.h"

namespace railyard::topology {
namespace {

constexpr int kQuickGidSlots = 64;

RdmaPort read_port(const std::string& folder, bool is_efa, bool quick) {
  RdmaPort port;
  const std::string state = attribute(folder + "/state");  // "4: ACTIVE"
  port.state = trim(std::string_view(state).substr(state.find(':') + 1));
  port.link_layer = attribute(folder + "/link_layer");
  if (port.link_layer != kInfiniBand && port.link_layer != kEthernet) port.link_layer = is_efa ? kEfa : "";
  const std::string rate = attribute(folder + "/rate");  // "400 Gb/sec (4X NDR)"
  port.gbits_per_s = to_double(rate.substr(0, rate.find(' '))).value_or(0);
  if (!quick || port.link_layer == kEthernet) port.gids = read_gids(folder, quick);
  return port;
}

// NVIDIA marks such a function in its VPD, which only root may read. For others, its link gives it away: no HCA that
// is meant to carry traffic has just two lanes.
bool is_marked_for_nvswitch(const std::string& device_folder, const Nic& nic) {
  if (link_layer(nic) != kInfiniBand) return false;
  if (const auto data = read_attribute(device_folder + "/vpd")) return data->find("SMDL=SW_MNG") != std::string::npos;
  // The function's own width counts, since a virtual machine's switch ports may claim a single lane.
  return to_index(attribute(device_folder + "/max_link_width")) == 2;
}

// Only some functions of the device carry the mark.
void spread_nvswitch_marks(Machine& machine) {
  const auto slot = [](const Nic& nic) { return nic.location.address.substr(0, nic.location.address.rfind('.')); };
  std::vector<std::string> slots;
  for (const Nic& nic : machine.nics) {
    if (nic.manages_nvswitch && !slot(nic).empty()) slots.push_back(slot(nic));
  }
  for (Nic& nic : machine.nics) nic.manages_nvswitch |= contains(slots, slot(nic));
}

// In a pod sysfs lists all the host's RDMA devices, but only those with a node in /dev/infiniband open.
class VerbsNodes {
 public:
  explicit VerbsNodes(const Probe& probe) : root_(probe.root) {
    const std::string folder = root_ + "/sys/class/infiniband_verbs";
    for (const std::string& node : list_folder(folder)) {
      nodes_[attribute(fmt::format("{}/{}/ibdev", folder, node))] = "/dev/infiniband/" + node;
    }
    can_tell_ = probe.live() || (path_exists(folder) && path_exists(root_ + "/dev"));
  }

  // Why the device cannot be opened. Empty if it can, or if a partial copy of the machine does not tell.
  std::string obstacle(const std::string& device) const {
    if (!can_tell_) return {};
    const auto node = nodes_.find(device);
    if (node == nodes_.end()) return device + " has no verbs device: is the ib_uverbs module loaded?";
    if (may_open(root_ + node->second)) return {};
    return fmt::format("{} cannot be opened: {} is {}", device, node->second,
                       path_exists(root_ + node->second) ? "not open to this process" : "missing");
  }

 private:
  std::string root_;
  std::map<std::string, std::string> nodes_;
  bool can_tell_ = false;
};

}  // namespace

// In a pod, the slots of other pods read as zero and their attributes cannot be read.
std::vector<Gid> read_gids(const std::string& port_folder, bool quick) {
  std::vector<Gid> gids;
  for (const std::string& slot : list_folder(port_folder + "/gids")) {
    const int index = to_index(slot);
    if (index < 0 || (quick && index >= kQuickGidSlots)) continue;
    const auto address = Subnet::parse(attribute(fmt::format("{}/gids/{}", port_folder, slot)));
    if (!address || address->address() == "::" || address->address() == "fe80::") continue;
    gids.push_back({index, address->address(), attribute(fmt::format("{}/gid_attrs/types/{}", port_folder, slot)),
                    attribute(fmt::format("{}/gid_attrs/ndevs/{}", port_folder, slot))});
  }
  return gids;
}

void scan_rdma_devices(const Probe& probe, Machine& machine) {
  const std::string devices = probe.root + "/sys/class/infiniband";
  const VerbsNodes verbs(probe);
  for (const std::string& name : list_devices(devices, machine)) {
    const std::string folder = fmt::format("{}/{}", devices, name);
    const PciFunction function = locate_device(folder + "/device");
    // rxe names the interface that it runs on. Older kernels give it, and siw, that interface's device.
    const bool in_software = !path_exists(folder + "/device") || path_exists(folder + "/parent") ||
                             name.starts_with("siw") || name.starts_with("rxe");
    Nic nic{.id = name, .kind = in_software ? NicKind::software_rdma : NicKind::rdma};
    if (!in_software) nic.location = function.location;
    // Sub-functions are separate devices on one PCI function, and keep their names as ids.
    if (!nic.location.address.empty() && find_by_id(machine.nics, nic.location.address) == nullptr) {
      nic.id = nic.location.address;
    }

    const bool is_efa = parse_hex(attribute(folder + "/device/vendor")) == kVendorAmazon;
    for (const std::string& number : list_folder(folder + "/ports")) {
      RdmaPort port = read_port(fmt::format("{}/ports/{}", folder, number), is_efa, probe.quick);
      port.device = name;
      port.number = std::max(to_index(number), 0);
      nic.ports.push_back(std::move(port));
    }
    if (nic.ports.empty()) nic.ports.push_back({.device = name});

    nic.rdma_unusable = verbs.obstacle(name);
    const bool is_virtual_function = path_exists(folder + "/device/physfn");
    if (is_virtual_function && !probe.allotted_functions.empty() && !contains(probe.allotted_functions, nic.id)) {
      nic.rdma_unusable = name + " is an SR-IOV function that was not given to this pod";
    }
    const bool may_have_nvswitches = !probe.quick && !in_software && !machine.gpus.empty();
    nic.manages_nvswitch = may_have_nvswitches && is_marked_for_nvswitch(folder + "/device", nic);
    machine.nics.push_back(std::move(nic));
  }
  spread_nvswitch_marks(machine);
}

}  // namespace railyard::topology
