#include "base/cpus.h"
#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "topology/detect/drivers.h"
#include "topology/detect/sysfs.h"
#include "topology/devices.h"

namespace railyard::topology {

void scan_nodes(const Probe& probe, Machine& machine) {
  const std::string system = probe.root + "/sys/devices/system";
  for (const std::string& name : list_folder(system + "/node")) {
    const int id = name.starts_with("node") ? to_index(name.substr(4)) : -1;
    if (id < 0) continue;
    NumaNode node{.id = id};
    if (auto cpus = parse_cpus(attribute(fmt::format("{}/node/{}/cpulist", system, name)))) node.cpus = *cpus;
    if (!node.cpus.empty()) {
      node.socket = to_index(attribute(fmt::format("{}/cpu/cpu{}/topology/physical_package_id", system, node.cpus[0])));
    }
    machine.nodes.push_back(std::move(node));
  }
  for (NumaNode& node : machine.nodes) {
    const std::string row = attribute(fmt::format("{}/node/node{}/distance", system, node.id));
    const auto costs = split(row, ' ');
    if (costs.size() != machine.nodes.size()) continue;
    for (std::size_t i = 0; i < costs.size(); i++) node.costs[machine.nodes[i].id] = to_index(costs[i]);
  }
}

Machine scan_machine(const Probe& probe) {
  Machine machine{.source = probe.live() ? "live" : "sysroot"};
  scan_nodes(probe, machine);
  scan_gpus(probe, machine);
  scan_rdma_devices(probe, machine);
  scan_interfaces(probe, machine);
  put_in_order(machine);
  return machine;
}

Probe probe_for(const std::string& sysroot) {
  Probe probe{.root = sysroot};
  if (!probe.live()) return probe;
  // Kubernetes' SR-IOV plugin sets PCIDEVICE_<RESOURCE> to the addresses that it gave the pod.
  for (const auto& [name, value] : all_variables()) {
    if (!name.starts_with("PCIDEVICE_")) continue;
    for (const std::string_view field : split(value, ',')) {
      if (const auto address = pci_address(field)) probe.allotted_functions.push_back(*address);
    }
  }
  return probe;
}

}  // namespace railyard::topology

namespace railyard {

Result<Machine> Machine::detect(const std::string& sysroot) {
  const topology::Probe probe = topology::probe_for(sysroot);
  if (!path_exists(sysroot + "/sys/.")) {
    if (probe.live()) return fail(Code::unavailable, "/sys is not mounted, so the machine cannot be examined");
    return fail(Code::invalid_argument, "{0}/sys is not a folder: a sysroot holds copies of sys, proc and dev",
                sysroot);
  }
  Machine machine = topology::scan_machine(probe);
  if (probe.live()) topology::add_nvml_facts(machine);
  topology::warn_of_missing_nvlinks({&machine, 1});

  const auto has_no_node = [](const Gpu& gpu) { return gpu.location.numa < 0; };
  if (machine.nodes.size() > 1 && std::any_of(machine.gpus.begin(), machine.gpus.end(), has_no_node)) {
    machine.warnings.emplace_back(
        "the firmware does not tell the GPUs' NUMA nodes: NICs are ranked by PCI distance alone, and NODE may be SYS");
  }
  if (topology::has_mixed_gpus(machine)) {
    machine.warnings.emplace_back(
        "the GPUs differ in model: CUDA numbers them as shown only with CUDA_DEVICE_ORDER=PCI_BUS_ID");
  }
  return machine;
}

}  // namespace railyard
