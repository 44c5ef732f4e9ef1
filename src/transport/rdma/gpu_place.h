// Where a GPU sits among a transport's ports.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/rdma/ports.h"

namespace railyard::transport::rdma {

/// A bit for each port of a transport, by its index.
using PortSet = std::uint64_t;
inline constexpr std::size_t kMostPorts = 64;

inline PortSet only_port(std::size_t index) { return PortSet{1} << index; }
inline bool has_port(PortSet ports, std::size_t index) { return (ports & only_port(index)) != 0; }

struct GpuPlace {
  /// The ports that its traffic takes: its share of the nearest, when every GPU is busy.
  PortSet near = 0;
  /// The ports that may reach its memory by themselves. Peer-to-peer writes across a host bridge run at half the rate
  /// or less, so any other port is staged. A GPU that has nothing nearer on its socket accepts a host bridge.
  PortSet direct = 0;
  /// Whether its PCIe link could carry much more than its near ports.
  bool has_headroom = true;
  /// By port: how far it is, if that is known, and for how many GPUs it is near.
  std::vector<std::optional<Distance>> distances;
  std::vector<std::size_t> users;
};

/// `gpu` is a PCI address, or its id in the machine. A null port is one that the machine does not list. Where the
/// places are unknown, every port is near.
GpuPlace place_gpu(const Machine& machine, std::string_view gpu, const std::vector<const SurveyedPort*>& ports);

/// A device has few queue pairs on EFA, and all the processes of a machine share them, NCCL included. An engine may
/// take the first share of each device's, and the second as well for each of its GPUs that the port is near to. That
/// leaves a quarter free when every GPU has a process.
double basic_queue_pair_share(const Machine& machine);
double near_queue_pair_share(const GpuPlace& place, std::size_t port);

}  // namespace railyard::transport::rdma
