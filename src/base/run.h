// Blocks of memory at a fixed stride, which is how every layer names the bytes of a chunk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace railyard {

/// `count` blocks of `bytes` each, `stride` apart.
struct StridedRun {
  std::byte* address = nullptr;
  std::uint64_t bytes = 0;
  std::uint64_t count = 1;
  std::uint64_t stride = 0;
};

inline std::uint64_t total_bytes(std::span<const StridedRun> runs) {
  std::uint64_t total = 0;
  for (const StridedRun& run : runs) total += run.bytes * run.count;
  return total;
}

}  // namespace railyard
