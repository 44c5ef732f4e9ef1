// What one warp of the codec's kernels does: it moves a tile between its runs and shared memory, and codes it there in
// place. The tests also compile this file for the host, on a simulated warp.
//
// All lanes call each function with the same arguments. They work in rounds, in which each lane takes a unit of 16
// symbols, held as four words of four bytes. So a unit is two bytes of a plane.
#pragma once

#include <cstdint>

#include "codec/choice.h"
#include "memory/cuda/codec_kernel.h"

#ifdef __CUDACC__
#define RY_PRAGMA(words) _Pragma(#words)
#else
#define RY_PRAGMA(words)
#endif

namespace railyard::memory::cuda::warp {

using std::uint16_t;
using std::uint32_t;
using std::uint8_t;

inline constexpr uint32_t kLanes = 32;
inline constexpr uint32_t kAllLanes = 0xffffffff;
inline constexpr uint32_t kEachByte = 0x01010101;
inline constexpr uint32_t kTopBits = 0x80808080;

// ---- Steps that the lanes take together ----

__device__ inline uint32_t lane() { return threadIdx.x % kLanes; }

template <class T>
__device__ T from_lane(T value, uint32_t source) {
  return __shfl_sync(kAllLanes, value, source);
}

struct Sums {
  uint32_t before;  ///< Of the lower lanes.
  uint32_t total;
};

__device__ inline Sums add_up(uint32_t value) {
  uint32_t sum = value;
  RY_PRAGMA(unroll)
  for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
    const uint32_t lower = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane() >= distance) sum += lower;
  }
  return {sum - value, from_lane(sum, kLanes - 1)};
}

__device__ inline uint32_t least(uint32_t value) {
  RY_PRAGMA(unroll)
  for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
    const uint32_t other = from_lane(value, lane() ^ distance);
    value = other < value ? other : value;
  }
  return value;
}

/// Sets up to kLanes bytes.
__device__ inline void fill(uint8_t* bytes, uint32_t count, uint32_t value) {
  if (lane() < count) bytes[lane()] = value;
}

// ---- Moving a tile ----

template <class T>
__device__ T& as(uint8_t* bytes) {
  return *reinterpret_cast<T*>(bytes);
}

/// Moves `bytes` as words of type T, which the lanes take in turn. Each call of `next` gives the address in global
/// memory of this lane's next word. Loads may still be in flight until finish_loads().
template <bool kLoading, class T, class Next>
__device__ void move_words(uint8_t* shared, uint32_t bytes, Next next) {
  constexpr uint32_t kStep = kLanes * sizeof(T);
  if constexpr (kLoading && sizeof(T) < 4) {
    // Words this small cannot be loaded asynchronously, so a lane starts many loads before it waits for the first.
    constexpr uint32_t kBatch = 16;
    for (uint32_t at = lane() * sizeof(T); at < bytes; at += kBatch * kStep) {
      uint32_t words[kBatch];
      RY_PRAGMA(unroll)
      for (uint32_t i = 0; i < kBatch; i++) {
        uint8_t* const global = next();
        words[i] = at + i * kStep < bytes ? __ldg(&as<T>(global)) : 0;
      }
      RY_PRAGMA(unroll)
      for (uint32_t i = 0; i < kBatch; i++) {
        if (at + i * kStep < bytes) as<T>(shared + at + i * kStep) = words[i];
      }
    }
  } else {
    RY_PRAGMA(unroll 4)
    for (uint32_t at = lane() * sizeof(T); at < bytes; at += kStep) {
      if constexpr (kLoading) {
        __pipeline_memcpy_async(shared + at, next(), sizeof(T));
      } else {
        as<T>(next()) = as<T>(shared + at);
      }
    }
  }
}

__device__ inline void finish_loads() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

template <bool kLoading, class T>
__device__ void move_contiguous(uint8_t* shared, uint8_t* global, uint32_t bytes) {
  global += lane() * sizeof(T);
  move_words<kLoading, T>(shared, bytes, [&] {
    uint8_t* const word = global;
    global += kLanes * sizeof(T);
    return word;
  });
}

