// Runs device code for one warp on the host, so that a kernel's logic is tested on machines without a GPU. Each lane is
// a coroutine that runs until it has to wait for the others. Include it before the device code, which must be in the
// namespace below.
#pragma once

#include <ucontext.h>
#include <vector_types.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "base/error.h"

namespace railyard::memory::cuda::warp {

inline struct { unsigned x = 0; } threadIdx;

class SimulatedWarp {
 public:
  /// Code that lacks a barrier mostly works in only one of the two orders.
  enum class Order { ascending, descending };

  static void run(Order order, std::function<void()> body) {
    SimulatedWarp warp(std::move(body));
    current_ = &warp;
    while (warp.finished_ == 0) {
      for (unsigned turn = 0; turn < kSize; turn++) {
        threadIdx.x = order == Order::ascending ? turn : kSize - 1 - turn;
        swapcontext(&warp.scheduler_, &warp.lanes_[threadIdx.x]);
      }
      warp.barriers_++;
    }
    current_ = nullptr;
    RY_ASSERT(warp.finished_ == kSize);  // all lanes passed the same barriers
  }

  static void barrier() { swapcontext(&current_->lanes_[threadIdx.x], &current_->scheduler_); }

  static std::uint64_t exchange(std::uint64_t value, unsigned source) {
    auto& values = current_->values_[current_->barriers_ % 2];
    values[threadIdx.x] = value;
    barrier();
    return values.at(source);
  }

 private:
  static constexpr unsigned kSize = 32;
  static constexpr std::size_t kStackBytes = 32768;

  explicit SimulatedWarp(std::function<void()> body) : body_(std::move(body)) {
    for (unsigned i = 0; i < kSize; i++) {
      getcontext(&lanes_[i]);
      lanes_[i].uc_stack.ss_sp = &stacks_[i * kStackBytes];
      lanes_[i].uc_stack.ss_size = kStackBytes;
      lanes_[i].uc_link = &scheduler_;
      makecontext(&lanes_[i], run_lane, 0);
    }
  }

  static void run_lane() {
    current_->body_();
    current_->finished_++;
  }

  static inline SimulatedWarp* current_ = nullptr;
  std::function<void()> body_;
  std::vector<char> stacks_ = std::vector<char>(kSize * kStackBytes);
  ucontext_t scheduler_{};
  std::array<ucontext_t, kSize> lanes_{};
  std::array<std::array<std::uint64_t, kSize>, 2> values_{};
  unsigned barriers_ = 0;
  unsigned finished_ = 0;
};

inline void __syncwarp() { SimulatedWarp::barrier(); }

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, unsigned source) {
  return static_cast<T>(SimulatedWarp::exchange(value, source));
}
template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, threadIdx.x >= distance ? threadIdx.x - distance : threadIdx.x);
}

inline unsigned atomicAdd(unsigned* to, unsigned value) { return (*to += value) - value; }
inline unsigned __popc(unsigned word) { return std::popcount(word); }

template <class T>
T __ldg(const T* from) {
  RY_ASSERT(reinterpret_cast<std::uintptr_t>(from) % sizeof(T) == 0);
  return *from;
}
inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
  RY_ASSERT((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % bytes == 0);
  std::memcpy(to, from, bytes);
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(int /*groups*/) {}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  const std::uint64_t both = std::uint64_t{high} << 32 | low;
  unsigned word = 0;
  for (unsigned i = 0; i < 4; i++) word |= (both >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}
inline unsigned __vadd4(unsigned a, unsigned b) {
  unsigned word = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) word |= (((a >> shift) + (b >> shift)) & 0xff) << shift;
  return word;
}
inline unsigned __vsub4(unsigned a, unsigned b) { return ~__vadd4(~a, b); }

}  // namespace railyard::memory::cuda::warp
