// Tells from a queue's own timings whether its kernels, or its use of the copy engines, wait for the program's work.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "memory/device.h"

namespace railyard::memory {

/// The batch as one move for each block, if those are so few and so large that a driver call for each is affordable.
std::optional<std::vector<Move>> plan_for_copy_engines(std::span<const Move> moves);

/// Watches one of the two paths. A kernel may wait for the program's kernels to leave an SM, and the copy engines for a
/// copy that the program has queued behind its kernels. Belongs to its queue's thread.
class PathWatch {
 public:
  /// A batch of `bytes` has finished, and was last seen unfinished `waited` after it became the queue's oldest batch.
  void batch_finished(std::uint64_t bytes, Duration waited, Time now);

  bool starved(Time now) const { return now < starved_until_; }

 private:
  Duration mean_delay_{};
  Time starved_until_{};
};

}  // namespace railyard::memory
