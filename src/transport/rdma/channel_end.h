// The two ends of a channel.
#pragma once

#include <algorithm>
#include <memory>

#include "base/units.h"
#include "transport/channel.h"
#include "transport/rdma/endpoint.h"
#include "transport/rdma/nic.h"
#include "transport/rdma/protocol.h"

namespace railyard::transport::rdma {

/// The size of the landing buffer for chunks of up to `chunk_bytes`.
inline std::size_t landing_bytes_for(std::size_t chunk_bytes) {
  const std::size_t parcel =
      parcel_padded(sizeof(std::uint32_t) + wire::kMaxChunkHeaderBytes) + parcel_padded(chunk_bytes);
  return std::max<std::size_t>(4 * kMiB, 2 * parcel + kScratchBytes);
}

/// GPU messages and chunks of up to this size travel in a parcel, and so need no registration and no Clearance.
inline constexpr std::uint64_t kSmallGpuBytes = 64 * kKiB;
/// A NIC takes about 200 ns for each operation, in which 400 Gb/s move 10 KB. Smaller blocks are gathered by a kernel.
inline constexpr std::uint64_t kLeastGpuBlockBytes = 16 * kKiB;

/// As Channel::route_gpu_memory(), for either end. `in_place` says whether the payload's shape allows that.
GpuRoute choose_gpu_route(Nic& nic, const Payload& payload, bool in_place);

/// A write of one byte that means nothing, to the scratch bytes of the peer's inbox.
inline Operation knock(const LocalStretch& from, const Window& inbox) {
  return {from.address, from.descriptor, inbox.address + inbox.bytes - kScratchBytes, inbox.key, 1};
}

struct SenderSetup {
  Nic& nic;
  bool peer_takes_gpu_memory;
  std::size_t chunk_bytes;
};

std::unique_ptr<Sender> make_sender(const SenderSetup& setup);
Result<std::unique_ptr<Receiver>> make_receiver(Nic& nic, const memory::KeyTable& keys);

inline Error malformed_note() { return {Code::protocol, "a note of an RDMA channel is malformed or out of turn"}; }

}  // namespace railyard::transport::rdma
