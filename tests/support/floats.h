// Arrays of 16-bit floats that look like tensors.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace railyard::test {

/// Nearly normal numbers with a mean of 0 and a deviation of 1, cheap enough for megabytes in a sanitized build.
class NormalNumbers {
 public:
  explicit NormalNumbers(std::uint64_t seed) : state_(seed * 0x2545f4914f6cdd1d + 1) {}

  float operator()() {
    state_ += 0x9e3779b97f4a7c15;
    std::uint64_t word = (state_ ^ state_ >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    word ^= word >> 31;
    const auto sum = (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48);
    return (static_cast<float>(sum) - 131070.5F) / 37837;
  }

 private:
  std::uint64_t state_;
};

inline std::uint16_t to_bf16(float value) { return std::bit_cast<std::uint32_t>(value) >> 16; }

/// For values under 65,504. Scaling moves the exponent into fp16's range, subnormal numbers included.
inline std::uint16_t to_fp16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
  return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}

/// `bytes` bytes, which may be an odd number, of the 16-bit words that `next` returns.
template <class Next>
std::vector<std::byte> words_of(std::size_t bytes, Next next) {
  std::vector<std::byte> data(bytes + 1);
  std::byte* const out = data.data();
  for (std::size_t at = 0; at < bytes; at += 2) {
    const std::uint16_t word = next();
    out[at] = static_cast<std::byte>(word);
    out[at + 1] = static_cast<std::byte>(word >> 8);
  }
  data.pop_back();
  return data;
}

/// Like the weights of a model. The codec shrinks them by about 1.49.
inline std::vector<std::byte> normal_bf16(std::size_t bytes, std::uint64_t seed) {
  NormalNumbers normal(seed);
  return words_of(bytes, [&] { return to_bf16(0.02F * normal()); });
}

}  // namespace railyard::test
