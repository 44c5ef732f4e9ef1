// Destination buffers that rest between uses, so that a write that comes late shows.
#pragma once

#include <cstdint>
#include <vector>

#include "railyard/engine.h"
#include "tools/bench/payload.h"

namespace railyard::bench {

/// One thread owns it. A resting buffer holds what Payload::fill_destination gives for a contiguous transfer.
class Ring {
 public:
  static constexpr std::size_t kBuffers = 8;

  struct Slot {
    Buffer buffer;
    Region region;
    std::uint64_t used_bytes = 0;
  };

  /// For transfers of up to the size of `largest`, and of its data, from a source filled with `seed`.
  static Result<Ring> make(const Engine& engine, const Params& largest, int device, std::uint64_t seed);

  /// Moves on to the buffer that has rested longest, for a transfer that covers `bytes` of it. Fails if it has changed.
  Status advance(std::uint64_t bytes);
  const Region& region() const { return slots_[current_].region; }
  /// The part of the current buffer that is in use.
  Buffer in_use() const;
  /// Puts the resting bytes back into that part.
  Status rest() const { return resting_.fill_destination(in_use()); }

  /// Fails if any buffer has changed while it rested.
  Status check_all();

 private:
  explicit Ring(Payload resting) : resting_(std::move(resting)) {}

  Payload resting_;
  std::vector<Slot> slots_;
  std::size_t current_ = 0;
};

}  // namespace railyard::bench
