// Finds host memory that is unmapped or protected before the engine's own code touches it. A socket reports such
// memory as an error, where a copy would crash.
//
// Asking the kernel about a page costs more than copying a small block. So the first and last block of a chunk are
// asked about each time, which catches a buffer that has been freed. For the blocks in between, a page that has passed
// once is remembered for as long as its region lives.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "memory/layout.h"
#include "railyard/region.h"

namespace railyard::memory {

/// One for each Layout. Any thread may call it.
class PageProbe {
 public:
  explicit PageProbe(const Layout& layout) : layout_(layout) {}

  /// Whether every page of `runs` allows `access`, which is read or write. The runs lie in the layout, and the caller
  /// holds a pin.
  bool allows(std::span<const Run> runs, Access access);

 private:
  /// Consecutive pages of the layout, by their numbers in the address space.
  struct Range {
    std::uintptr_t first;
    std::uintptr_t end;
    std::size_t index = 0;  ///< Of its first page, among all the layout's pages.
  };

  void number_pages();
  bool has_passed(std::size_t index, Access access) const;
  std::atomic<std::size_t>& unpassed(Access access) { return unpassed_[access == Access::read ? 0 : 1]; }
  bool allows_run(const Run& run, const Range& range, Access access);

  const Layout& layout_;
  std::once_flag numbered_;
  std::vector<Range> ranges_;                           // ascending, and apart
  std::vector<std::atomic<std::uint64_t>> passed_;      // two bits for each page: read and write
  std::array<std::atomic<std::size_t>, 2> unpassed_{};  // how many pages lack each bit
};

}  // namespace railyard::memory
