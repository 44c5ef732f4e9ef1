// The host's share of one launch of the codec: describing messages to the kernel.
#pragma once

#include <span>
#include <vector>

#include "memory/cuda/codec_kernel.h"
#include "memory/extent.h"

namespace railyard::memory::cuda {

/// The runs of a message of at most codec::kMaxBytes, without the empty ones, and joined where they touch.
std::vector<CodecRun> describe_runs(std::span<const Run> message);

/// Fills in a launch's jobs, and the tables on its board.
class CodecPlan {
 public:
  explicit CodecPlan(CodecLaunch& launch) : launch_(launch) { launch.job_count = launch.tile_count = 0; }

  /// Adds a message that is not empty, and leaves its encoding to the caller. Null if the launch has no room for it.
  KernelJob* add(std::span<const CodecRun> runs);

 private:
  CodecLaunch& launch_;
  std::size_t runs_ = 0;
};

}  // namespace railyard::memory::cuda
