#include <cuda_pipeline_primitives.h>

#include "memory/cuda/codec_kernel.h"
#include "memory/cuda/codec_warp.h"

namespace railyard::memory::cuda {
namespace {

// The last block to finish hands the tallies to the host.
__device__ void report(const CodecLaunch& launch) {
  __syncthreads();
  if (threadIdx.x >= warp::kLanes) return;
  __threadfence_system();
  const std::uint32_t before = threadIdx.x == 0 ? atomicAdd(&launch.progress->blocks_done, 1) : 0;
  if (warp::from_lane(before, 0) != gridDim.x - 1) return;
  __threadfence();
  static_assert(kCodecJobs == warp::kLanes);
  launch.board->tallies[threadIdx.x] = atomicExch(&launch.progress->tallies[threadIdx.x], 0);
  __threadfence_system();
  __syncwarp();
  if (threadIdx.x != 0) return;
  launch.progress->blocks_done = 0;
  __threadfence_system();
  *static_cast<volatile std::uint32_t*>(&launch.board->kernel_done) = launch.number;
}

__device__ bool is_withdrawn(const CodecLaunch& launch) {
  bool withdrawn = false;
  if (threadIdx.x == 0) {
    *static_cast<volatile std::uint32_t*>(&launch.board->started) = launch.number;
    __threadfence_system();
    withdrawn = *static_cast<volatile std::uint32_t*>(&launch.board->withdrawn) == launch.number;
  }
  return __syncthreads_or(withdrawn) != 0;
}

template <bool kEncoding>
__global__ void __launch_bounds__(kCodecWarps* warp::kLanes, 1) code_tiles(const __grid_constant__ CodecLaunch launch) {
  extern __shared__ TileWorkspace spaces[];
  const unsigned own = warp::from_lane(threadIdx.x / warp::kLanes, 0);
  const unsigned all_warps = gridDim.x * blockDim.x / warp::kLanes;
  if (!is_withdrawn(launch)) warp::code_tiles<kEncoding>(launch, own * gridDim.x + blockIdx.x, all_warps, spaces[own]);
  report(launch);
}

}  // namespace

const void* encode_kernel_symbol() { return reinterpret_cast<const void*>(&code_tiles<true>); }
const void* decode_kernel_symbol() { return reinterpret_cast<const void*>(&code_tiles<false>); }

}  // namespace railyard::memory::cuda