/// Moves `bytes` of a run, from `offset` bytes into `block` on. Every address and size is a multiple of a T.
template <bool kLoading, class T>
__device__ void move_blocks(uint8_t* shared, const CodecRun& run, uint8_t* block, uint32_t offset, uint32_t bytes) {
  if (offset + bytes <= run.block_bytes) return move_contiguous<kLoading, T>(shared, block + offset, bytes);
  constexpr uint32_t kStep = kLanes * sizeof(T);
  const std::uint64_t whole_blocks = kStep / run.block_bytes * run.stride;
  const uint32_t remainder = kStep % run.block_bytes;
  offset += lane() * sizeof(T);
  block += offset / run.block_bytes * run.stride;
  offset %= run.block_bytes;
  move_words<kLoading, T>(shared, bytes, [&] {
    uint8_t* const word = block + offset;
    offset += remainder;
    const bool wraps = offset >= run.block_bytes;
    offset -= wraps ? run.block_bytes : 0;
    block += whole_blocks + (wraps ? run.stride : 0);
    return word;
  });
}

/// Moves what a run holds of the tile that is the message's bytes from `begin` to `end`.
template <bool kLoading>
__device__ void move_run(uint8_t* tile, uint32_t begin, uint32_t end, const CodecRun& run) {
  const uint32_t first = run.begin > begin ? run.begin : begin;
  const uint32_t bytes = (run.end < end ? run.end : end) - first;
  uint8_t* const block = run.address + (first - run.begin) / run.block_bytes * run.stride;
  const uint32_t offset = (first - run.begin) % run.block_bytes;
  uint8_t* const shared = tile + (first - begin);
  std::uint64_t misaligned = reinterpret_cast<std::uint64_t>(block + offset) | first | bytes;
  if (offset + bytes > run.block_bytes) misaligned |= offset | run.block_bytes | run.stride;
  if (misaligned % 16 == 0) return move_blocks<kLoading, uint4>(shared, run, block, offset, bytes);
  if (misaligned % 4 == 0) return move_blocks<kLoading, uint32_t>(shared, run, block, offset, bytes);
  if (misaligned % 2 == 0) return move_blocks<kLoading, uint16_t>(shared, run, block, offset, bytes);
  move_blocks<kLoading, uint8_t>(shared, run, block, offset, bytes);
}

/// Gathers or scatters tile `index` of a job.
template <bool kLoading>
__device__ void move_tile(uint8_t* tile, const CodecBoard& board, const KernelJob& job, uint32_t index) {
  const uint32_t begin = index * codec::kTileBytes;
  const uint32_t end = begin + codec::tile_bytes(job.bytes, index);
  const bool single = job.first_run.end == job.bytes;
  const TileRuns runs = single ? TileRuns{0, 1} : board.tile_runs[job.first_tile + index];
  CodecRun held = job.first_run;
  for (uint32_t i = 0; i < runs.count; i++) {
    // The table is far away, so each lane fetches one run for all.
    if (!single && i % kLanes == 0 && i + lane() < runs.count) held = board.runs[runs.first + i + lane()];
    const uint32_t holder = i % kLanes;
    const CodecRun run{reinterpret_cast<uint8_t*>(from_lane(reinterpret_cast<std::uint64_t>(held.address), holder)),
                       from_lane(held.stride, holder), from_lane(held.block_bytes, holder),
                       from_lane(held.begin, holder), from_lane(held.end, holder)};
    move_run<kLoading>(tile, begin, end, run);
  }
  if constexpr (kLoading) finish_loads();
}

// ---- Units ----

struct Unit {
  uint32_t words[4];
};

__device__ inline Unit load_unit(uint8_t* from) {
  const uint4 vector = as<uint4>(from);
  return {{vector.x, vector.y, vector.z, vector.w}};
}

__device__ inline void store_unit(uint8_t* to, const Unit& unit) {
  as<uint4>(to) = {unit.words[0], unit.words[1], unit.words[2], unit.words[3]};
}

__device__ inline uint32_t unit_count(uint32_t symbols) { return codec::plane_bytes(symbols) / 2; }

