// One side of a span.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/run.h"

namespace railyard::memory {

/// `count` blocks of `bytes` each, `stride` apart, as offsets into a region.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::uint64_t count = 1;
  std::uint64_t stride = 0;

  bool operator==(const Extent&) const = default;
};

/// The same as addresses, within one segment.
using Run = StridedRun;

/// The bytes of all the blocks together, or nothing if one lies past `region_bytes` or a size overflows.
inline std::optional<std::uint64_t> checked_size(const Extent& extent, std::uint64_t region_bytes) {
  std::uint64_t total = 0;
  std::uint64_t end = 0;
  if (extent.count == 0) return 0;
  if (__builtin_mul_overflow(extent.bytes, extent.count, &total) ||
      __builtin_mul_overflow(extent.count - 1, extent.stride, &end) ||
      __builtin_add_overflow(end, extent.offset, &end) || __builtin_add_overflow(end, extent.bytes, &end) ||
      end > region_bytes) {
    return {};
  }
  return total;
}

/// Whether a chunk's blocks, as extents or runs, are too many and too small to be moved one by one.
template <class Blocks>
bool too_fine(const Blocks& blocks, std::uint64_t least_block_bytes) {
  constexpr std::uint64_t kFewBlocks = 4;
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  for (const auto& block : blocks) {
    count += block.count;
    bytes += block.count * block.bytes;
  }
  // A chunk may begin and end within a block.
  return count > kFewBlocks && bytes / (count - 2) < least_block_bytes;
}

}  // namespace railyard::memory
