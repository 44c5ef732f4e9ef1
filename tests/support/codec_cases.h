// Messages that between them take every path of the codec, and ways to lay them out and to damage their encodings.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <stdexcept>
#include <vector>

#include "codec/choice.h"
#include "codec/codec.h"
#include "support/floats.h"

namespace railyard::test {

using Bytes = std::vector<std::byte>;

enum class Contents {
  bf16,
  odd_bf16,
  mixed_scales,
  widely_mixed_scales,
  fp16,
  half_zeros,
  nearly_all_zeros,
  odd_half_zeros,
  zeros,
  random,
  outliers,    ///< Every tenth float is random, which includes NaNs, infinities and subnormal numbers.
  extremes,    ///< Windows wrap around from the greatest symbol to the least.
  misleading,  ///< The sampled floats are all alike, and the others are random.
};
inline constexpr int kKindsOfContents = static_cast<int>(Contents::misleading) + 1;

inline Bytes make_contents(Contents kind, std::size_t bytes, std::uint64_t seed) {
  NormalNumbers normal(seed);
  std::mt19937 random(seed);
  const auto next = [&]() -> std::uint16_t {
    switch (kind) {
      case Contents::mixed_scales: return to_bf16(std::ldexp(normal(), static_cast<int>(random() % 7)));
      case Contents::widely_mixed_scales: return to_bf16(std::ldexp(normal(), static_cast<int>(random() % 16)));
      case Contents::fp16: return to_fp16(normal());
      case Contents::half_zeros:
      case Contents::odd_half_zeros: return to_bf16(std::max(0.0F, normal()));
      case Contents::nearly_all_zeros: return random() % 100 == 0 ? to_bf16(normal()) : 0;
      case Contents::zeros: return 0;
      case Contents::random:
      case Contents::misleading: return random();
      case Contents::outliers: return random() % 10 == 0 ? random() : to_bf16(normal());
      case Contents::extremes: return to_bf16(normal()) + (seed % 2 == 0 ? 0x4000 : 0x4200);
      default: return to_bf16(normal());
    }
  };
  const bool odd = kind == Contents::odd_bf16 || kind == Contents::odd_half_zeros;
  Bytes data = words_of(bytes + (odd ? 1 : 0), next);
  if (odd) data.erase(data.begin());
  for (std::size_t at = 0; kind == Contents::misleading && at + codec::kTileBytes <= bytes; at += codec::kTileBytes) {
    for (std::uint32_t i = 0; i < codec::kSamples; i++) {
      std::memset(&data[at + 2 * codec::sample_position(i, codec::kTileFloats)], seed % 2 == 0 ? 0 : 0x3c, 2);
    }
  }
  return data;
}

/// Lengths around the granule, the group, a warp's round and the tile.
inline constexpr std::size_t kAwkwardLengths[] = {0,   1,    2,    16,   17,   18,   33,   63,   64,   65,   130,
                                                  511, 1023, 1024, 1026, 4097, 8190, 8191, 8192, 8193, 8209, 20001};

/// Blocks that hold a message within an arena, with gaps between them.
class Scattering {
 public:
  /// One block, `offset` bytes into the arena.
  Scattering(std::size_t bytes, std::size_t offset) : arena_bytes_(offset + bytes), runs_{{offset, bytes, 1, 0}} {}

  /// Runs of random shapes, empty ones among them. Sizes and gaps are multiples of one unit, from 1 to 16.
  Scattering(std::size_t bytes, std::mt19937& random) {
    const std::size_t unit = std::size_t{1} << random() % 5;
    const std::size_t largest = std::size_t{4} << random() % 11;
    while (bytes > 0) {
      Shape run{arena_bytes_ + unit * (random() % 4), std::min(bytes, unit * (random() % largest))};
      run.count = std::min<std::size_t>(random() % 2 == 0 ? 1 : random() % 40, bytes / std::max(run.bytes, unit) + 1);
      if (run.count * run.bytes > bytes) run.count--;
      run.stride = run.bytes + unit * (random() % 3);
      arena_bytes_ = run.offset + run.count * run.stride;
      bytes -= run.count * run.bytes;
      runs_.push_back(run);
    }
  }

  std::size_t arena_bytes() const { return arena_bytes_; }

  std::vector<StridedRun> runs(std::byte* arena) const {
    std::vector<StridedRun> placed;
    placed.reserve(runs_.size());
    for (const Shape& run : runs_) placed.push_back({arena + run.offset, run.bytes, run.count, run.stride});
    return placed;
  }

  Bytes blank_arena() const { return {arena_bytes_, std::byte{0xa5}}; }

  /// A blank arena with the message in its blocks.
  Bytes arena_with(const Bytes& message) const {
    Bytes arena = blank_arena();
    auto from = message.begin();
    for (const StridedRun& run : runs(arena.data())) {
      for (std::size_t i = 0; i < run.count; i++, from += static_cast<std::ptrdiff_t>(run.bytes)) {
        std::copy_n(from, run.bytes, run.address + i * run.stride);
      }
    }
    return arena;
  }

 private:
  struct Shape {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::size_t count = 0;
    std::size_t stride = 0;
  };

  std::size_t arena_bytes_ = 0;
  std::vector<Shape> runs_;
};

inline Bytes encode_on_host(Bytes message) {
  const StridedRun run{message.data(), message.size()};
  Bytes encoded(codec::max_encoded_bytes(message.size()), std::byte{0xee});
  const std::size_t size = codec::encode({&run, 1}, encoded).value();
  return {encoded.begin(), encoded.begin() + static_cast<std::ptrdiff_t>(size)};
}

inline codec::TileEntry entry_of(const Bytes& encoded, std::size_t tile) {
  std::uint32_t word = 0;
  std::memcpy(&word, &encoded.at(4 * tile), 4);
  return codec::TileEntry::unpack(word);
}

/// The encoded tiles in the order of the message, which is the same for every encoder.
inline std::vector<Bytes> tiles_of(const Bytes& encoded, std::size_t message_bytes) {
  std::vector<Bytes> tiles;
  for (std::size_t tile = 0; tile < codec::tile_count(message_bytes); tile++) {
    const codec::TileEntry entry = entry_of(encoded, tile);
    if (entry.offset + entry.bytes > encoded.size()) throw std::out_of_range("a tile lies past the encoding");
    tiles.emplace_back(encoded.begin() + entry.offset, encoded.begin() + entry.offset + entry.bytes);
  }
  return tiles;
}

/// One fault, mostly where it changes the lengths that a decoder works out. The encoding is not empty.
inline Bytes damage(Bytes encoded, std::size_t message_bytes, std::mt19937& random) {
  const std::size_t tile = random() % codec::tile_count(message_bytes);
  const codec::TileEntry entry = entry_of(encoded, tile);
  const auto flip = [&](std::size_t at) { encoded[at] ^= static_cast<std::byte>(1U << random() % 8); };
  const std::size_t at = random() % encoded.size();
  switch (random() % 6) {
    case 0: flip(4 * tile + random() % 4); break;
    case 1: flip(entry.offset + entry.bytes - codec::kTrailerBytes); break;
    case 2: return {encoded.begin(), encoded.begin() + static_cast<std::ptrdiff_t>(at)};
    case 3: std::memset(&encoded[at], 0xff, std::min<std::size_t>(random() % 2000, encoded.size() - at)); break;
    case 4: std::memset(&encoded[at], 0, std::min<std::size_t>(random() % 200, encoded.size() - at)); break;
    default: flip(at);
  }
  return encoded;
}

}  // namespace railyard::test