/// 1 in each byte that is at least `bound`, which is at most 128, and 0 in the others.
__device__ inline uint32_t at_least(uint32_t word, uint32_t bound) {
  return ((((word | kTopBits) - bound * kEachByte) | word) & kTopBits) >> 7;
}

/// Bit `bit` of each of the 16 bytes.
__device__ inline uint32_t plane_of(const Unit& unit, uint32_t bit) {
  const auto eight = [bit](uint32_t first, uint32_t second) {
    return ((first >> bit & kEachByte) + (second >> bit & kEachByte) * 16) * 0x01020408 >> 24;
  };
  return eight(unit.words[0], unit.words[1]) | eight(unit.words[2], unit.words[3]) << 8;
}

/// The four bits of `plane` that belong to word `word`, each as a byte.
__device__ inline uint32_t bytes_of(uint32_t plane, uint32_t word) {
  return (plane >> 4 * word & 15) * 0x00204081 & kEachByte;
}

/// Stores the bytes whose bit is set, end to end.
__device__ inline void pack(const Unit& unit, uint32_t mask, uint8_t* to) {
  RY_PRAGMA(unroll)
  for (uint32_t i = 0; i < 16; i++) {
    if ((mask >> i & 1) != 0) *to++ = unit.words[i / 4] >> 8 * (i % 4);
  }
}

/// The reverse, with zeros where the bit is clear.
__device__ inline Unit spread(const uint8_t* from, uint32_t mask) {
  Unit unit{};
  RY_PRAGMA(unroll)
  for (uint32_t i = 0; i < 16; i++) {
    if ((mask >> i & 1) != 0) unit.words[i / 4] += uint32_t{*from++} << 8 * (i % 4);
  }
  return unit;
}

// ---- Encoding ----

__device__ inline codec::Choice choose_at(TileWorkspace& space, uint32_t bytes, bool odd) {
  // A byte counts each symbol. No sum passes kSamples, so one multiplication gives four running sums.
  uint32_t* const counts = &as<uint32_t>(space.symbols);
  counts[2 * lane()] = counts[2 * lane() + 1] = 0;
  __syncwarp();
  const uint32_t floats = codec::Trailer{odd}.floats(bytes);
  RY_PRAGMA(unroll)
  for (uint32_t i = 0; i < codec::kSamples; i += kLanes) {
    const uint8_t* const at = space.tile + (odd ? 1 : 0) + 2 * codec::sample_position(i + lane(), floats);
    const uint32_t bits = at[0] | at[1] << 8;
    const uint32_t symbol = codec::symbol_of(bits);
    if (bits != 0) atomicAdd(counts + symbol / 4, 1U << 8 * (symbol % 4));
  }
  __syncwarp();
  const uint32_t first = counts[2 * lane()] * kEachByte;
  const uint32_t second = (counts[2 * lane() + 1] + (first >> 24)) * kEachByte;
  const uint32_t before = add_up(second >> 24).before * kEachByte;
  counts[2 * lane()] = before + first;
  counts[2 * lane() + 1] = before + second;
  __syncwarp();
  static_assert(codec::kCandidates == kLanes);
  const codec::Sample sample{space.symbols, odd};
  const uint32_t key = least(sample.rate(lane(), sample.median()).key);
  __syncwarp();
  return {key};
}

__device__ inline codec::Choice choose_code(TileWorkspace& space, uint32_t bytes) {
  codec::Choice best{0xffffffff};
  RY_PRAGMA(unroll 1)
  for (uint32_t odd = 0; odd < 2 && !best.is_convincing(); odd++) {
    const codec::Choice choice = choose_at(space, bytes, odd != 0);
    if (choice.key < best.key) best = choice;
  }
  return best;
}

