#include "tools/bench/pattern.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

namespace railyard::bench {
namespace {

/// The two low bits of each byte count pages.
std::uint64_t pattern_word(std::uint64_t seed, std::uint64_t offset) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  return (random_at(seed, offset / 8) & ~(3 * kEachByte)) | (offset / kPatternPage % 4 * kEachByte);
}

/// Draws from a normal distribution with a deviation of 0.02. Each is a sum of twelve uniform numbers, which, unlike
/// the standard library's distributions, comes out alike on every machine.
std::vector<std::uint16_t> draw_weights() {
  std::vector<std::uint16_t> weights(65536);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    std::int64_t sum = -(std::int64_t{6} << 32);
    for (std::uint64_t term = 0; term < 12; ++term) sum += static_cast<std::int64_t>(random_at(term << 32, i) >> 32);
    const auto weight = static_cast<float>(static_cast<double>(sum) * (0.02 / 0x1p32));
    weights[i] = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(weight) >> 16);
  }
  return weights;
}

std::uint64_t weights_word(std::uint64_t seed, std::uint64_t offset) {
  static const std::vector<std::uint16_t> weights = draw_weights();
  const std::uint64_t random = random_at(seed, offset / 8);
  std::uint64_t word = 0;
  for (int shift = 0; shift < 64; shift += 16) word |= std::uint64_t{weights[random >> shift & 0xffff]} << shift;
  return word;
}

/// The seed chooses the page at which it starts.
void repeat_file(const std::string& file, std::uint64_t seed, std::uint64_t offset, std::span<std::byte> out) {
  for (std::size_t at = (seed % file.size() * kPatternPage + offset) % file.size(); !out.empty(); at = 0)
    out = out.subspan(file.copy(reinterpret_cast<char*>(out.data()), out.size(), at));
}

}  // namespace

std::uint64_t random_at(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

void generate_pattern(std::uint64_t seed, std::uint64_t offset, std::span<std::byte> out, const Data& data) {
  if (data.kind == Data::Kind::file) return repeat_file(*data.file, seed, offset, out);
  std::byte* to = out.data();
  for (std::size_t left = out.size(); left > 0;) {
    const std::uint64_t word = data.kind == Data::Kind::bf16 ? weights_word(seed, offset) : pattern_word(seed, offset);
    std::size_t taken = 8;
    if (offset % 8 == 0 && left >= 8) {
      std::memcpy(to, &word, 8);
    } else {
      taken = std::min<std::size_t>(8 - offset % 8, left);
      std::memcpy(to, reinterpret_cast<const std::byte*>(&word) + offset % 8, taken);
    }
    to += taken;
    offset += taken;
    left -= taken;
  }
}

}  // namespace railyard::bench
