// Checks of one machine. Each adds at least one Check, so that a reader can tell "fine" from "not looked at".
#pragma once

#include <map>
#include <optional>
#include <string>

#include "railyard/machine.h"
#include "tools/diagnose/child.h"
#include "tools/diagnose/counters.h"
#include "tools/diagnose/ports.h"
#include "tools/doctor/check.h"
#include "topology/detect/drivers.h"

namespace railyard::diagnose {

/// What the checks look at. They read further files below `sysroot`, and change nothing.
struct SystemInfo {
  std::string sysroot;  ///< Empty for the live machine.
  Machine machine;
  Snapshot counters;
  Variables variables;
  std::vector<std::string> ucx_names = {};  ///< The variables of the UCX that is installed.
  std::vector<Port> ports = {};             ///< Those that are meant to carry traffic, under RAILYARD_RAILS.
  std::vector<topology::GpuHealth> gpu_health = {};
  std::map<std::string, DriverStatistics> statistics = {};  ///< By interface.

  static Result<SystemInfo> collect(const std::string& sysroot, Variables variables);

  bool live() const { return sysroot.empty(); }
  /// A file's trimmed text, or an empty one.
  std::string read(const std::string& path) const;
  bool has(const std::string& path) const;
  /// No value if it is unset or empty.
  std::optional<std::string> variable(const std::string& name) const;

  /// RAILYARD_RAILS. A list that cannot be read takes every NIC here, and is a finding of check_settings().
  topology::NameFilter rails() const;
  /// HCAs that only manage NVSwitches do not count.
  bool has_rdma() const;
  /// The folder in /sys of a PCI function, as read() takes it.
  static std::string pci_folder(const std::string& address) { return "/sys/bus/pci/devices/" + address; }
  /// The interfaces that could be rails.
  std::vector<std::string> interfaces() const;
};

void check_gpus(const SystemInfo& system, Checks& checks);
void check_gpudirect(const SystemInfo& system, Checks& checks);
void check_tcpx_daemon(const SystemInfo& system, Checks& checks);

void check_nvlinks(const SystemInfo& system, Checks& checks);
void check_fabric_manager(const SystemInfo& system, Checks& checks);
void check_gpu_memory(const SystemInfo& system, Checks& checks);
void check_throttling(const SystemInfo& system, Checks& checks);

void check_pcie(const SystemInfo& system, Checks& checks);
void check_acs(const SystemInfo& system, Checks& checks);

void check_port_speeds(const SystemInfo& system, Checks& checks);
void check_link_modes(const SystemInfo& system, Checks& checks);
void check_firmware(const SystemInfo& system, Checks& checks);

void check_cables(const SystemInfo& system, Checks& checks);
void check_congestion(const SystemInfo& system, Checks& checks);

void check_ports(const SystemInfo& system, Checks& checks);
void check_mtu(const SystemInfo& system, Checks& checks);
void check_socket_buffers(const SystemInfo& system, Checks& checks);
void check_reverse_path(const SystemInfo& system, Checks& checks);

void check_locked_memory(const SystemInfo& system, Checks& checks);
void check_cpu_binding(const SystemInfo& system, Checks& checks);
void check_interrupts(const SystemInfo& system, Checks& checks);

void check_nccl_plugin(const SystemInfo& system, Checks& checks);
void check_settings(const SystemInfo& system, Checks& checks);

/// All of the above, and check_rdma().
Checks examine(const SystemInfo& system);

/// What should be the same on every node of a cluster, such as "the MTU of eth1" and "9000".
std::map<std::string, std::string> comparable_facts(const SystemInfo& system);

}  // namespace railyard::diagnose