/// Replaces the floats by the mask and the rests, which never catch up with the floats that are still to be read.
/// Returns how many symbols it has left in the workspace.
__device__ inline uint32_t split_floats(TileWorkspace& space, uint32_t floats, const codec::Trailer& trailer) {
  const uint32_t units = unit_count(floats);
  uint32_t kept = 0;
  for (uint32_t round = 0; round < units; round += kLanes) {
    const uint32_t unit = round + lane();
    Unit halves[2] = {};
    if (unit < units) {
      halves[0] = load_unit(space.tile + 32 * unit);
      halves[1] = load_unit(space.tile + 32 * unit + 16);
    }
    if (unit < units && trailer.odd) {
      const uint32_t after = space.tile[32 * unit + 32];
      RY_PRAGMA(unroll)
      for (uint32_t i = 0; i < 8; i++) {
        uint32_t& word = halves[i / 4].words[i % 4];
        word = __byte_perm(word, i == 7 ? after : halves[(i + 1) / 4 % 2].words[(i + 1) % 4], 0x4321);
      }
    }
    Unit symbols;
    Unit rests;
    RY_PRAGMA(unroll)
    for (uint32_t i = 0; i < 4; i++) {
      const uint32_t* const pair = halves[i / 2].words + i % 2 * 2;
      const uint32_t low = __byte_perm(pair[0], pair[1], 0x6420);
      const uint32_t high = __byte_perm(pair[0], pair[1], 0x7531);
      symbols.words[i] = (high << 1 & ~kEachByte) | (low >> 7 & kEachByte);
      rests.words[i] = (high & kTopBits) | (low & ~kTopBits);
    }
    __syncwarp();
    if (trailer.sparse) {
      Unit not_zero;
      RY_PRAGMA(unroll)
      for (uint32_t i = 0; i < 4; i++) not_zero.words[i] = at_least(symbols.words[i] | rests.words[i], 1);
      const uint32_t mask = plane_of(not_zero, 0);
      const Sums sums = add_up(__popc(mask));
      if (2 * unit < codec::mask_bytes(floats)) as<uint16_t>(space.tile + 2 * unit) = mask;
      pack(symbols, mask, space.symbols + kept + sums.before);
      pack(rests, mask, space.tile + codec::mask_bytes(floats) + kept + sums.before);
      kept += sums.total;
    } else if (unit < units) {
      store_unit(space.symbols + 16 * unit, symbols);
      store_unit(space.tile + 16 * unit, rests);
    }
  }
  __syncwarp();
  return trailer.sparse ? kept : floats;
}

/// Writes a level's planes, and leaves in `symbols` those that escape, which it counts.
template <uint32_t kWidth>
__device__ uint32_t encode_level(const codec::Level& level, uint8_t* symbols, uint32_t count, uint8_t* planes) {
  const uint32_t first = (level.first & 0xff) * kEachByte;
  fill(symbols + count, kLanes, first);  // which has the code 0
  __syncwarp();
  const uint32_t units = unit_count(count);
  uint32_t escaped = 0;
  for (uint32_t round = 0; round < units; round += kLanes) {
    const uint32_t unit = round + lane();
    const Unit own = unit < units ? load_unit(symbols + 16 * unit) : Unit{{first, first, first, first}};
    Unit codes;
    RY_PRAGMA(unroll)
    for (uint32_t i = 0; i < 4; i++) {
      uint32_t place = __vsub4(own.words[i], first);
      place -= at_least(place, level.below) * level.inner;
      codes.words[i] = place | at_least(place, (1U << kWidth) - 1) * 0xff;
    }
    uint32_t mask = 0xffff;
    RY_PRAGMA(unroll)
    for (uint32_t bit = 0; bit < kWidth; bit++) {
      const uint32_t plane = plane_of(codes, bit);
      if (unit < units) as<uint16_t>(planes + 2 * (bit * units + unit)) = plane;
      mask &= plane;
    }
    const Sums sums = add_up(__popc(mask));
    __syncwarp();
    pack(own, mask, symbols + escaped + sums.before);
    escaped += sums.total;
  }
  __syncwarp();
  return escaped;
}

