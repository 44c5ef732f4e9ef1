#include "memory/path_watch.h"

#include <algorithm>

#include "base/units.h"

namespace railyard::memory {
namespace {

constexpr std::size_t kMaxEngineMoves = 66;
constexpr std::uint64_t kMinMeanEngineMoveBytes = 16 * kKiB;

// A queue's share of a PCIe link that many queues use at once.
constexpr std::uint64_t kSlowestFairBytesPerNs = 2;
// One delay of 5 ms passes this mean, as do six of 1 ms; the time slices of two processes on one GPU do not.
constexpr Duration kTolerableMeanDelay = std::chrono::microseconds(300);
constexpr int kBatchesAveraged = 16;
// Trying the path again may cost the same delay, so staying away this many times as long keeps the loss to 5%.
constexpr int kRespitePerDelay = 20;
constexpr Duration kShortestRespite = std::chrono::milliseconds(20);
constexpr Duration kLongestRespite = std::chrono::seconds(5);

}  // namespace

std::optional<std::vector<Move>> plan_for_copy_engines(std::span<const Move> moves) {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  for (const Move& move : moves) {
    if (move.count > kMaxEngineMoves - count) return std::nullopt;
    count += move.count;
    bytes += move.bytes * move.count;
  }
  if (count > 2 && bytes < count * kMinMeanEngineMoveBytes) return std::nullopt;
  std::vector<Move> blocks;
  blocks.reserve(count);
  for (const Move& move : moves) {
    for (std::uint64_t i = 0; i < move.count; i++) {
      blocks.push_back({move.to + i * move.to_stride, move.from + i * move.from_stride, move.bytes});
    }
  }
  return blocks;
}

void PathWatch::batch_finished(std::uint64_t bytes, Duration waited, Time now) {
  const Duration warranted = std::chrono::nanoseconds(bytes / kSlowestFairBytesPerNs);
  const Duration delay = std::max(waited - warranted, Duration::zero());
  mean_delay_ += (delay - mean_delay_) / kBatchesAveraged;
  if (mean_delay_ <= kTolerableMeanDelay) return;

  // Left at the brink, so that the first batch after the respite decides alone.
  mean_delay_ = kTolerableMeanDelay;
  const Duration respite = std::clamp(delay * kRespitePerDelay, kShortestRespite, kLongestRespite);
  starved_until_ = std::max(starved_until_, now + respite);
}

}  // namespace railyard::memory
