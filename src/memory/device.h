// The seam between the engine and a GPU. CUDA stands behind it, and a host-backed double in the tests.
//
// No call here changes the calling thread's current device, touches another GPU, synchronises the device or the default
// stream, or disturbs a graph capture on another thread, except where its comment says so.
//
// While a stream is held, the driver may be blocked until that stream is released (see driver_gate.h). Queues, marks,
// Device::make_queue() and freeing then work without it, Sharing gives up in bounded time, and the codec declines its
// jobs. The other calls may block, and are for the program's own threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/fd.h"
#include "railyard/buffer.h"
#include "railyard/result.h"

namespace railyard::memory {

/// `count` blocks of `bytes` each, at any alignment. Either end is memory of the GPU or pinned by it.
struct Move {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::uint64_t bytes = 0;
  std::uint64_t count = 1;
  std::uint64_t to_stride = 0;
  std::uint64_t from_stride = 0;
};

/// What moves a queue's bytes.
enum class CopyPath {
  automatic,     ///< The copy engines for one or two blocks, else a kernel; the other while that one is starved.
  sparing_sms,   ///< As automatic, but the copy engines also for a few dozen large blocks.
  kernel,        ///< Always a kernel.
  copy_engines,  ///< The copy engines for every batch of few, large blocks, unless a stream is held.
};

struct QueueOptions {
  CopyPath path = CopyPath::automatic;
  /// A large batch may take every SM, not 16 at most. It pays only from GPU to GPU.
  bool wide = false;
};

/// A persistent high-priority stream, owned by one thread at a time. Destroying it waits for its copies.
class CopyQueue {
 public:
  /// The most moves in one batch, and the most unfinished batches.
  static constexpr std::size_t kMaxMoves = 4096;
  static constexpr std::size_t kMaxBatches = 16;

  virtual ~CopyQueue() = default;

  /// Starts one batch, with a number of driver calls that does not grow with its moves, and does not wait. Returns its
  /// number, counting from 1. Batches finish in order. Code::limit and Code::queue_full refuse only this batch.
  virtual Result<std::uint64_t> submit(std::span<const Move> moves) = 0;
  /// How many batches have finished: their bytes are visible to the host and to GPU work launched from now on. Cheap
  /// enough to spin on. After an error the queue touches no memory any more.
  virtual Result<std::uint64_t> finished() = 0;

  /// Applies to later batches.
  virtual void configure(const QueueOptions& options) = 0;
  /// How many batches have gone to the copy engines.
  virtual std::uint64_t copy_engine_batches() const = 0;
};

/// A place in a caller's stream.
class StreamMark {
 public:
  virtual ~StreamMark() = default;
  /// Whether the work queued before the mark has finished. Any one thread may ask.
  virtual Result<bool> reached() = 0;
};

/// Holds back a caller's stream until it is destroyed, which any thread may do and which does not block.
class StreamHold {
 public:
  virtual ~StreamHold() = default;
};

using HoldKeeper = std::function<void(std::unique_ptr<StreamHold>)>;

/// Keeps a GPU current on the thread that made it. Destroying it, on that thread, brings back the one before.
class CurrentDevice {
 public:
  virtual ~CurrentDevice() = default;
};

/// Memory that is freed with its last owner. Freeing may synchronise the device, but never waits for a held stream.
using Allocation = std::shared_ptr<std::byte>;

class ChecksumQueue;
class DeviceCodec;
class Sharing;

/// One GPU. Any thread may call it.
class Device {
 public:
  virtual ~Device() = default;

  /// Lower case, as "0000:1b:00.0".
  virtual const std::string& pci_address() const = 0;
  virtual const std::string& name() const = 0;

  /// Fails unless the whole range is memory of this GPU.
  virtual Status check_range(const void* data, std::size_t bytes) = 0;

  /// A dma-buf of whole pages within one allocation, for a NIC's driver. Not every GPU and driver can make one.
  /// `by_pcie` says that the NIC shares a PCI switch with the GPU, and so should not go through a Grace CPU's link.
  virtual Result<Fd> export_dmabuf(const void* data, std::size_t bytes, bool by_pcie) = 0;
  /// Whether a kernel that is running already may miss a NIC's writes, although the NIC has reported them.
  virtual bool needs_rdma_flush() const = 0;

  /// Host memory that this GPU's queues can reach, page-aligned, on NUMA node `numa` (-1: any).
  virtual Result<Allocation> allocate_pinned(std::size_t bytes, int numa) = 0;
  virtual Result<std::unique_ptr<CopyQueue>> make_queue() = 0;

  /// Null if the stream has nothing unfinished. Fails on a stream that is being captured.
  virtual Result<std::unique_ptr<StreamMark>> mark(Stream stream) = 0;
  /// Gives the hold to `keep` before the stream begins to wait, since from then on this call may block until the hold
  /// is destroyed. The queues keep running while the stream waits. Code::unavailable if they could not; nothing is held
  /// then.
  virtual Status hold(Stream stream, const HoldKeeper& keep) = 0;

  virtual Sharing& sharing() = 0;
  virtual Result<std::unique_ptr<ChecksumQueue>> make_checksum_queue() = 0;
  virtual DeviceCodec& codec() = 0;

  /// For calls into a library that works on the thread's current device.
  virtual Result<std::unique_ptr<CurrentDevice>> make_current() = 0;

  /// Off the data path: memory of the GPU, and a copy between that and the host that waits until it has finished.
  virtual Result<Allocation> allocate(std::size_t bytes) = 0;
  virtual Status copy(void* to, const void* from, std::size_t bytes) = 0;
};

/// The GPUs of this process. Any thread may call it.
class Devices {
 public:
  virtual ~Devices() = default;

  /// At least 1, or Code::unavailable with the reason: built without CUDA, no driver, no GPU. Makes no context.
  virtual Result<int> count() = 0;
  /// A GPU's first use: makes its context and loads the kernels, and so may synchronise it. It waits until no stream of
  /// another GPU is held. The Device lives for ever.
  virtual Result<Device*> open(int ordinal) = 0;
  /// As Device::pci_address(), but makes no context.
  virtual Result<std::string> pci_address(int ordinal) = 0;
  /// The ordinal of the calling thread's current GPU, if it has one. Makes no context.
  virtual std::optional<int> current() = 0;
};

/// Whether a queue with `unfinished` batches can take `moves`.
Status check_batch(std::span<const Move> moves, std::uint64_t unfinished);

/// CUDA's devices, unless replaced.
Devices& devices();
/// Puts a test double in their place; null undoes it. Call it while no engine exists.
void replace_devices(Devices* replacement);

}  // namespace railyard::memory
