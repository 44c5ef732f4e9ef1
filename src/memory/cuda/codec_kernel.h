// What the host tells the codec's kernels. Both nvcc and the host compiler read this file.
//
// A launch encodes or decodes several messages, its jobs. Their tiles are numbered through, and each is the work of one
// warp, in that warp's own part of shared memory. A thread block is as large as an SM's shared memory allows, so that a
// launch fills a few SMs and leaves the others alone.
#pragma once

#include <cstdint>

#include "codec/format.h"

namespace railyard::memory::cuda {

inline constexpr unsigned kCodecBlocks = 16;
inline constexpr unsigned kCodecWarps = 16;  ///< The most in a block.

/// The limits of a launch.
inline constexpr unsigned kCodecJobs = 32;
inline constexpr unsigned kCodecRuns = 16384;
inline constexpr unsigned kCodecTiles = 2 * codec::tile_count(codec::kMaxBytes);

/// The shared memory of one warp. Both parts have room for padding.
struct alignas(16) TileWorkspace {
  std::uint8_t tile[codec::kTileBytes + 80];
  std::uint8_t symbols[codec::kTileFloats + 32];
};

/// Blocks that hold the bytes of a message from `begin` to `end`.
struct alignas(16) CodecRun {
  std::uint8_t* address;
  std::uint64_t stride;
  std::uint32_t block_bytes;
  std::uint32_t begin;
  std::uint32_t end;
};

/// The runs that a tile touches.
struct alignas(4) TileRuns {
  std::uint16_t first;
  std::uint16_t count;
};

struct KernelJob {
  std::uint8_t* encoded;
  std::uint32_t encoded_bytes;  ///< For an encoder, the room that it has. Either way the index fits.
  std::uint32_t bytes;
  std::uint32_t first_tile;
  /// If this is the whole message, the tables are not read, which saves two round trips over PCIe.
  CodecRun first_run;
};

/// In GPU memory, and zero between kernels.
struct CodecProgress {
  std::uint32_t blocks_done;
  /// For each job: the bytes of its encoded tiles, or the number of its malformed ones.
  std::uint32_t tallies[kCodecJobs];
};

/// In pinned memory.
struct CodecBoard {
  alignas(128) std::uint32_t kernel_done;  ///< Gets the launch's number once every byte is visible.
  std::uint32_t tallies[kCodecJobs];
  alignas(128) std::uint32_t copies_done;  ///< The same for the copy engines.
  /// A block writes the launch's number to the first and then reads the second, and the host does the reverse. So
  /// either the host sees that a block has started, or every block sees that the launch is withdrawn, and touches
  /// nothing.
  alignas(128) std::uint32_t started;
  alignas(128) std::uint32_t withdrawn;
  alignas(128) TileRuns tile_runs[kCodecTiles];
  CodecRun runs[kCodecRuns];
};

struct CodecLaunch {
  CodecBoard* board;
  CodecProgress* progress;
  std::uint32_t number;
  std::uint32_t job_count;
  std::uint32_t tile_count;
  KernelJob jobs[kCodecJobs];
};

/// The runtime's symbols for the kernels. Each takes a CodecLaunch, and a TileWorkspace of dynamic shared memory a
/// warp.
const void* encode_kernel_symbol();
const void* decode_kernel_symbol();

}  // namespace railyard::memory::cuda
