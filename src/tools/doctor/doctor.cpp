#include "tools/doctor/doctor.h"

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "tools/diagnose/sysfs.h"
#include "tools/diagnose/ucx.h"
#include "tools/doctor/rdma_checks.h"
#include "topology/devices.h"

namespace railyard::diagnose {

Result<SystemInfo> SystemInfo::collect(const std::string& sysroot, Variables variables) {
  RY_ASSIGN(Machine machine, Machine::detect(sysroot));
  SystemInfo system{sysroot, std::move(machine), read_counters({sysroot}), std::move(variables)};
  const auto first_ucx = system.variables.lower_bound("UCX_");
  if (system.live() && first_ucx != system.variables.end() && first_ucx->first.starts_with("UCX_")) {
    system.ucx_names = ucx_variable_names();
  }
  system.ports = expected_ports(system.machine, system.rails(), sysroot);
  if (!system.live()) return system;
  system.gpu_health = topology::read_gpu_health();
  for (const NicReading& reading : system.counters.nics) {
    if (reading.nic.kind == Nic::Kind::hardware) system.statistics[reading.nic.name] = read_ethtool(reading.nic.name);
  }
  return system;
}

std::string SystemInfo::read(const std::string& path) const { return attribute(sysroot + path); }

bool SystemInfo::has(const std::string& path) const { return path_exists(sysroot + path); }

std::optional<std::string> SystemInfo::variable(const std::string& name) const {
  const auto found = variables.find(name);
  if (found == variables.end() || found->second.empty()) return {};
  return found->second;
}

topology::NameFilter SystemInfo::rails() const {
  const auto filter = topology::NameFilter::parse(variable("RAILYARD_RAILS").value_or(""));
  return filter ? *filter : topology::NameFilter();
}

bool SystemInfo::has_rdma() const {
  return std::any_of(machine.nics.begin(), machine.nics.end(),
                     [](const auto& nic) { return !nic.ports.empty() && !nic.manages_nvswitch; });
}

std::vector<std::string> SystemInfo::interfaces() const {
  std::vector<std::string> names;
  for (const auto& nic : machine.nics) {
    for (const NetInterface& interface : nic.interfaces) {
      if (interface.unusable.empty()) topology::add_once(names, interface.name);
    }
  }
  return names;
}

Checks examine(const SystemInfo& system) {
  Checks checks;
  for (const auto check :
       {check_gpus,       check_nvlinks,       check_fabric_manager, check_gpu_memory,   check_throttling,
        check_ports,      check_port_speeds,   check_link_modes,     check_firmware,     check_cables,
        check_congestion, check_locked_memory, check_rdma,           check_gpudirect,    check_pcie,
        check_acs,        check_mtu,           check_socket_buffers, check_reverse_path, check_cpu_binding,
        check_interrupts, check_tcpx_daemon,   check_nccl_plugin,    check_settings}) {
    check(system, checks);
  }
  return checks;
}

std::map<std::string, std::string> comparable_facts(const SystemInfo& system) {
  std::map<std::string, std::string> facts = {
      {"the release of Linux", system.read("/proc/sys/kernel/osrelease")},
      {"the NVIDIA driver", system.read("/sys/module/nvidia/version")},
      {"the number of NUMA nodes", std::to_string(system.machine.nodes.size())}};
  std::vector<std::string> models;
  std::vector<std::string> vbios;
  int nvlinks = 0;
  for (const Gpu& gpu : system.machine.gpus) topology::add_once(models, gpu.model);
  for (const topology::GpuHealth& gpu : system.gpu_health) {
    topology::add_once(vbios, gpu.vbios);
    nvlinks += gpu.nvlinks.up;
  }
  std::sort(vbios.begin(), vbios.end());
  facts["the GPU model"] = join(models, " and ");
  facts["the GPUs' VBIOS"] = join(vbios, " and ");
  facts["the number of NVLinks"] = std::to_string(nvlinks);
  for (const Port& port : system.ports) {
    const std::string speed = port.gbits_per_s > 0 ? fmt::format("{:g} Gb/s ", port.gbits_per_s) : "";
    facts[port.name] = port.up ? speed + port.link_layer : "down";
    if (port.rdma) {
      const std::string device = port.name.substr(0, port.name.find(':'));
      facts["the firmware of " + device] = system.read("/sys/class/infiniband/" + device + "/fw_ver");
    } else {
      facts["the MTU of " + port.name] = system.read("/sys/class/net/" + port.name + "/mtu");
    }
  }
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

}  // namespace railyard::diagnose
