#include "tools/soak/ring.h"

#include "base/error.h"
#include "tools/bench/storage.h"

namespace railyard::bench {

Result<Ring> Ring::make(const Engine& engine, const Params& largest, int device, std::uint64_t seed) {
  Ring ring(Payload(largest, seed));
  for (std::size_t i = 0; i < kBuffers; ++i) {
    RY_ASSIGN(const Buffer buffer, allocate(Payload::destination_bytes(largest), device));
    RY_TRY(ring.resting_.fill_destination(buffer));
    RY_ASSIGN(Region region, engine.register_memory(buffer, Access::write));
    ring.slots_.push_back({buffer, std::move(region)});
  }
  return ring;
}

Buffer Ring::in_use() const { return slice(slots_[current_].buffer, 0, slots_[current_].used_bytes); }

Status Ring::advance(std::uint64_t bytes) {
  current_ = (current_ + 1) % slots_.size();
  Slot& slot = slots_[current_];
  slot.used_bytes = std::max(slot.used_bytes, bytes);
  RY_ASSIGN(const std::string wrong, resting_.check(in_use(), 0));
  if (!wrong.empty()) return fail(Code::protocol, "a write landed after its transfer had ended: {}", wrong);
  slot.used_bytes = bytes;
  return {};
}

Status Ring::check_all() {
  for (const Slot& slot : slots_) RY_TRY(advance(slot.buffer.bytes));
  return {};
}

}  // namespace railyard::bench
