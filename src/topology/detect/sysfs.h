// Reading sysfs, live or from a copy. Nothing here fails: what cannot be read is unknown.
#pragma once

#include <string>
#include <vector>

#include "railyard/machine.h"

namespace railyard::topology {

/// What to read, and how thoroughly.
struct Probe {
  std::string root;  ///< Goes before /sys, /proc and /dev. Empty for the live machine.
  /// Reads only the start of the GID tables of RoCE ports, which is enough to place their interfaces, and no
  /// VPD, which a device is slow to give.
  bool quick = false;
  /// The SR-IOV functions given to this pod. Empty if nothing says which.
  std::vector<std::string> allotted_functions;

  bool live() const { return root.empty(); }
};

/// The names in a folder, in id order. None if it cannot be read.
std::vector<std::string> list_folder(const std::string& path);
/// The trimmed contents, or an empty text.
std::string attribute(const std::string& path);
/// The last part of what a link points to, or an empty text.
std::string link_name(const std::string& path);
/// Whether this process may open the device node. It does not open it, which can wake the hardware.
bool may_open(const std::string& path);

struct PciFunction {
  Location location;
  std::string folder;  ///< Empty, like the address, for a device that is not on PCI.
};

/// The PCI function that `device_link` leads to, or that the device there hangs from, as virtio's do.
PciFunction locate_device(const std::string& device_link);

/// The GIDs in use on the port with this folder. `quick` is as in Probe.
std::vector<Gid> read_gids(const std::string& port_folder, bool quick = false);

/// The parts of a Machine. Each adds to its warnings what it fails to read.
void scan_nodes(const Probe& probe, Machine& machine);
void scan_gpus(const Probe& probe, Machine& machine);
void scan_rdma_devices(const Probe& probe, Machine& machine);
/// After scan_rdma_devices(), whose GID tables place the interfaces that sysfs does not.
void scan_interfaces(const Probe& probe, Machine& machine);
/// list_folder(), with a warning if the folder is there and cannot be read.
std::vector<std::string> list_devices(const std::string& path, Machine& machine);

/// All of them, in order.
Machine scan_machine(const Probe& probe);
/// For the live machine, with its allotted functions taken from the environment, or for a sysroot.
Probe probe_for(const std::string& sysroot);

}  // namespace railyard::topology
