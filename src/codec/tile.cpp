// Highway compiles this file once for each instruction set, by including it again, and picks one at run time.
#include "codec/tile.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

// The code needs vectors of 16 or 32 bytes, so the fallback must be the emulated vectors and not single lanes.
#define HWY_BROKEN_EMU128 0
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_SSSE3 | HWY_NEON | HWY_EMU128))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace railyard::codec::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::uint32_t;
using std::uint8_t;

static_assert(std::endian::native == std::endian::little);

/// Loops run over whole groups, which are what 4 bytes of a plane cover.
constexpr uint32_t kGroup = 32;
constexpr hn::CappedTag<uint8_t, kGroup> kBytes;
constexpr hn::FixedTag<uint8_t, 8> kOctet;
constexpr uint32_t kLanes = hn::MaxLanes(kBytes);

struct alignas(64) ByteForEachFloat {
  uint8_t at[kTileFloats + 2 * kGroup];
};
struct alignas(64) BitForEachFloat {
  uint8_t at[kTileFloats / 8 + 8];
};

/// For each mask of 8 lanes, the shuffles that pack its lanes together and that spread them out again. Highway has
/// the second operation only from version 1.0.4 on.
struct Shuffles {
  uint8_t pack[256][8] = {};
  uint8_t spread[256][8] = {};

  constexpr Shuffles() {
    for (uint32_t mask = 0; mask < 256; mask++) {
      uint8_t packed = 0;
      for (uint8_t lane = 0; lane < 8; lane++) {
        const bool set = (mask >> lane & 1) != 0;
        spread[mask][lane] = set ? packed : 0x80;
        if (set) pack[mask][packed++] = lane;
      }
    }
  }
};
alignas(64) constexpr Shuffles kShuffles;

uint32_t load_word(const uint8_t* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

/// Moves the bytes whose bit is set to the front, and counts them.
uint32_t pack_bytes(uint8_t* bytes, uint32_t count, const uint8_t* mask) {
  uint8_t* to = bytes;
  for (std::size_t i = 0; i < plane_bytes(count); i += 4) {
#pragma GCC unroll 4
    for (std::size_t k = 0; k < 4; k++) {
      const uint8_t bits = mask[i + k];
      const auto shuffle = hn::LoadU(kOctet, kShuffles.pack[bits]);
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(kOctet, bytes + 8 * (i + k)), shuffle), kOctet, to);
      to += hwy::PopCount(bits);
    }
  }
  return to - bytes;
}

/// The reverse, with zeros where the bit is clear.
void spread_bytes(const uint8_t* from, const uint8_t* mask, uint8_t* bytes, uint32_t count) {
  for (std::size_t i = 0; i < plane_bytes(count); i += 4) {
#pragma GCC unroll 4
    for (std::size_t k = 0; k < 4; k++) {
      const uint8_t bits = mask[i + k];
      const auto shuffle = hn::LoadU(kOctet, kShuffles.spread[bits]);
      hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(kOctet, from), shuffle), kOctet, bytes + 8 * (i + k));
      from += hwy::PopCount(bits);
    }
  }
}

/// Sets `common` to the bits that are set in all the planes, and counts them.
uint32_t intersect_planes(const uint8_t* planes, uint32_t width, uint32_t count, uint8_t* common) {
  const std::size_t stride = plane_bytes(count);
  uint32_t set = 0;
  for (std::size_t i = 0; i < stride; i += 4) {
    uint32_t word = load_word(planes + i);
    for (uint32_t bit = 1; bit < width; bit++) word &= load_word(planes + bit * stride + i);
    std::memcpy(common + i, &word, sizeof(word));
    set += hwy::PopCount(word);
  }
  return set;
}

void split_floats(const uint8_t* floats, uint32_t count, uint8_t* symbols, uint8_t* rests) {
  const auto sign = hn::Set(kBytes, 0x80);
  for (std::size_t i = 0; i < round_up(count, kGroup); i += kLanes) {
    const auto first = hn::LoadU(kBytes, floats + 2 * i);
    const auto second = hn::LoadU(kBytes, floats + 2 * i + kLanes);
    const auto low = hn::ConcatEven(kBytes, second, first);
    const auto high = hn::ConcatOdd(kBytes, second, first);
    hn::StoreU(hn::Or(hn::Add(high, high), hn::ShiftRight<7>(low)), kBytes, symbols + i);
    hn::StoreU(hn::Or(hn::And(sign, high), hn::AndNot(sign, low)), kBytes, rests + i);
  }
}

