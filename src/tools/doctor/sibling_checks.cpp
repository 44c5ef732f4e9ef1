// Each NIC beside the others of its model. Cards that were bought alike should be set up alike.
#include <fmt/core.h>

#include <map>

#include "base/text.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/findings.h"
#include "topology/devices.h"
#include "topology/off_fabric.h"

namespace railyard::diagnose {
namespace {

using Siblings = std::vector<const railyard::Nic*>;

/// The GPUs' HCAs, and the NICs without RDMA, in groups of two or more of one model.
std::vector<Siblings> sibling_groups(const SystemInfo& system) {
  Siblings nics = topology::compute_nics(system.machine);
  for (const auto& nic : system.machine.nics) {
    if (nic.ports.empty()) nics.push_back(&nic);
  }
  std::map<std::string, Siblings> by_model;
  for (const auto* nic : nics) {
    if (nic->location.address.empty()) continue;
    const std::string folder = SystemInfo::pci_folder(nic->location.address);
    std::string model = system.read(folder + "/vendor") + system.read(folder + "/device");
    if (nic->ports.empty()) model += "no RDMA";
    by_model[model].push_back(nic);
  }
  std::vector<Siblings> groups;
  for (auto& [model, group] : by_model) {
    if (group.size() > 1) groups.push_back(std::move(group));
  }
  return groups;
}

struct WireSpeed {
  std::string name;
  std::string link_layer;
  double gbits_per_s;
};

std::vector<WireSpeed> working_wires(const Siblings& group) {
  std::vector<WireSpeed> wires;
  for (const auto* nic : group) {
    for (const RdmaPort& port : nic->ports) {
      if (port.state == "ACTIVE") wires.push_back({topology::port_name(port), port.link_layer, port.gbits_per_s});
    }
    if (nic->ports.empty() && !nic->interfaces.empty()) {
      wires.push_back({nic->interfaces.front().name, "", nic->interfaces.front().gbits_per_s});
    }
  }
  std::erase_if(wires, [](const WireSpeed& wire) { return wire.gbits_per_s <= 0; });
  return wires;
}

/// Of equally common ones, the last in order: InfiniBand before Ethernet, and the later firmware.
std::string commonest(const std::vector<std::string>& values) {
  std::map<std::string, int> counts;
  for (const std::string& value : values) ++counts[value];
  const auto rarer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return counts.empty() ? "" : std::max_element(counts.rbegin(), counts.rend(), rarer)->first;
}

/// The GPUs that have `nic` among their nearest, and none there of the link layer `usual`.
std::vector<std::string> gpus_deprived(const Machine& machine, const railyard::Nic* nic, const std::string& usual) {
  const Siblings compute = topology::compute_nics(machine);
  std::vector<std::string> labels;
  for (const Gpu& gpu : machine.gpus) {
    const Siblings nearest = topology::nearest_of(machine, gpu, compute);
    const auto is_usual = [&](const railyard::Nic* one) { return topology::link_layer(*one) == usual; };
    if (std::count(nearest.begin(), nearest.end(), nic) > 0 && std::none_of(nearest.begin(), nearest.end(), is_usual)) {
      labels.push_back(topology::gpu_label(gpu));
    }
  }
  return labels;
}

}  // namespace

void check_port_speeds(const SystemInfo& system, Checks& checks) {
  Findings findings("port_speed", checks);
  std::size_t compared = 0;
  for (const Siblings& group : sibling_groups(system)) {
    const std::vector<WireSpeed> wires = working_wires(group);
    compared += wires.size() > 1 ? wires.size() : 0;
    for (const WireSpeed& wire : wires) {
      double fastest = 0;
      for (const WireSpeed& other : wires) {
        if (other.link_layer == wire.link_layer) fastest = std::max(fastest, other.gbits_per_s);
      }
      if (wire.gbits_per_s >= fastest) continue;
      findings.add(wire.name, Health::warning,
                   fmt::format("it runs at {:g} Gb/s, where its siblings reach {:g} Gb/s", wire.gbits_per_s, fastest),
                   "reseat or replace its cable, and compare the speed and width set on its switch port");
    }
  }
  findings.finish(compared > 0, fmt::format("none of {} ports is slower than its siblings", compared),
                  "no two working ports are of one model");
}

void check_link_modes(const SystemInfo& system, Checks& checks) {
  Findings findings("link_mode", checks);
  Siblings nics = topology::compute_nics(system.machine);
  std::erase_if(nics, [](const railyard::Nic* nic) { return topology::link_layer(*nic).empty(); });
  std::vector<std::string> layers;
  layers.reserve(nics.size());
  for (const auto* nic : nics) layers.push_back(topology::link_layer(*nic));
  const std::string usual = commonest(layers);
  for (const auto* nic : nics) {
    if (topology::link_layer(*nic) == usual) continue;
    const std::string evidence =
        fmt::format("it is in {} mode, where most are in {} mode", topology::link_layer(*nic), usual);
    const std::string name = join(topology::rdma_devices(*nic), "+");
    const std::vector<std::string> gpus = gpus_deprived(system.machine, nic, usual);
    if (gpus.empty()) {
      findings.add(name, Health::info, evidence);
    } else {
      findings.add(name, Health::warning, fmt::format("{}, so {} has lost its HCA", evidence, join(gpus, " and ")),
                   "set its LINK_TYPE_P1 with mlxconfig (1 is InfiniBand, 2 is Ethernet), and restart the machine");
    }
  }
  findings.finish(nics.size() > 1, fmt::format("all {} HCAs are in {} mode", nics.size(), usual),
                  "it takes two RDMA devices");
}

void check_firmware(const SystemInfo& system, Checks& checks) {
  Findings findings("firmware", checks);
  std::vector<std::string> agreed;
  for (const Siblings& group : sibling_groups(system)) {
    std::vector<std::string> names;
    std::vector<std::string> releases;
    for (const auto* nic : group) {
      for (const std::string& device : topology::rdma_devices(*nic)) {
        const std::string release = system.read("/sys/class/infiniband/" + device + "/fw_ver");
        if (release.empty()) continue;
        names.push_back(device);
        releases.push_back(release);
      }
    }
    const std::string usual = commonest(releases);
    if (releases.size() > 1) topology::add_once(agreed, usual);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (releases[i] == usual) continue;
      findings.add(names[i], Health::info,
                   fmt::format("it has firmware {}, where its siblings have {}", releases[i], usual),
                   "give all cards of one model the same firmware");
    }
  }
  findings.finish(!agreed.empty(), "HCAs of one model have the same: " + join(agreed, ", "),
                  "no two RDMA devices of one model tell theirs");
}

}  // namespace railyard::diagnose
