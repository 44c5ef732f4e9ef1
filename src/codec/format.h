// The encoding of a message. Both nvcc and the host compiler read this file.
//
// The exponents of a tensor's floats crowd around a few values, while their signs and mantissas are nearly random. So
// each 16-bit float is split into two bytes: its symbol, which is bits 14 to 7, and the rest, which is the sign and
// bits 6 to 0. Only symbols are coded. For bf16 the symbol is the exponent, and for fp16 it also has three bits of the
// mantissa.
//
// A message is cut into tiles, which are coded independently. The encoding begins with an index of one little-endian
// TileEntry for each tile. The tiles follow in any order. The index and each tile are padded to kGranuleBytes. The size
// of an encoded tile tells its kind: none for a tile of zeros, the tile's own size if it is stored as it is, and
// anything between for a coded tile, which holds:
//
//   mask      only if the tile is sparse: a bit for each float, set unless all its bits are zero; padded to a granule.
//             The parts below leave out the floats whose bit is clear.
//   rests     a byte for each float, padded to 4 bytes
//   levels    for each level of the tile's scheme, a code of `width` bits for each symbol that reaches the level, as
//             `width` planes of one bit a symbol, lowest first, each padded to 4 bytes
//   escapes   the symbols that no level could code, a byte each
//   trailer   the last 4 bytes of the last granule
//
// Each level codes the symbols of a window that encloses the window of the level before. The code whose bits are all
// set passes a symbol on to the next level. So the commonest symbols take the fewest bits, as in a Huffman code, yet
// every step works on whole vectors. Encoders fill padding with zeros.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define RY_HOST_DEVICE __host__ __device__
#else
#define RY_HOST_DEVICE
#endif

namespace railyard::codec {

/// The longest message.
inline constexpr std::uint32_t kMaxBytes = 16U << 20;
inline constexpr std::uint32_t kTileBytes = 8192;
inline constexpr std::uint32_t kTileFloats = kTileBytes / 2;
inline constexpr std::uint32_t kGranuleBytes = 16;
inline constexpr std::uint32_t kTrailerBytes = 4;

RY_HOST_DEVICE constexpr std::uint32_t round_up(std::uint32_t value, std::uint32_t unit) {
  return (value + unit - 1) / unit * unit;
}
RY_HOST_DEVICE constexpr std::uint32_t tile_count(std::uint32_t bytes) { return (bytes + kTileBytes - 1) / kTileBytes; }
RY_HOST_DEVICE constexpr std::uint32_t tile_bytes(std::uint32_t bytes, std::uint32_t tile) {
  return bytes - tile * kTileBytes < kTileBytes ? bytes - tile * kTileBytes : kTileBytes;
}
RY_HOST_DEVICE constexpr std::uint32_t stored_bytes(std::uint32_t bytes) { return round_up(bytes, kGranuleBytes); }
RY_HOST_DEVICE constexpr std::uint32_t index_bytes(std::uint32_t bytes) { return stored_bytes(4 * tile_count(bytes)); }
RY_HOST_DEVICE constexpr std::uint32_t plane_bytes(std::uint32_t symbols) { return round_up(symbols, 32) / 8; }
RY_HOST_DEVICE constexpr std::uint32_t mask_bytes(std::uint32_t floats) { return stored_bytes(plane_bytes(floats)); }

/// No encoding of a message of `bytes`, which is at most kMaxBytes, is larger.
RY_HOST_DEVICE constexpr std::uint32_t max_encoded_bytes(std::uint32_t bytes) {
  return index_bytes(bytes) + stored_bytes(bytes);
}

/// Whether a message of `bytes` can have an encoding of that size, which then holds the whole index.
constexpr bool sizes_agree(std::uint64_t encoded_bytes, std::uint64_t bytes) {
  return bytes <= kMaxBytes && encoded_bytes >= index_bytes(bytes) && encoded_bytes <= max_encoded_bytes(bytes);
}

/// Where an encoded tile lies. Packed, the low 10 bits are its size and the others its offset, both in granules.
struct TileEntry {
  std::uint32_t offset;
  std::uint32_t bytes;