/// Encodes the tile in place and returns its size. Gives up, with the tile spoilt, at stored_bytes(bytes).
__device__ inline uint32_t encode_floats(TileWorkspace& space, uint32_t bytes, codec::Trailer trailer) {
  if (trailer.odd) trailer.lead = space.tile[0];
  if (trailer.has_tail(bytes)) trailer.tail = space.tile[bytes - 1];
  const uint32_t floats = trailer.floats(bytes);
  uint8_t* const padding = space.tile + (trailer.odd ? 1 : 0) + 2 * floats;
  __syncwarp();
  fill(padding, kLanes, 0);
  fill(padding + kLanes, kLanes, 0);
  __syncwarp();

  uint32_t count = split_floats(space, floats, trailer);
  if (count == 0 && trailer.lead == 0 && trailer.tail == 0) return 0;
  uint32_t end = (trailer.sparse ? codec::mask_bytes(floats) : 0) + count;
  fill(space.tile + end, codec::round_up(end, 4) - end, 0);
  end = codec::round_up(end, 4);

  const uint32_t limit = codec::stored_bytes(bytes);
  RY_PRAGMA(unroll 1)
  for (uint32_t l = 0; l < codec::kMaxLevels; l++) {
    const codec::Level level = codec::level_of(trailer.scheme, trailer.start, l);
    if (level.width == 0) break;
    uint8_t* const planes = space.tile + end;
    end += level.width * codec::plane_bytes(count);
    if (end >= limit) return limit;
    switch (level.width) {
      case 2: count = encode_level<2>(level, space.symbols, count, planes); break;
      case 3: count = encode_level<3>(level, space.symbols, count, planes); break;
      case 4: count = encode_level<4>(level, space.symbols, count, planes); break;
      default: count = encode_level<5>(level, space.symbols, count, planes);
    }
  }
  const uint32_t size = codec::stored_bytes(end + count + codec::kTrailerBytes);
  if (size >= limit) return limit;
  for (uint32_t i = lane(); end + i < size - codec::kTrailerBytes; i += kLanes) {
    space.tile[end + i] = i < count ? space.symbols[i] : 0;
  }
  if (lane() == 0) as<uint32_t>(space.tile + size - codec::kTrailerBytes) = trailer.pack();
  return size;
}

/// A tile that does not fit is only counted in `tally`.
__device__ inline void encode_tile(TileWorkspace& space, const CodecBoard& board, const KernelJob& job, uint32_t index,
                                   uint32_t* tally) {
  const uint32_t bytes = codec::tile_bytes(job.bytes, index);
  const uint32_t stored = codec::stored_bytes(bytes);
  uint32_t size = stored;
  // A second pass fetches a tile again that did not shrink after all.
  RY_PRAGMA(unroll 1)
  for (uint32_t pass = 0; pass < 2 && size == stored; pass++) {
    __syncwarp();
    move_tile<true>(space.tile, board, job, index);
    if (pass == 1 || bytes < codec::kLeastCodedBytes) break;
    const codec::Choice choice = choose_code(space, bytes);
    if (!choice.shrinks()) break;
    size = encode_floats(space, bytes, choice.code());
  }
  if (size == stored) fill(space.tile + bytes, stored - bytes, 0);
  __syncwarp();

  const uint32_t index_bytes = codec::index_bytes(job.bytes);
  const codec::TileEntry entry{index_bytes + from_lane(lane() == 0 ? atomicAdd(tally, size) : 0, 0), size};
  if (entry.offset + size > job.encoded_bytes) return;
  move_contiguous<false, uint4>(space.tile, job.encoded + entry.offset, size);
  const uint32_t words = index + 1 == codec::tile_count(job.bytes) ? index_bytes / 4 - index : 1;
  if (lane() < words) as<uint32_t>(job.encoded + 4 * (index + lane())) = lane() == 0 ? entry.pack() : 0;
}

// ---- Decoding ----

/// How many bits are set in all the planes.
__device__ inline uint32_t count_common(uint8_t* planes, uint32_t width, uint32_t count) {
  const uint32_t stride = codec::plane_bytes(count);
  uint32_t set = 0;
  for (uint32_t at = 4 * lane(); at < stride; at += 4 * kLanes) {
    uint32_t word = as<uint32_t>(planes + at);
    RY_PRAGMA(unroll)
    for (uint32_t bit = 1; bit < codec::kSchemes + 1; bit++) {
      if (bit < width) word &= as<uint32_t>(planes + bit * stride + at);
    }
    set += __popc(word);
  }
  return add_up(set).total;
}

