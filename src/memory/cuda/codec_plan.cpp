#include "memory/cuda/codec_plan.h"

#include <algorithm>

namespace railyard::memory::cuda {

std::vector<CodecRun> describe_runs(std::span<const Run> message) {
  std::vector<CodecRun> runs;
  runs.reserve(message.size());
  std::uint32_t end = 0;
  for (const Run& run : message) {
    const auto bytes = static_cast<std::uint32_t>(run.bytes * run.count);
    if (bytes == 0) continue;
    auto* const address = reinterpret_cast<std::uint8_t*>(run.address);
    const bool whole = run.count == 1 || run.stride == run.bytes;
    CodecRun* const last = runs.empty() ? nullptr : &runs.back();
    if (whole && last != nullptr && last->block_bytes == end - last->begin &&
        last->address + last->block_bytes == address) {
      last->block_bytes += bytes;
      last->end += bytes;
    } else {
      runs.push_back({address, run.stride, whole ? bytes : static_cast<std::uint32_t>(run.bytes), end, end + bytes});
    }
    end += bytes;
  }
  return runs;
}

KernelJob* CodecPlan::add(std::span<const CodecRun> runs) {
  const std::uint32_t bytes = runs.back().end;
  const std::uint32_t tiles = codec::tile_count(bytes);
  if (launch_.job_count == kCodecJobs || launch_.tile_count + tiles > kCodecTiles || runs_ + runs.size() > kCodecRuns) {
    return nullptr;
  }
  KernelJob& job = launch_.jobs[launch_.job_count++];
  job = {.bytes = bytes, .first_tile = launch_.tile_count, .first_run = runs.front()};
  launch_.tile_count += tiles;
  if (runs.size() == 1) return &job;

  std::ranges::copy(runs, launch_.board->runs + runs_);
  std::size_t first = 0;
  std::size_t last = 0;
  for (std::uint32_t tile = 0; tile < tiles; tile++) {
    const std::uint32_t begin = tile * codec::kTileBytes;
    while (runs[first].end <= begin) first++;
    while (runs[last].end < begin + codec::tile_bytes(bytes, tile)) last++;
    launch_.board->tile_runs[job.first_tile + tile] = {static_cast<std::uint16_t>(runs_ + first),
                                                       static_cast<std::uint16_t>(last - first + 1)};
  }
  runs_ += runs.size();
  return &job;
}

}  // namespace railyard::memory::cuda
