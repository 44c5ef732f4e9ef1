#include "datapath/staging.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "memory/driver_gate.h"
#include "memory/host_pages.h"
#include "wire/messages.h"

namespace railyard::engine {
namespace {

// For each GPU. Sending takes more, since a slot that is sent without a copy is held until its chunk has landed.
constexpr std::size_t kSendingBytes = 112 * kMiB;
constexpr std::size_t kReceivingBytes = 80 * kMiB;
// For each direction, in a GPU's own memory. It is what 400 Gb/s move in 0.7 ms.
constexpr std::size_t kOnGpuBytes = 32 * kMiB;
constexpr std::size_t kPageBytes = 4 * kKiB;
constexpr std::chrono::milliseconds kRenewalPollEvery(10);
constexpr std::chrono::seconds kRetryRenewalAfter(5);
// For each pool of pinned memory, whose old memory stays until the engine closes.
constexpr std::size_t kMostPinnedRenewals = 4;

Result<memory::Allocation> allocate_slots(memory::Device* device, std::size_t bytes, int node) {
  if (device != nullptr) return device->allocate_pinned(bytes, node);
  auto pages = memory::map_host_pages(bytes, node);
  if (pages) madvise(pages->get(), bytes, MADV_HUGEPAGE);
  return pages;
}

}  // namespace

// One allocation, cut into slots.
struct SlotPool::Arena {
  std::shared_ptr<memory::Grant> grant;
  std::size_t zero_copy_room = 0;
  std::size_t retired = 0;
  // In each, the latest is the warmest.
  std::vector<std::byte*> free;
  std::vector<std::byte*> free_zero_copy;
};

SlotPool::SlotPool(const memory::Allocation& memory, int device, std::size_t slots, std::size_t slot_bytes,
                   bool sending, std::function<void(SlotPool&)> on_depleted)
    : device_(device),
      slots_(slots),
      slot_bytes_(slot_bytes),
      sending_(sending),
      on_depleted_(std::move(on_depleted)),
      arena_(make_arena(memory)) {}

std::shared_ptr<SlotPool::Arena> SlotPool::make_arena(const memory::Allocation& memory) const {
  auto arena = std::make_shared<Arena>();
  arena->grant = std::make_shared<memory::Grant>(
      *memory::Layout::make({{.data = memory.get(), .bytes = bytes(), .device = device_, .owner = memory}}),
      sending_ ? Access::none : Access::write);
  arena->zero_copy_room = slots_ * 2 / 3;
  for (std::size_t i = slots_; i > 0; i--) arena->free.push_back(memory.get() + (i - 1) * slot_bytes_);
  return arena;
}

SlotPool::Slot SlotPool::take(SlotCount& held, bool secret) {
  const std::lock_guard lock(mutex_);
  const std::size_t zero_copy = secret ? 0 : arena_->free_zero_copy.size();
  if (held >= 4 * (arena_->free.size() + zero_copy)) return {};
  std::vector<std::byte*>& from = zero_copy > 0 ? arena_->free_zero_copy : arena_->free;
  Slot slot(from.back(), {this, arena_, &held, zero_copy > 0});
  from.pop_back();
  held++;
  return slot;
}

const std::shared_ptr<memory::Grant>& SlotPool::grant_of(const Slot& slot) { return slot.get_deleter().arena->grant; }

bool SlotPool::mark_zero_copy(Slot& slot) {
  Return& origin = slot.get_deleter();
  if (origin.zero_copy) return true;
  const std::lock_guard lock(origin.pool->mutex_);
  origin.zero_copy = origin.arena->zero_copy_room > 0;
  origin.arena->zero_copy_room -= origin.zero_copy ? 1 : 0;
  return origin.zero_copy;
}

void SlotPool::retire(Slot slot) {
  const Return& origin = slot.get_deleter();
  SlotPool& pool = *origin.pool;
  [[maybe_unused]] const std::byte* const left_in_the_arena = slot.release();
  (*origin.held)--;
  std::unique_lock lock(pool.mutex_);
  origin.arena->retired++;
  lock.unlock();
  if (pool.on_depleted_ && pool.is_depleted()) pool.on_depleted_(pool);
}

void SlotPool::Return::operator()(std::byte* slot) const {
  const std::lock_guard lock(pool->mutex_);
  (zero_copy ? arena->free_zero_copy : arena->free).push_back(slot);
  (*held)--;
}

bool SlotPool::is_depleted() {
  const std::lock_guard lock(mutex_);
  return arena_->retired * 2 >= slots_;
}

SlotPool::OldMemory SlotPool::replace_memory(const memory::Allocation& memory) {
  std::shared_ptr<Arena> other = make_arena(memory);
  const std::lock_guard lock(mutex_);
  arena_.swap(other);
  return {other->grant, other};
}

std::shared_ptr<memory::Grant> SlotPool::grant() {
  const std::lock_guard lock(mutex_);
  return arena_->grant;
}

Staging::Staging(std::size_t chunk_bytes, std::vector<int> nodes, std::size_t queues)
    : slot_bytes_((std::max(chunk_bytes, wire::kMaxEagerBytes) + kPageBytes - 1) / kPageBytes * kPageBytes),
      nodes_(std::move(nodes)),
      queues_(queues) {
  if (nodes_.empty() || nodes_.size() * 4 * slot_bytes_ > kReceivingBytes) nodes_ = {-1};
}

Result<Staging::Place> Staging::make_place(memory::Device* device) {
  Place place{device};
  for (std::size_t i = 0; i < 2 * nodes_.size(); i++) {
    const int node = nodes_[i / 2];
    const std::size_t slots = (i % 2 == 1 ? kSendingBytes : kReceivingBytes) / nodes_.size() / slot_bytes_;
    const std::size_t bytes = slots * slot_bytes_;
    place.bytes += bytes;
    RY_ASSIGN(const auto memory, allocate_slots(device, bytes, node));
    const auto renew_later = [this, device, node](SlotPool& pool) {
      if (renewals_.start()) renewals_.add([this, &pool, device, node] { renew(pool, device, node); });
    };
    place.pools.push_back(std::make_unique<SlotPool>(memory, kHost, slots, slot_bytes_, i % 2 == 1, renew_later));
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

void Staging::renew(SlotPool& pool, memory::Device* device, int node) {
  if (!pool.is_depleted()) return;
  if (kept_pinned_.count(&pool) == kMostPinnedRenewals) {
    if (std::exchange(warned_of_depletion_, true)) return;
    return log(LogLevel::warning, "lost peers hold half of the staging slots, so GPU memory is sent more slowly");
  }
  const memory::Allocation fresh = allocate_between_holds(device, pool.bytes(), node);
  if (!fresh) return;
  SlotPool::OldMemory old = pool.replace_memory(fresh);
  if (device != nullptr) {
    kept_pinned_.emplace(&pool, old.grant);
    pinned_bytes_ += pool.bytes();
    return;
  }
  while (old.arena.use_count() > 1) {
    if (!pause(kRenewalPollEvery)) return;
  }
  old.arena.reset();  // Dropping the last reference orders every use of a slot before the freeing.
  old.grant->revoke();
  revoked_(*old.grant);
  old.grant->wait_until_quiet();
  old.grant->layout().release_owners();
}

memory::Allocation Staging::allocate_between_holds(memory::Device* device, std::size_t bytes, int node) {
  bool warned = false;
  for (Duration wait{}; pause(wait);) {
    wait = kRenewalPollEvery;
    const memory::DriverGate::Pass pass = device != nullptr ? memory::DriverGate::instance().try_pass() : nullptr;
    if (device != nullptr && !pass) continue;
    auto memory = allocate_slots(device, bytes, node);
    if (memory) return *std::move(memory);
    wait = kRetryRenewalAfter;
    if (std::exchange(warned, true)) continue;
    log(LogLevel::warning, "sending may be slower until the staging slots that lost peers hold can be replaced: {}",
        memory.error().message);
  }
  return {};
}

bool Staging::pause(Duration length) {
  std::unique_lock lock(mutex_);
  return !stopping_.wait_for(lock, length, [this] { return renewing_stopped_; });
}

void Staging::stop_renewing() {
  std::unique_lock lock(mutex_);
  renewing_stopped_ = true;
  lock.unlock();
  stopping_.notify_all();
  renewals_.stop();
}

void Staging::close() {
  stop_renewing();
  const std::scoped_lock lock(preparing_, mutex_);
  closed_ = true;
  places_.clear();
  kept_pinned_.clear();
  pinned_bytes_ = 0;
}

}  // namespace railyard::engine
