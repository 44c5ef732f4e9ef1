#include "memory/page_probe.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace railyard::memory {
namespace {

constexpr int kPopulateForReading = 22;  // MADV_POPULATE_READ, which older headers lack
constexpr int kPopulateForWriting = 23;
// The smallest page in use. A larger one is remembered as several.
constexpr std::size_t kPageBytes = 4096;
constexpr std::size_t kPagesInAWord = 32;

std::uintptr_t page_of(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address) / kPageBytes; }

std::uint64_t bit_of(std::size_t index, Access access) {
  return std::uint64_t{access == Access::read ? 1U : 2U} << (2 * (index % kPagesInAWord));
}

// These futex calls only read a word, or add 0 to it atomically. Unlike madvise(), they work on every kernel and on
// memory that a driver has mapped.
bool word_faults(const std::byte* address, Access access) {
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) & ~std::uintptr_t{3};
  std::uint32_t unused = 0;
  const long outcome = access == Access::read
                           ? syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, &unused, 0)
                           : syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, word,
                                     FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0xfff));
  return outcome < 0 && errno == EFAULT;
}

bool block_faults(std::byte* start, std::size_t bytes, Access access) {
  const std::size_t page = getpagesize();
  const std::size_t before = reinterpret_cast<std::uintptr_t>(start) % page;
  const int advice = access == Access::read ? kPopulateForReading : kPopulateForWriting;
  if (before + bytes > 2 * page && madvise(start - before, before + bytes, advice) == 0) return false;
  for (std::size_t at = 0; at < before + bytes; at += page) {
    if (word_faults(start - before + std::max(at, before), access)) return true;
  }
  return false;
}

// Takes the first run, joined with the blocks after it that leave no page out, so that one call asks about them all.
Run take_neighbours(std::span<const Run>& runs) {
  Run joined = runs.front();
  for (runs = runs.subspan(1); joined.count == 1 && !runs.empty(); runs = runs.subspan(1)) {
    const Run& next = runs.front();
    const std::byte* const end = joined.address + joined.bytes;
    if (next.count != 1 || next.address < end || page_of(next.address) > page_of(end - 1) + 1) break;
    joined.bytes = next.address + next.bytes - joined.address;
  }
  return joined;
}

}  // namespace

bool PageProbe::allows(std::span<const Run> runs, Access access) {
  if (runs.empty()) return true;
  const Run& first = runs.front();
  const Run& last = runs.back();
  if (block_faults(first.address, first.bytes, access)) return false;
  if (runs.size() == 1 && first.count == 1) return true;
  if (block_faults(last.address + (last.count - 1) * last.stride, last.bytes, access)) return false;
  if (runs.size() == 2 && first.count == 1 && last.count == 1) return true;

  std::call_once(numbered_, [this] { number_pages(); });
  if (unpassed(access).load(std::memory_order_relaxed) == 0) return true;
  auto range = ranges_.begin();
  while (!runs.empty()) {
    const Run run = take_neighbours(runs);
    const std::uintptr_t page = page_of(run.address);
    if (page < range->first || page >= range->end)
      range = std::ranges::upper_bound(ranges_, page, {}, &Range::first) - 1;
    const bool on_one_page = run.count == 1 && page_of(run.address + run.bytes - 1) == page;
    if (on_one_page && has_passed(range->index + page - range->first, access)) continue;
    if (!allows_run(run, *range, access)) return false;
  }
  return true;
}

void PageProbe::number_pages() {
  std::vector<Range> segments;
  for (const Layout::Segment& segment : layout_.segments())
    segments.push_back({page_of(segment.address), page_of(segment.address + segment.bytes - 1) + 1});
  std::ranges::sort(segments, {}, &Range::first);
  std::vector<Range> ranges;
  for (const Range& segment : segments) {
    if (ranges.empty() || segment.first > ranges.back().end) ranges.push_back(segment);
    ranges.back().end = std::max(ranges.back().end, segment.end);
  }
  std::size_t pages = 0;
  for (Range& range : ranges) {
    range.index = pages;
    pages += range.end - range.first;
  }
  passed_ = std::vector<std::atomic<std::uint64_t>>(pages / kPagesInAWord + 1);
  ranges_ = std::move(ranges);
  unpassed(Access::read) = unpassed(Access::write) = pages;
}

bool PageProbe::has_passed(std::size_t index, Access access) const {
  return (passed_[index / kPagesInAWord].load(std::memory_order_relaxed) & bit_of(index, access)) != 0;
}

bool PageProbe::allows_run(const Run& run, const Range& range, Access access) {
  // Blocks that are less than a page apart leave no page untouched between them.
  const bool dense = run.stride < run.bytes + kPageBytes;
  const std::uint64_t bytes = dense ? (run.count - 1) * run.stride + run.bytes : run.bytes;
  for (std::uint64_t i = 0; i < (dense ? 1 : run.count); i++) {
    std::byte* const block = run.address + i * run.stride;
    const std::size_t end = range.index + page_of(block + bytes - 1) + 1 - range.first;
    bool asked = false;
    for (std::size_t index = range.index + page_of(block) - range.first; index < end; index++) {
      if (has_passed(index, access)) continue;
      if (!std::exchange(asked, true) && block_faults(block, bytes, access)) return false;
      const std::uint64_t bit = bit_of(index, access);
      if ((passed_[index / kPagesInAWord].fetch_or(bit) & bit) == 0) unpassed(access)--;
    }
  }
  return true;
}

}  // namespace railyard::memory