void join_floats(const uint8_t* symbols, const uint8_t* rests, uint8_t* floats, uint32_t count) {
  const auto sign = hn::Set(kBytes, 0x80);
  for (std::size_t i = 0; i < round_up(count, kGroup); i += kLanes) {
    const auto symbol = hn::LoadU(kBytes, symbols + i);
    const auto rest = hn::LoadU(kBytes, rests + i);
    const auto low = hn::Or(hn::ShiftLeft<7>(symbol), hn::AndNot(sign, rest));
    const auto high = hn::Or(hn::ShiftRight<1>(symbol), hn::And(sign, rest));
    hn::StoreInterleaved2(low, high, kBytes, floats + 2 * i);
  }
}

/// Writes the mask of a sparse tile, leaves out the zeros, and counts the others.
uint32_t drop_zeros(uint8_t* symbols, uint8_t* rests, uint32_t count, uint8_t* mask) {
  std::memset(mask, 0, mask_bytes(count));
  for (std::size_t i = 0; i < round_up(count, kGroup); i += kLanes) {
    const auto bits = hn::Or(hn::LoadU(kBytes, symbols + i), hn::LoadU(kBytes, rests + i));
    hn::StoreMaskBits(kBytes, hn::Not(hn::Eq(bits, hn::Zero(kBytes))), mask + i / 8);
  }
  pack_bytes(rests, count, mask);
  return pack_bytes(symbols, count, mask);
}

/// Writes a level's planes, and leaves in `symbols` those that escape, which it counts.
template <uint32_t kWidth>
uint32_t encode_level(const Level& level, uint8_t* symbols, uint32_t count, uint8_t* planes) {
  const auto first = hn::Set(kBytes, static_cast<uint8_t>(level.first));
  const auto below = hn::Set(kBytes, static_cast<uint8_t>(level.below));
  const auto inner = hn::Set(kBytes, static_cast<uint8_t>(level.inner));
  const auto escape = hn::Set(kBytes, static_cast<uint8_t>(level.escape()));
  const std::size_t stride = plane_bytes(count);
  std::memset(symbols + count, level.first, kGroup);  // which has the code 0
  BitForEachFloat escaped;
  for (std::size_t i = 0; i < stride; i += kLanes / 8) {
    const auto place = hn::Sub(hn::LoadU(kBytes, symbols + 8 * i), first);
    // No symbol of the inner window gets here, so a place is either under `below` or at least `below` + `inner`.
    const auto code = hn::Min(hn::Max(hn::Min(place, below), hn::SaturatedSub(place, inner)), escape);
#pragma GCC unroll 5
    for (uint32_t bit = 0; bit < kWidth; bit++) {
      hn::StoreMaskBits(kBytes, hn::TestBit(code, hn::Set(kBytes, 1U << bit)), planes + bit * stride + i);
    }
    hn::StoreMaskBits(kBytes, hn::Eq(code, escape), escaped.at + i);
  }
  return pack_bytes(symbols, count, escaped.at);
}

/// Fills in the symbols that the level codes, between those that escaped it.
template <uint32_t kWidth>
void decode_level(const Level& level, const uint8_t* planes, uint8_t* symbols, uint32_t count) {
  const auto first = hn::Set(kBytes, static_cast<uint8_t>(level.first));
  const auto below = hn::Set(kBytes, static_cast<uint8_t>(level.below));
  const auto inner = hn::Set(kBytes, static_cast<uint8_t>(level.inner));
  const auto escape = hn::Set(kBytes, static_cast<uint8_t>(level.escape()));
  const std::size_t stride = plane_bytes(count);
  for (std::size_t i = 0; i < stride; i += kLanes / 8) {
    auto code = hn::Zero(kBytes);
#pragma GCC unroll 5
    for (uint32_t bit = 0; bit < kWidth; bit++) {
      const auto set = hn::LoadMaskBits(kBytes, planes + bit * stride + i);
      code = hn::Or(code, hn::IfThenElseZero(set, hn::Set(kBytes, 1U << bit)));
    }
    const auto symbol = hn::Add(hn::Add(first, code), hn::IfThenZeroElse(hn::Lt(code, below), inner));
    const auto escaped = hn::LoadU(kBytes, symbols + 8 * i);
    hn::StoreU(hn::IfThenElse(hn::Eq(code, escape), escaped, symbol), kBytes, symbols + 8 * i);
  }
}

