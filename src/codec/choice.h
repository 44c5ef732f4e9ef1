// How an encoder chooses a tile's code from a sample of its floats. The host and the GPU share these rules, and so give
// the same bytes for a tile. A decoder needs none of them. Both nvcc and the host compiler read this file.
#pragma once

#include <cstdint>

#include "codec/format.h"

namespace railyard::codec {

inline constexpr std::uint32_t kSamples = 128;
inline constexpr std::uint32_t kStartsPerScheme = 8;
inline constexpr std::uint32_t kCandidates = kSchemes * kStartsPerScheme;
/// A tile of one granule cannot shrink.
inline constexpr std::uint32_t kLeastCodedBytes = kGranuleBytes + 1;

/// Which float is sample `i`. The steps are uneven, so that the samples fall into all columns of a matrix.
RY_HOST_DEVICE constexpr std::uint32_t sample_position(std::uint32_t i, std::uint32_t floats) {
  constexpr std::uint32_t kStep = kTileFloats / kSamples;
  return (i * kStep + (i * 7 + i / 16) % kStep) * floats / kTileFloats;
}

RY_HOST_DEVICE constexpr std::uint32_t symbol_of(std::uint32_t bits) { return bits >> 7 & 0xff; }

/// A code, and how many bits the sample would take in it. Of two choices, the one with the lower `key` is better.
struct Choice {
  std::uint32_t key;

  RY_HOST_DEVICE static constexpr Choice make(std::uint32_t bits, const Trailer& code) {
    return {bits << 16 | code.pack()};
  }
  RY_HOST_DEVICE constexpr std::uint32_t bits() const { return key >> 16; }
  RY_HOST_DEVICE constexpr Trailer code() const { return Trailer::unpack(key & 0xffff); }
  RY_HOST_DEVICE constexpr bool shrinks() const { return bits() < kSamples * 31 / 2; }
  /// Floats that are read one byte off do not shrink this well, so the other alignment need not be tried.
  RY_HOST_DEVICE constexpr bool is_convincing() const { return !code().sparse && bits() < kSamples * 25 / 2; }
};

/// The symbols of the sampled floats that are not zero.
struct Sample {
  const std::uint8_t* up_to;  ///< For each of the 256 symbols, how many are no greater.
  bool odd;

  RY_HOST_DEVICE constexpr std::uint32_t size() const { return up_to[255]; }
  RY_HOST_DEVICE constexpr std::uint32_t count_below(int symbol) const {
    return symbol <= 0 ? 0 : up_to[symbol > 255 ? 255 : symbol - 1];
  }

  RY_HOST_DEVICE constexpr int median() const {
    int symbol = 0;
    for (int step = 128; step > 0; step /= 2) symbol += 2U * up_to[symbol + step - 1] < size() ? step : 0;
    return symbol;
  }

  /// Candidate `i` of kCandidates, which are the schemes with their first window at several places near the median.
  RY_HOST_DEVICE constexpr Choice rate(std::uint32_t i, int middle) const {
    const std::uint32_t scheme = i / kStartsPerScheme;
    const int shift = (static_cast<int>(i % kStartsPerScheme) - 3) * (scheme == 3 ? 2 : 1);
    const int start = middle - static_cast<int>(level_of(scheme, 0, 0).escape() / 2) + shift;
    std::uint32_t bits = 8 * size();
    std::uint32_t left = size();
    for (std::uint32_t l = 0; l < kMaxLevels; l++) {
      const Level level = level_of(scheme, start, l);
      if (level.width == 0) break;
      bits += level.width * left;
      const int end = level.first + static_cast<int>(level.inner + level.escape());
      left = size() - (count_below(end) - count_below(level.first));
    }
    // The mask costs a bit for every float, and without it a zero passes through all the levels.
    const std::uint32_t bits_of_zeros = 24 * (kSamples - size());
    const bool sparse = bits_of_zeros > kSamples;
    bits += 8 * left + (sparse ? kSamples : bits_of_zeros);
    return Choice::make(bits, {odd, sparse, static_cast<std::uint8_t>(scheme), static_cast<std::uint8_t>(start), 0, 0});
  }
};

}  // namespace railyard::codec
