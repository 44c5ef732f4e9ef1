// Signals without completion data: each is a write of one word to the next slot at the peer, which watches that slot.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "transport/rdma/own_buffer.h"

namespace railyard::transport::fabric {

/// A word holds a signal below its serial number. The window keeps either side from lapping the other.
class SignalBoard {
 public:
  static constexpr std::uint32_t kSlots = 4 * rdma::kWindowChunks;
  static constexpr std::size_t kWordBytes = sizeof(std::uint64_t);
  /// The slots that the peer writes, then those that this side writes from.
  static constexpr std::size_t kBytes = 2 * kWordBytes * kSlots;

  explicit SignalBoard(rdma::OwnBuffer words) : words_(std::move(words)) {}

  const rdma::OwnBuffer& words() const { return words_; }

  /// Makes the next word, and gives its place here. Asking again replaces it, until advance().
  std::byte* stage(std::uint32_t signal) {
    std::uint64_t& staged = word(kSlots + sent_ % kSlots);
    staged = std::uint64_t{sent_ + 1} << 32 | signal;
    return reinterpret_cast<std::byte*>(&staged);
  }
  /// Where on the peer's board it goes.
  std::uint64_t staged_offset() const { return kWordBytes * (sent_ % kSlots); }
  void advance() { sent_++; }

  std::optional<std::uint32_t> take() {
    const std::uint64_t seen = std::atomic_ref<std::uint64_t>(word(taken_ % kSlots)).load(std::memory_order_acquire);
    if (static_cast<std::uint32_t>(seen >> 32) != taken_ + 1) return {};
    taken_++;
    return static_cast<std::uint32_t>(seen);
  }

 private:
  std::uint64_t& word(std::uint32_t index) const { return reinterpret_cast<std::uint64_t*>(words_.data())[index]; }

  rdma::OwnBuffer words_;
  std::uint32_t sent_ = 0;
  std::uint32_t taken_ = 0;
};

}  // namespace railyard::transport::fabric