// By scheme.
constexpr std::array kLevelEncoders = {encode_level<2>, encode_level<3>, encode_level<4>, encode_level<5>};
constexpr std::array kLevelDecoders = {decode_level<2>, decode_level<3>, decode_level<4>, decode_level<5>};

uint32_t encode_floats(const uint8_t* tile, uint32_t bytes, Trailer trailer, uint8_t* out) {
  if (trailer.odd) trailer.lead = tile[0];
  if (trailer.has_tail(bytes)) trailer.tail = tile[bytes - 1];
  uint32_t count = trailer.floats(bytes);
  const uint8_t* floats = tile + (trailer.odd ? 1 : 0);
  TileBuffer padded;
  if (count % kGroup != 0) {
    std::memcpy(padded.bytes, floats, 2 * count);
    std::memset(padded.bytes + 2 * count, 0, 2 * kGroup);
    floats = padded.bytes;
  }

  ByteForEachFloat symbols;
  uint8_t* end = out + (trailer.sparse ? mask_bytes(count) : 0);
  split_floats(floats, count, symbols.at, end);
  if (trailer.sparse) count = drop_zeros(symbols.at, end, count, out);
  if (count == 0 && trailer.lead == 0 && trailer.tail == 0) return 0;
  std::memset(end + count, 0, 4);
  end += round_up(count, 4);

  for (uint32_t l = 0; l < kMaxLevels; l++) {
    const Level level = level_of(trailer.scheme, trailer.start, l);
    if (level.width == 0) break;
    uint8_t* const planes = std::exchange(end, end + level.width * plane_bytes(count));
    count = kLevelEncoders[trailer.scheme](level, symbols.at, count, planes);
  }
  std::memcpy(end, symbols.at, count);
  end += count;
  std::memset(end, 0, kGranuleBytes);
  const uint32_t size = stored_bytes(end - out + kTrailerBytes);
  const uint32_t word = trailer.pack();
  std::memcpy(out + size - kTrailerBytes, &word, kTrailerBytes);
  return std::min(size, stored_bytes(bytes));
}

/// The parts of a coded tile.
struct Parts {
  struct Planes {
    const uint8_t* first;
    uint32_t symbols;
    BitForEachFloat escaped;
  };

  const uint8_t* rests;
  std::array<Planes, kMaxLevels> levels;
  uint32_t level_count;
  const uint8_t* escapes;
};

/// False unless each part lies within the first `size` bytes, and none passes on more than it got.
bool find_parts(const uint8_t* in, uint32_t size, const Trailer& trailer, uint32_t floats, Parts& parts) {
  uint32_t count = floats;
  uint32_t at = 0;
  if (trailer.sparse) {
    at = mask_bytes(floats);
    if (at > size) return false;
    count = intersect_planes(in, 1, floats, parts.levels[0].escaped.at);
    if (count > floats) return false;
  }
  parts.rests = in + at;
  at += round_up(count, 4);
  for (parts.level_count = 0; parts.level_count < kMaxLevels; parts.level_count++) {
    const uint32_t width = level_of(trailer.scheme, trailer.start, parts.level_count).width;
    if (width == 0) break;
    Parts::Planes& planes = parts.levels[parts.level_count];
    planes.first = in + at;
    planes.symbols = count;
    at += width * plane_bytes(count);
    if (at > size) return false;
    count = intersect_planes(planes.first, width, count, planes.escaped.at);
    if (count > planes.symbols) return false;
  }
  parts.escapes = in + at;
  return at + count <= size;
}

