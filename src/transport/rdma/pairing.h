// Which of this side's ports talks to which of the peer's, and which of those pairs suits a transfer. Both sides work
// the pairs out alike, from their two offers.
//
// Each port has a *straight* pair: the peer's port on the same subnet, or else at the same place in its machine. For
// each two GPUs in use there are also *crossing* pairs, from the ports near one to the ports near the other. Where
// the network keeps its rails apart those never open, and the straight pair of the source's port is used, with the
// bytes staged on the far side.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "schedule/scheduler.h"
#include "transport/rdma/gpu_place.h"
#include "wire/codec.h"

namespace railyard::transport::rdma {

struct OfferedPort {
  std::string name;
  std::string subnet;
  std::string link_layer = {};
  bool active = true;  ///< When the engine started.
  bool takes_gpu_memory = false;
  RY_FIELDS(name, subnet, link_layer, active, takes_gpu_memory)
};

/// The fields are GpuPlace's, but `direct` has only the ports that have proved to reach it.
struct OfferedGpu {
  int ordinal = 0;
  PortSet near = 0;
  PortSet direct = 0;
  bool has_headroom = true;
  RY_FIELDS(ordinal, near, direct, has_headroom)
};

struct Offer {
  std::string library;  ///< In words, with libfabric's provider. Both sides must have the same.
  std::vector<OfferedPort> ports;
  /// Those that the engine has used so far. Asking CUDA about the others would start its driver.
  std::vector<OfferedGpu> gpus = {};
  RY_FIELDS(library, ports, gpus)

  /// Null for the host too.
  const OfferedGpu* find_gpu(int ordinal) const;
};

struct PortPair {
  /// A `spare` pair is a second guess at a port's counterpart.
  enum class Kind : std::uint8_t { straight, crossing, spare };

  std::size_t first = 0;
  std::size_t second = 0;
  Kind kind = Kind::straight;
  /// It may well not work, so it is tried briefly and its failure is no news.
  bool unproved = false;

  bool operator==(const PortPair&) const = default;
};

/// Engines in one network namespace use the loopback interface if both offer it. At most 96 pairs are made.
std::vector<PortPair> pair_offers(const Offer& first, const Offer& second, bool same_network);

/// How well a pair suits a path. `pair.first` is this side's port, and `local_rank` is 0 if it is among the nearest to
/// this side's memory.
schedule::Reach weigh_pair(const Offer& own, const Offer& peer, const PortPair& pair, const schedule::Path& path,
                           int local_rank);

}  // namespace railyard::transport::rdma
