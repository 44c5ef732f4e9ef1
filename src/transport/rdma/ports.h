// Which of a machine's RDMA ports may be rails, and why the others may not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "railyard/machine.h"
#include "topology/name_filter.h"

namespace railyard::transport::rdma {

struct SurveyedPort {
  std::string name;    ///< "mlx5_0", or "mlx5_0:2" on a device with several ports.
  std::string nic_id;  ///< As in Machine::nics.
  RdmaPort port;
  /// Why it is no rail. A port that is merely down is not left out: it keeps its place among the others, and may heal.
  std::string left_out = {};
  bool by_design = true;  ///< Leaving it out is no fault.

  bool active() const { return port.state.empty() || port.state == "ACTIVE"; }
  bool is_efa() const;
};

struct PortSettings {
  topology::NameFilter rails;
  /// NCCL_IB_HCA. It narrows InfiniBand and RoCE ports, unless `rails` says anything.
  std::optional<std::string> nccl_hcas = {};
  /// An RDMA transport was asked for by name, so devices in software count too.
  bool forced = false;
};

/// Every port of the machine, in the order of their places on the PCI bus.
std::vector<SurveyedPort> choose_ports(const Machine& machine, const PortSettings& settings);

/// What the RDMA transports know of this machine.
struct Survey {
  std::string sysroot;
  Machine machine;
  std::vector<SurveyedPort> ports;

  /// It is quick on a machine without RDMA devices.
  static Survey take(const topology::NameFilter& rails, bool forced);
  const SurveyedPort* find(std::string_view name) const;
  /// Why no port of that kind is left to use. Code::unavailable says that this is no fault.
  Error why_none(bool efa) const;
};

/// Has Survey::take() read a made-up copy of /sys and /dev; an empty text undoes it. Call it while no engine exists.
void replace_sysroot(std::string sysroot);

}  // namespace railyard::transport::rdma
