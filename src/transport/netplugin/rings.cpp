#include "transport/netplugin/rings.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "memory/host_pages.h"

namespace railyard::transport::netplugin {
namespace {

// A multiple of every page size in use.
constexpr std::size_t kRingAlignment = 64 * kKiB;

Result<memory::Allocation> allocate_ring_buffer(const RingPlace& place, std::size_t bytes) {
  if (place.device != kHost) {
    RY_ASSIGN(memory::Device* const device, memory::devices().open(place.device));
    return place.on_gpu ? device->allocate(bytes) : device->allocate_pinned(bytes, place.numa);
  }
  return memory::map_host_pages(bytes, place.numa);
}

}  // namespace

RingPool::RingPool(std::size_t slot_count, std::size_t slot_bytes)
    : slot_count_(slot_count), slot_bytes_(slot_bytes + -slot_bytes % kRingAlignment) {
  RY_ASSERT(slot_count_ * slot_bytes_ <= kMaxBufferBytes);
}

Result<std::shared_ptr<const Ring>> RingPool::take(const RingPlace& place) {
  const std::lock_guard lock(mutex_);
  return take_locked(place);
}

Result<std::shared_ptr<const Ring>> RingPool::take_common(const RingPlace& place) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const Ring> ring = common_[place].lock();
  if (!ring) {
    RY_ASSIGN(ring, take_locked(place));
    common_[place] = ring;
  }
  return ring;
}

void RingPool::retire(std::shared_ptr<const Ring> ring) {
  const std::lock_guard lock(mutex_);
  retired_.push_back(std::move(ring));
}

Result<std::shared_ptr<const Ring>> RingPool::take_locked(const RingPlace& place) {
  std::vector<Ring>& free = free_[place];
  if (free.empty()) RY_TRY(grow(place));
  auto taken = std::make_unique<Ring>(std::move(free.back()));
  free.pop_back();
  return std::shared_ptr<const Ring>(taken.release(), [pool = weak_from_this(), place](Ring* ring) {
    const std::unique_ptr<Ring> returned(ring);
    if (const auto self = pool.lock()) {
      const std::lock_guard lock(self->mutex_);
      self->free_[place].push_back(std::move(*returned));
    }
  });
}

Status RingPool::grow(const RingPlace& place) {
  const std::size_t ring_bytes = slot_count_ * slot_bytes_;
  const std::size_t rings = std::min(kRingsPerBuffer, kMaxBufferBytes / ring_bytes);
  RY_ASSIGN(const memory::Allocation owner, allocate_ring_buffer(place, rings * ring_bytes + kRingAlignment));
  std::byte* const buffer = owner.get() + -reinterpret_cast<std::uintptr_t>(owner.get()) % kRingAlignment;
  for (std::size_t i = 0; i < rings; i++) {
    free_[place].push_back({buffer, rings * ring_bytes, buffer + i * ring_bytes, slot_bytes_, owner});
  }
  return {};
}

}  // namespace railyard::transport::netplugin