  RY_HOST_DEVICE constexpr std::uint32_t pack() const { return offset / kGranuleBytes << 10 | bytes / kGranuleBytes; }
  RY_HOST_DEVICE static constexpr TileEntry unpack(std::uint32_t word) {
    return {(word >> 10) * kGranuleBytes, (word & 1023) * kGranuleBytes};
  }
  RY_HOST_DEVICE constexpr bool is_valid(std::uint32_t plain_bytes, std::uint32_t encoded_bytes) const {
    return bytes <= stored_bytes(plain_bytes) && offset + bytes <= encoded_bytes;
  }
};

inline constexpr std::uint32_t kSchemes = 4;
inline constexpr std::uint32_t kMaxLevels = 4;

/// One level of a scheme. Its first `below` codes stand for the symbols from `first` on. The others stand for those
/// after the `inner` symbols that earlier levels code. Symbols count modulo 256.
struct Level {
  std::uint32_t width;  ///< Zero past the scheme's last level.
  int first;
  std::uint32_t below;
  std::uint32_t inner;

  RY_HOST_DEVICE constexpr std::uint32_t escape() const { return (1U << width) - 1; }
};

/// Scheme 0 suits bf16, 1 and 2 suit bf16 of mixed scales, and 3 suits fp16. Exponents thin out more slowly below the
/// commonest than above, so windows grow mostly downwards. `start` is the first symbol of level 0.
RY_HOST_DEVICE constexpr Level level_of(std::uint32_t scheme, int start, std::uint32_t level) {
  const std::uint32_t width = scheme + 2;
  const std::uint32_t codes = (1U << width) - 1;
  if (level == 0) return {width, start, codes, 0};
  if (level >= (scheme == 0 ? kMaxLevels : 2)) return {0, 0, 0, 0};
  const std::uint32_t below = level == 3 ? codes : codes - (1U << scheme);
  const int earlier = static_cast<int>((level - 1) * (codes - (1U << scheme)));
  return {width, start - earlier - static_cast<int>(below), below, level * codes};
}

/// Packed, its bytes are the flags, `start`, `lead` and `tail`. The flags are `odd`, `sparse` and two bits of `scheme`,
/// from bit 0 on, and four zeros.
struct Trailer {
  bool odd;  ///< The floats begin at the tile's second byte.
  bool sparse;
  std::uint8_t scheme;
  std::uint8_t start;
  std::uint8_t lead;  ///< The byte before the floats, if there is one.
  std::uint8_t tail;  ///< The byte after them, if there is one.

  RY_HOST_DEVICE constexpr std::uint32_t floats(std::uint32_t bytes) const { return (bytes - (odd ? 1 : 0)) / 2; }
  RY_HOST_DEVICE constexpr bool has_tail(std::uint32_t bytes) const { return (bytes % 2 == 1) != odd; }

  RY_HOST_DEVICE constexpr std::uint32_t pack() const {
    return (odd ? 1U : 0U) | (sparse ? 2U : 0U) | scheme << 2 | start << 8 | lead << 16 | std::uint32_t{tail} << 24;
  }
  RY_HOST_DEVICE static constexpr bool is_valid(std::uint32_t word) { return (word & 0xf0) == 0; }
  RY_HOST_DEVICE static constexpr Trailer unpack(std::uint32_t word) {
    return {(word & 1) != 0,
            (word & 2) != 0,
            static_cast<std::uint8_t>(word >> 2 & 3),
            static_cast<std::uint8_t>(word >> 8),
            static_cast<std::uint8_t>(word >> 16),
            static_cast<std::uint8_t>(word >> 24)};
  }
};

}  // namespace railyard::codec
