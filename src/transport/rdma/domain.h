// One port of an RDMA device, as a library opens it. libibverbs and libfabric each implement this and Endpoint, and
// share everything above the two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "railyard/buffer.h"
#include "railyard/result.h"

namespace railyard::transport::rdma {

class Endpoint;

/// What a NIC may do with registered memory. This side's writes may always take their bytes from it.
struct Rights {
  bool local_write = false;  ///< This side's reads may land there.
  bool remote_write = false;
  bool remote_read = false;
  /// The NIC's accesses may pass each other on the PCIe bus. That is safe for payloads, because nobody looks at one
  /// before its completion, and some hosts give half the rate without it.
  bool relaxed_ordering = false;
};

struct MemoryRange {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  int device = kHost;
  /// For GPU memory, a dma-buf that starts at the page of `data`, or -1 to register it by its address.
  int dmabuf = -1;
};

/// A range that the NIC may touch until this is destroyed.
struct Registration {
  std::shared_ptr<void> object;
  void* descriptor = nullptr;  ///< For this side's operations.
  std::uint64_t key = 0;       ///< For the peer's.
  std::uint64_t address = 0;   ///< What the peer calls its first byte.
};

struct DomainTraits {
  std::string name;    ///< As the topology knows the port, or the interface.
  std::string subnet;  ///< As "10.0.1.5/24". Empty where the fabric has other addresses, or the port is down.
  /// Whether it drives an RDMA device, which takes locked memory.
  bool hardware = true;
  /// Whether a peer that still has a closed endpoint's address is shut out for good. EFA knows no connections, and
  /// gives that address to a later endpoint.
  bool closing_shuts_out = true;
  bool can_read = true;
  bool takes_gpu_memory = false;
  bool takes_dmabufs = false;
  /// Whether even this side's end of an operation on host memory must be registered.
  bool registers_local_memory = true;
  /// Blocks of host memory that are smaller than this are cheaper to copy on both sides than to move one by one.
  std::size_t least_block_bytes = 0;
  /// The queue pairs that the device has for all its users, and how many an endpoint takes where they are plentiful.
  std::size_t device_queue_pairs = 0;
  std::size_t endpoint_queue_pairs = 1;
};

/// Any thread may call it. It outlives its registrations and endpoints.
class Domain {
 public:
  explicit Domain(DomainTraits traits) : traits_(std::move(traits)) {}
  virtual ~Domain() = default;

  const DomainTraits& traits() const { return traits_; }
  const std::string& name() const { return traits_.name; }

  /// It takes time in proportion to the size.
  virtual Result<Registration> register_memory(const MemoryRange& range, Rights rights) const = 0;
  /// It may take milliseconds.
  virtual Result<std::unique_ptr<Endpoint>> open_endpoint(std::size_t queue_pairs) const = 0;
  /// Fails if the library would accept GPU memory, but then copy it by itself.
  virtual Status check_gpu_direct() const { return {}; }

 private:
  DomainTraits traits_;
};

}  // namespace railyard::transport::rdma
