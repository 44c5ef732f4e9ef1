// The slots that chunks pass through when a transport cannot take them in place: pinned ones for GPU memory, and plain
// ones for host blocks too small to send one by one.
//
// A socket may hold a slot's pages for as long as a lost peer likes, so such a slot is retired and never filled again.
// Once half of a pool is retired, a background thread gives the pool new memory. Plain memory is freed when its last
// chunk has ended, and the kernel keeps the pages that sockets still hold. Pinned memory stays until the engine closes.
// Unpinning waits for the program's kernels and blocks every copy meanwhile, and a kernel may be waiting for a
// transfer.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/background_tasks.h"
#include "base/clock.h"
#include "base/locking.h"
#include "memory/device.h"
#include "memory/grant.h"

namespace railyard::engine {

/// How many slots one peer holds in one direction.
using SlotCount = std::atomic<std::size_t>;

/// Any thread may call it.
class SlotPool {
  struct Arena;

 public:
  struct Return {
    SlotPool* pool;
    std::shared_ptr<Arena> arena;
    SlotCount* held;
    bool zero_copy;
    void operator()(std::byte* slot) const;
  };
  /// Its arena stays in use until it is destroyed, even after reset(), since its chunk may still name the grant.
  using Slot = std::unique_ptr<std::byte, Return>;
  /// The memory that a pool had before replace_memory(). Each slot that still lies in it shares `arena`.
  struct OldMemory {
    std::shared_ptr<memory::Grant> grant;
    std::shared_ptr<void> arena;
  };

  /// A NIC may let a peer write into the slots of a receiving pool. retire() calls `on_depleted` if is_depleted().
  SlotPool(const memory::Allocation& memory, int device, std::size_t slots, std::size_t slot_bytes, bool sending,
           std::function<void(SlotPool&)> on_depleted = {});

  /// Empty if there is none for this holder. The fuller the pool, the fewer one peer gets, so that a stalled one cannot
  /// take them all.
  ///
  /// A packet that TCP has sent twice may still wait in a queue after its chunk has landed, and then shows what its
  /// pages hold by that time. So bytes that are `secret` get a slot whose pages no socket has ever had.
  Slot take(SlotCount& held, bool secret = false);
  static const std::shared_ptr<memory::Grant>& grant_of(const Slot& slot);
  /// Counts the slot, for good, among those whose pages sockets may have. False if too many are.
  static bool mark_zero_copy(Slot& slot);
  /// Takes a zero-copy slot out of use.
  static void retire(Slot slot);

  /// Whether so many slots are retired that the pool should get new memory.
  bool is_depleted();
  /// Every slot that is taken from now on lies in `memory`, which has bytes().
  OldMemory replace_memory(const memory::Allocation& memory);
  std::size_t bytes() const { return slots_ * slot_bytes_; }
  std::shared_ptr<memory::Grant> grant();

 private:
  std::shared_ptr<Arena> make_arena(const memory::Allocation& memory) const;

  const int device_;
  const std::size_t slots_;
  const std::size_t slot_bytes_;
  const bool sending_;
  const std::function<void(SlotPool&)> on_depleted_;
  BriefMutex mutex_;  // also for the older arenas
  std::shared_ptr<Arena> arena_;
};

/// Any thread may call it. Sending and receiving have separate pools, or traffic both ways could deadlock.
class Staging {
 public:
  /// `nodes` are the NUMA nodes of the NICs, and `queues` the copy queues that each GPU will need.
  Staging(std::size_t chunk_bytes, std::vector<int> nodes, std::size_t queues);
  ~Staging() { stop_renewing(); }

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

  /// Before any pool is used. `revoked` is told, on a background thread, of each pool's memory that is to be freed, as
  /// transport::Transport::revoked() is.
  void on_revoked(std::function<void(const memory::Grant&)> revoked) { revoked_ = std::move(revoked); }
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

  Result<Place> make_place(memory::Device* device);
  Place* find(int device);
  void renew(SlotPool& pool, memory::Device* device, int node);
  /// Empty if renewing has stopped.
  memory::Allocation allocate_between_holds(memory::Device* device, std::size_t bytes, int node);
  /// False if renewing has stopped.
  bool pause(Duration length);
  void stop_renewing();

  std::size_t slot_bytes_;
  std::vector<int> nodes_;
  std::size_t queues_;
  std::atomic<std::size_t> pinned_bytes_ = 0;
  std::mutex preparing_;  // is held for long, unlike the other
  std::mutex mutex_;
  std::map<int, Place> places_;
  bool closed_ = false;
  bool renewing_stopped_ = false;
  std::condition_variable stopping_;
  std::function<void(const memory::Grant&)> revoked_ = [](const memory::Grant&) {};
  // These two belong to the thread of renewals_.
  std::multimap<const SlotPool*, std::shared_ptr<memory::Grant>> kept_pinned_;
  bool warned_of_depletion_ = false;
  BackgroundTasks renewals_{"ry-staging"};
};

}  // namespace railyard::engine
