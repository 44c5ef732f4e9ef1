// The slots that chunks pass through when a transport cannot take them in place: pinned ones for GPU memory, and plain
// ones for host blocks too small to send one by one.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/locking.h"
#include "memory/device.h"
#include "memory/grant.h"

namespace railyard::engine {

/// How many slots one peer holds in one direction.
using SlotCount = std::atomic<std::size_t>;

/// Any thread may call it.
class SlotPool {
 public:
  struct Return {
    SlotPool* pool;
    SlotCount* held;
    bool zero_copy;
    void operator()(std::byte* slot) const;
  };
  using Slot = std::unique_ptr<std::byte, Return>;

  /// A NIC may let a peer write into the slots of a receiving pool.
  SlotPool(const memory::Allocation& memory, int device, std::size_t slots, std::size_t slot_bytes, bool sending);

  /// Empty if there is none for this holder. The fuller the pool, the fewer one peer gets, so that a stalled one cannot
  /// take them all.
  ///
  /// A packet that TCP has sent twice may still wait in a queue after its chunk has landed, and then shows what its
  /// pages hold by that time. So bytes that are `secret` get a slot whose pages no socket has ever had.
  Slot take(SlotCount& held, bool secret = false);
  /// Counts the slot, for good, among those whose pages sockets may have. False if too many are.
  static bool mark_zero_copy(Slot& slot);
  /// Takes a zero-copy slot out of use for good.
  static void retire(Slot slot);
  const std::shared_ptr<memory::Grant>& grant() const { return grant_; }

 private:
  std::shared_ptr<memory::Grant> grant_;
  const std::size_t slots_;
  std::atomic<std::size_t> retired_ = 0;
  BriefMutex mutex_;
  std::size_t zero_copy_room_;
  // In each, the latest is the warmest.
  std::vector<std::byte*> free_;
  std::vector<std::byte*> free_zero_copy_;
};

/// Any thread may call it. Sending and receiving have separate pools, or traffic both ways could deadlock.
class Staging {
 public:
  /// `nodes` are the NUMA nodes of the NICs, and `queues` the copy queues that each GPU will need.
  Staging(std::size_t chunk_bytes, std::vector<int> nodes, std::size_t queues);

  /// A GPU's first use, which allocates all that it will ever need. Later calls are quick.
  Result<memory::Device*> prepare(int device);
  /// The device is kHost, or has been prepared.
  Result<SlotPool*> pool(int device, int node, bool sending);
  /// Part of a GPU's first use where a NIC reaches its memory, as transport::Options::gpu_slots.
  std::vector<std::shared_ptr<memory::Grant>> add_gpu_slots(int device);
  /// Once that has given pools.
  SlotPool* gpu_pool(int device, bool sending);
  Result<std::unique_ptr<memory::CopyQueue>> take_queue(int device);

  std::size_t slot_bytes() const { return slot_bytes_; }
  std::size_t pinned_bytes() const { return pinned_bytes_; }
  /// Frees everything, once no worker runs.
  void close();

 private:
  struct Place {
    memory::Device* device = nullptr;
    std::size_t bytes = 0;
    std::vector<std::unique_ptr<SlotPool>> pools;      // two for each of nodes_
    std::vector<std::unique_ptr<SlotPool>> gpu_pools;  // two, or none
    std::vector<std::unique_ptr<memory::CopyQueue>> queues;
  };

  Result<Place> make_place(memory::Device* device) const;
  Place* find(int device);

  std::size_t slot_bytes_;
  std::vector<int> nodes_;
  std::size_t queues_;
  std::atomic<std::size_t> pinned_bytes_ = 0;
  std::mutex preparing_;  // is held for long, unlike the other
  std::mutex mutex_;
  std::map<int, Place> places_;
  bool closed_ = false;
};

}  // namespace railyard::engine