/// Turns the `escaped` symbols at `from` into the level's `count`. It works backwards, so `from` may be `symbols`.
template <uint32_t kWidth>
__device__ void decode_level(const codec::Level& level, uint8_t* planes, const uint8_t* from, uint32_t escaped,
                             uint8_t* symbols, uint32_t count) {
  const uint32_t first = (level.first & 0xff) * kEachByte;
  const uint32_t units = unit_count(count);
  for (uint32_t past = codec::round_up(units, kLanes); past > 0; past -= kLanes) {
    const uint32_t unit = past - kLanes + lane();
    Unit codes{};
    uint32_t mask = 0xffff;
    RY_PRAGMA(unroll)
    for (uint32_t bit = 0; bit < kWidth; bit++) {
      const uint32_t plane = unit < units ? as<uint16_t>(planes + 2 * (bit * units + unit)) : 0;
      mask &= plane;
      RY_PRAGMA(unroll)
      for (uint32_t i = 0; i < 4; i++) codes.words[i] += bytes_of(plane, i) << bit;
    }
    const Sums sums = add_up(__popc(mask));
    escaped -= sums.total;
    Unit own = spread(from + escaped + sums.before, mask);
    RY_PRAGMA(unroll)
    for (uint32_t i = 0; i < 4; i++) {
      const uint32_t place = codes.words[i] + at_least(codes.words[i], level.below) * level.inner;
      own.words[i] |= __vadd4(place, first) & ~(bytes_of(mask, i) * 0xff);
    }
    __syncwarp();
    if (unit < units) store_unit(symbols + 16 * unit, own);
  }
  __syncwarp();
}

/// The reverse of split_floats() for `kept` symbols, but the floats always begin at the first byte.
__device__ inline void join_floats(TileWorkspace& space, uint32_t floats, uint32_t kept, bool sparse) {
  const uint32_t units = unit_count(floats);
  for (uint32_t past = codec::round_up(units, kLanes); past > 0; past -= kLanes) {
    const uint32_t unit = past - kLanes + lane();
    Unit symbols{};
    Unit rests{};
    if (sparse) {
      const uint32_t mask = unit < units ? as<uint16_t>(space.tile + 2 * unit) : 0;
      const Sums sums = add_up(__popc(mask));
      kept -= sums.total;
      symbols = spread(space.symbols + kept + sums.before, mask);
      rests = spread(space.tile + codec::mask_bytes(floats) + kept + sums.before, mask);
    } else if (unit < units) {
      symbols = load_unit(space.symbols + 16 * unit);
      rests = load_unit(space.tile + 16 * unit);
    }
    Unit halves[2];
    RY_PRAGMA(unroll)
    for (uint32_t i = 0; i < 4; i++) {
      const uint32_t low = (symbols.words[i] << 7 & kTopBits) | (rests.words[i] & ~kTopBits);
      const uint32_t high = (symbols.words[i] >> 1 & ~kTopBits) | (rests.words[i] & kTopBits);
      halves[i / 2].words[i % 2 * 2] = __byte_perm(low, high, 0x5140);
      halves[i / 2].words[i % 2 * 2 + 1] = __byte_perm(low, high, 0x7362);
    }
    __syncwarp();
    if (unit < units) {
      store_unit(space.tile + 32 * unit, halves[0]);
      store_unit(space.tile + 32 * unit + 16, halves[1]);
    }
  }
  __syncwarp();
}

/// Moves the tile up by one byte, and puts `lead` before it.
__device__ inline void insert_lead(uint8_t* tile, uint32_t bytes, uint32_t lead) {
  for (uint32_t past = codec::round_up(bytes, 16 * kLanes); past > 0; past -= 16 * kLanes) {
    const uint32_t at = past - 16 * (kLanes - lane());
    Unit unit = load_unit(tile + at);
    const uint32_t before = (at == 0 ? lead : tile[at - 1]) << 24;
    RY_PRAGMA(unroll)
    for (uint32_t i = 4; i-- > 0;)
      unit.words[i] = __byte_perm(i == 0 ? before : unit.words[i - 1], unit.words[i], 0x6543);
    __syncwarp();
    store_unit(tile + at, unit);
  }
  __syncwarp();
}

