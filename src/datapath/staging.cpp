#include "datapath/staging.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "topology/placement.h"
#include "wire/messages.h"

namespace railyard::engine {
namespace {

// For each GPU. Sending takes more, since a slot that is sent without a copy is held until its chunk has landed.
constexpr std::size_t kSendingBytes = 112 * kMiB;
constexpr std::size_t kReceivingBytes = 80 * kMiB;
// For each direction, in a GPU's own memory. It is what 400 Gb/s move in 0.7 ms.
constexpr std::size_t kOnGpuBytes = 32 * kMiB;
constexpr std::size_t kPageBytes = 4 * kKiB;

// Its pages cost nothing until they are used.
Result<memory::Allocation> map_host(std::size_t bytes, int node) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return fail_errno("cannot map staging memory");
  madvise(data, bytes, MADV_DONTFORK);
  madvise(data, bytes, MADV_HUGEPAGE);
  topology::Placement::bind_memory(data, bytes, node);
  return memory::Allocation(static_cast<std::byte*>(data), [bytes](std::byte* start) { munmap(start, bytes); });
}

}  // namespace

SlotPool::SlotPool(const memory::Allocation& memory, int device, std::size_t slots, std::size_t slot_bytes,
                   bool sending)
    : grant_(std::make_shared<memory::Grant>(
          *memory::Layout::make(
              {{.data = memory.get(), .bytes = slots * slot_bytes, .device = device, .owner = memory}}),
          sending ? Access::none : Access::write)),
      slots_(slots),
      zero_copy_room_(slots * 2 / 3) {
  for (std::size_t i = slots; i > 0; i--) free_.push_back(memory.get() + (i - 1) * slot_bytes);
}

SlotPool::Slot SlotPool::take(SlotCount& held, bool secret) {
  const std::lock_guard lock(mutex_);
  const std::size_t zero_copy = secret ? 0 : free_zero_copy_.size();
  if (held >= 4 * (free_.size() + zero_copy)) return {};
  std::vector<std::byte*>& from = zero_copy > 0 ? free_zero_copy_ : free_;
  Slot slot(from.back(), {this, &held, zero_copy > 0});
  from.pop_back();
  held++;
  return slot;
}

bool SlotPool::mark_zero_copy(Slot& slot) {
  Return& origin = slot.get_deleter();
  if (origin.zero_copy) return true;
  const std::lock_guard lock(origin.pool->mutex_);
  origin.zero_copy = origin.pool->zero_copy_room_ > 0;
  origin.pool->zero_copy_room_ -= origin.zero_copy ? 1 : 0;
  return origin.zero_copy;
}

void SlotPool::retire(Slot slot) {
  SlotPool& pool = *slot.get_deleter().pool;
  if (++pool.retired_ == pool.slots_ / 2) {
    log(LogLevel::warning, "lost peers may still read half of the staging slots, so GPU memory is sent more slowly");
  }
  (*slot.get_deleter().held)--;
  [[maybe_unused]] const std::byte* const left_in_the_pool = slot.release();
}

void SlotPool::Return::operator()(std::byte* slot) const {
  const std::lock_guard lock(pool->mutex_);
  (zero_copy ? pool->free_zero_copy_ : pool->free_).push_back(slot);
  (*held)--;
}

Staging::Staging(std::size_t chunk_bytes, std::vector<int> nodes, std::size_t queues)
    : slot_bytes_((std::max(chunk_bytes, wire::kMaxEagerBytes) + kPageBytes - 1) / kPageBytes * kPageBytes),
      nodes_(std::move(nodes)),
      queues_(queues) {
  if (nodes_.empty() || nodes_.size() * 4 * slot_bytes_ > kReceivingBytes) nodes_ = {-1};
}

Result<Staging::Place> Staging::make_place(memory::Device* device) const {
  Place place{device};
  for (std::size_t i = 0; i < 2 * nodes_.size(); i++) {
    const int node = nodes_[i / 2];
    const std::size_t slots = (i % 2 == 1 ? kSendingBytes : kReceivingBytes) / nodes_.size() / slot_bytes_;
    const std::size_t bytes = slots * slot_bytes_;
    place.bytes += bytes;
    RY_ASSIGN(const auto memory, device != nullptr ? device->allocate_pinned(bytes, node) : map_host(bytes, node));
    place.pools.push_back(std::make_unique<SlotPool>(memory, kHost, slots, slot_bytes_, i % 2 == 1));
  }
  while (device != nullptr && place.queues.size() < queues_) {
    RY_ASSIGN(auto queue, device->make_queue());
    place.queues.push_back(std::move(queue));
  }
  return place;
}

Staging::Place* Staging::find(int device) {
  const auto found = places_.find(device);
  return found == places_.end() ? nullptr : &found->second;
}

Result<memory::Device*> Staging::prepare(int device) {
  std::unique_lock lock(mutex_);
  if (const Place* place = find(device)) return place->device;
  lock.unlock();
  const std::lock_guard one_at_a_time(preparing_);
  lock.lock();
  if (closed_) return fail(Code::closed, "the engine is closed");
  if (const Place* place = find(device)) return place->device;
  lock.unlock();
  RY_ASSIGN(memory::Device* const opened, memory::devices().open(device));
  RY_ASSIGN(Place place, make_place(opened));
  pinned_bytes_ += place.bytes;
  lock.lock();
  places_.emplace(device, std::move(place));
  return opened;
}

Result<SlotPool*> Staging::pool(int device, int node, bool sending) {
  const std::lock_guard lock(mutex_);
  if (device == kHost && find(kHost) == nullptr) {
    RY_ASSIGN(Place place, make_place(nullptr));
    places_.emplace(kHost, std::move(place));
  }
  const std::size_t index = (std::ranges::find(nodes_, node) - nodes_.begin()) % nodes_.size();
  return places_.at(device).pools[2 * index + (sending ? 1 : 0)].get();
}

std::vector<std::shared_ptr<memory::Grant>> Staging::add_gpu_slots(int device) {
  const std::lock_guard one_at_a_time(preparing_);
  std::unique_lock lock(mutex_);
  Place* const place = find(device);
  if (place == nullptr) return {};
  if (place->gpu_pools.empty()) {
    lock.unlock();
    const std::size_t slots = kOnGpuBytes / slot_bytes_;
    std::vector<std::unique_ptr<SlotPool>> pools;
    for (const bool sending : {false, true}) {
      const auto memory = place->device->allocate(slots * slot_bytes_);
      if (!memory) return {};
      pools.push_back(std::make_unique<SlotPool>(*memory, device, slots, slot_bytes_, sending));
    }
    lock.lock();
    place->gpu_pools = std::move(pools);
  }
  return {place->gpu_pools[0]->grant(), place->gpu_pools[1]->grant()};
}

SlotPool* Staging::gpu_pool(int device, bool sending) {
  const std::lock_guard lock(mutex_);
  return places_.at(device).gpu_pools.at(sending ? 1 : 0).get();
}

Result<std::unique_ptr<memory::CopyQueue>> Staging::take_queue(int device) {
  std::unique_lock lock(mutex_);
  Place& place = places_.at(device);
  if (place.queues.empty()) {
    lock.unlock();
    return place.device->make_queue();
  }
  auto queue = std::move(place.queues.back());
  place.queues.pop_back();
  return queue;
}

void Staging::close() {
  const std::scoped_lock lock(preparing_, mutex_);
  closed_ = true;
  places_.clear();
  pinned_bytes_ = 0;
}

}  // namespace railyard::engine