bool decode_floats(const uint8_t* in, uint32_t encoded_bytes, uint8_t* tile, uint32_t bytes) {
  const uint32_t word = load_word(in + encoded_bytes - kTrailerBytes);
  const Trailer trailer = Trailer::unpack(word);
  const uint32_t count = trailer.floats(bytes);
  Parts parts;
  if (!Trailer::is_valid(word) || !find_parts(in, encoded_bytes - kTrailerBytes, trailer, count, parts)) return false;

  std::array<ByteForEachFloat, 2> by_turns;
  const uint8_t* symbols = parts.escapes;
  for (uint32_t l = parts.level_count; l-- > 0;) {
    const Parts::Planes& planes = parts.levels[l];
    uint8_t* const wider = by_turns[l % 2].at;
    spread_bytes(symbols, planes.escaped.at, wider, planes.symbols);
    kLevelDecoders[trailer.scheme](level_of(trailer.scheme, trailer.start, l), planes.first, wider, planes.symbols);
    symbols = wider;
  }
  const uint8_t* rests = parts.rests;
  if (trailer.sparse) {
    spread_bytes(symbols, in, by_turns[1].at, count);
    spread_bytes(rests, in, by_turns[0].at, count);
    symbols = by_turns[1].at;
    rests = by_turns[0].at;
  }

  uint8_t* const floats = tile + (trailer.odd ? 1 : 0);
  const uint32_t whole = count / kGroup * kGroup;
  join_floats(symbols, rests, floats, whole);
  uint8_t last_group[2 * kGroup];
  join_floats(symbols + whole, rests + whole, last_group, count - whole);
  std::memcpy(floats + 2 * whole, last_group, 2 * (count - whole));
  if (trailer.odd) tile[0] = trailer.lead;
  if (trailer.has_tail(bytes)) tile[bytes - 1] = trailer.tail;
  return true;
}

}  // namespace
}  // namespace railyard::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace railyard::codec {
namespace {

HWY_EXPORT(encode_floats);
HWY_EXPORT(decode_floats);

Choice choose_at(const std::uint8_t* tile, std::uint32_t bytes, bool odd) {
  const std::uint32_t floats = Trailer{.odd = odd}.floats(bytes);
  std::array<std::uint8_t, 256> counts{};
  for (std::uint32_t i = 0; i < kSamples; i++) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, tile + (odd ? 1 : 0) + 2 * sample_position(i, floats), sizeof(bits));
    counts[symbol_of(bits)] += bits != 0 ? 1 : 0;
  }
  // No sum passes kSamples, so one multiplication gives eight running sums.
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  std::uint64_t sums = 0;
  for (std::size_t i = 0; i < counts.size(); i += sizeof(sums)) {
    std::uint64_t eight = 0;
    std::memcpy(&eight, &counts[i], sizeof(eight));
    sums = (eight + (sums >> 56)) * kEachByte;
    std::memcpy(&counts[i], &sums, sizeof(sums));
  }
  const Sample sample{counts.data(), odd};
  const int median = sample.median();
  Choice best{UINT32_MAX};
#pragma GCC unroll 32
  for (std::uint32_t i = 0; i < kCandidates; i++) best.key = std::min(best.key, sample.rate(i, median).key);
  return best;
}

}  // namespace

Choice choose_code(const std::uint8_t* tile, std::uint32_t bytes) {
  const Choice even = choose_at(tile, bytes, false);
  return even.is_convincing() ? even : Choice{std::min(even.key, choose_at(tile, bytes, true).key)};
}

std::uint32_t encode_tile(const std::uint8_t* tile, std::uint32_t bytes, TileBuffer& out) {
  if (bytes < kLeastCodedBytes) return stored_bytes(bytes);
  const Choice choice = choose_code(tile, bytes);
  if (!choice.shrinks()) return stored_bytes(bytes);
  return HWY_DYNAMIC_DISPATCH(encode_floats)(tile, bytes, choice.code(), out.bytes);
}

bool decode_tile(const TileBuffer& in, std::uint32_t encoded_bytes, std::uint8_t* tile, std::uint32_t bytes) {
  return HWY_DYNAMIC_DISPATCH(decode_floats)(in.bytes, encoded_bytes, tile, bytes);
}

}  // namespace railyard::codec
#endif