/// Decodes a coded tile in place. False unless each part lies within it, and none passes on more than it got.
__device__ inline bool decode_floats(TileWorkspace& space, uint32_t encoded_bytes, uint32_t bytes) {
  const uint32_t size = encoded_bytes - codec::kTrailerBytes;
  const uint32_t word = as<uint32_t>(space.tile + size);
  if (!codec::Trailer::is_valid(word)) return false;
  const codec::Trailer trailer = codec::Trailer::unpack(word);
  const uint32_t floats = trailer.floats(bytes);
  uint32_t at = trailer.sparse ? codec::mask_bytes(floats) : 0;
  if (at > size) return false;
  uint32_t count = trailer.sparse ? count_common(space.tile, 1, floats) : floats;
  if (count > floats) return false;
  at += codec::round_up(count, 4);

  const uint32_t width = codec::level_of(trailer.scheme, 0, 0).width;
  uint32_t levels = 0;
  uint32_t own_count = 0;  // lane l remembers how many symbols level l has
  for (; codec::level_of(trailer.scheme, 0, levels).width != 0; levels++) {
    if (lane() == levels) own_count = count;
    uint8_t* const planes = space.tile + at;
    at += width * codec::plane_bytes(count);
    if (at > size) return false;
    const uint32_t escaped = count_common(planes, width, count);
    if (escaped > count) return false;
    count = escaped;
  }
  if (at + count > size) return false;

  for (const uint8_t* from = space.tile + at; levels-- > 0; from = space.symbols) {
    const codec::Level level = codec::level_of(trailer.scheme, trailer.start, levels);
    const uint32_t escaped = count;
    count = from_lane(own_count, levels);
    at -= width * codec::plane_bytes(count);
    switch (width) {
      case 2: decode_level<2>(level, space.tile + at, from, escaped, space.symbols, count); break;
      case 3: decode_level<3>(level, space.tile + at, from, escaped, space.symbols, count); break;
      case 4: decode_level<4>(level, space.tile + at, from, escaped, space.symbols, count); break;
      default: decode_level<5>(level, space.tile + at, from, escaped, space.symbols, count);
    }
  }
  join_floats(space, floats, count, trailer.sparse);
  if (trailer.odd) insert_lead(space.tile, bytes, trailer.lead);
  if (trailer.has_tail(bytes)) fill(space.tile + bytes - 1, 1, trailer.tail);
  return true;
}

/// False if the tile is malformed.
__device__ inline bool decode_tile(TileWorkspace& space, const CodecBoard& board, const KernelJob& job,
                                   uint32_t index) {
  const uint32_t bytes = codec::tile_bytes(job.bytes, index);
  const auto entry = codec::TileEntry::unpack(from_lane(lane() == 0 ? as<uint32_t>(job.encoded + 4 * index) : 0, 0));
  if (!entry.is_valid(bytes, job.encoded_bytes)) return false;
  __syncwarp();
  move_contiguous<true, uint4>(space.tile, job.encoded + entry.offset, entry.bytes);
  finish_loads();
  if (entry.bytes == 0) {
    for (uint32_t at = 16 * lane(); at < bytes; at += 16 * kLanes) store_unit(space.tile + at, {});
  } else if (entry.bytes < codec::stored_bytes(bytes) && !decode_floats(space, entry.bytes, bytes)) {
    return false;
  }
  __syncwarp();
  move_tile<false>(space.tile, board, job, index);
  return true;
}

/// Codes the launch's tiles from `first` on, `step` apart.
template <bool kEncoding>
__device__ void code_tiles(const CodecLaunch& launch, uint32_t first, uint32_t step, TileWorkspace& space) {
  uint32_t j = 0;
  for (uint32_t tile = first; tile < launch.tile_count; tile += step) {
    while (j + 1 < launch.job_count && launch.jobs[j + 1].first_tile <= tile) j++;
    const KernelJob& job = launch.jobs[j];
    uint32_t* const tally = launch.progress->tallies + j;
    if constexpr (kEncoding) {
      encode_tile(space, *launch.board, job, tile - job.first_tile, tally);
    } else if (!decode_tile(space, *launch.board, job, tile - job.first_tile) && lane() == 0) {
      atomicAdd(tally, 1U);
    }
  }
}

}  // namespace railyard::memory::cuda::warp
