#include "tools/diagnose/ports.h"

#include <fmt/core.h>

#include <map>

#include "base/address.h"
#include "base/files.h"
#include "base/text.h"
#include "tools/diagnose/sysfs.h"
#include "topology/devices.h"
#include "topology/off_fabric.h"

namespace railyard::diagnose {
namespace {

using topology::NameFilter;
using InterfaceAddresses = std::map<std::string, std::vector<std::string>>;

InterfaceAddresses routable_addresses() {
  InterfaceAddresses found;
  for (const auto& [interface, address, prefix_bits] :
       interface_addresses().value_or(std::vector<InterfaceAddress>())) {
    if (address.link_local() || address.loopback()) continue;
    found[interface].push_back(fmt::format("{}/{}", address.host(), prefix_bits));
  }
  return found;
}

void add_interface_ports(const NameFilter& rails, const std::string& sysroot, InterfaceAddresses addresses,
                         std::vector<Port>& ports) {
  std::vector<std::string> names = list_folder(sysroot + "/sys/class/net");
  for (const auto& [name, own] : addresses) topology::add_once(names, name);  // a sandbox's sysfs may lack them
  for (const std::string& name : names) {
    const std::string folder = fmt::format("{}/sys/class/net/{}", sysroot, name);
    const std::string state = attribute(folder + "/operstate");
    Port port{
        .name = name,
        .up = state.empty() || state == "up" || state == "unknown",
        .named = !rails.excludes(),
        .link_layer = std::string(attribute(folder + "/type") == "32" ? topology::kInfiniBand : topology::kEthernet),
        .addresses = addresses[name],
        .aliases = {name},
        .members = words_of(attribute(folder + "/bonding/slaves"))};
    if (name == "lo" || name == "bonding_masters" || name.find(':') != std::string::npos) continue;
    if (!rails.matches(name) || (!port.named && topology::is_container_bridge(name))) continue;
    // A bond's member carries traffic under the bond's name.
    if (port.addresses.empty() && path_exists(folder + "/master")) continue;
    if (!port.named && port.addresses.empty() && (sysroot.empty() || !port.up)) continue;
    port.gbits_per_s = port.up ? read_interface_gbits_per_s(folder).value_or(0) : 0;
    ports.push_back(std::move(port));
  }
}

bool is_active(const RdmaPort& port) { return port.state.empty() || port.state == "ACTIVE"; }

/// Whether the NIC is among a GPU's nearest, and none of those has an active port. A card's spare port is not.
bool leaves_a_gpu_without(const Machine& machine, const railyard::Nic& nic,
                          const std::vector<const railyard::Nic*>& compute) {
  return std::any_of(machine.gpus.begin(), machine.gpus.end(), [&](const Gpu& gpu) {
    const auto nearest = topology::nearest_of(machine, gpu, compute);
    const auto works = [](const railyard::Nic* one) {
      return std::any_of(one->ports.begin(), one->ports.end(), is_active);
    };
    return gpu.unusable.empty() && std::count(nearest.begin(), nearest.end(), &nic) > 0 &&
           distance_between(gpu, nic) <= Distance::pxb && std::none_of(nearest.begin(), nearest.end(), works);
  });
}

void add_rdma_ports(const Machine& machine, const NameFilter& rails, const InterfaceAddresses& addresses,
                    std::vector<Port>& ports) {
  const auto compute = topology::compute_nics(machine);
  for (const railyard::Nic& nic : machine.nics) {
    const std::vector<std::string> aliases = topology::all_names(nic);
    const bool named = !rails.excludes();
    if (nic.manages_nvswitch || !nic.rdma_unusable.empty() || !rails.matches_any_of(aliases)) continue;
    if (!named && std::count(compute.begin(), compute.end(), &nic) == 0) continue;
    const bool has_address =
        std::any_of(aliases.begin(), aliases.end(), [&](auto& name) { return addresses.contains(name); });
    for (const RdmaPort& port : nic.ports) {
      const bool configured = topology::roce_gid(port) != nullptr || (has_address && nic.ports.size() == 1);
      if (!is_active(port) && !named && !configured && !leaves_a_gpu_without(machine, nic, compute)) continue;
      ports.push_back({.name = port.number > 1 ? topology::port_name(port) : port.device,
                       .rdma = true,
                       .up = is_active(port),
                       .named = named,
                       .gbits_per_s = is_active(port) ? port.gbits_per_s : 0,
                       .link_layer = port.link_layer,
                       .aliases = aliases});
    }
  }
}

}  // namespace

bool Port::carries(const std::string& rail) const {
  return rail == name ||
         (rdma && (topology::contains(aliases, rail) || rail == name + ":1" || rail.starts_with(name + "-")));
}

bool Port::is_like(const Port& other) const {
  return gbits_per_s > 0 && gbits_per_s == other.gbits_per_s && rdma == other.rdma && link_layer == other.link_layer;
}

std::vector<Port> expected_ports(const Machine& machine, const NameFilter& rails, const std::string& sysroot) {
  const InterfaceAddresses addresses = sysroot.empty() ? routable_addresses() : InterfaceAddresses();
  std::vector<Port> ports;
  add_interface_ports(rails, sysroot, addresses, ports);
  add_rdma_ports(machine, rails, addresses, ports);
  return ports;
}

}  // namespace railyard::diagnose
