// Test data: bytes that depend only on a seed and their position.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace railyard::bench {

/// Random bytes that lie one, two or three of these apart always differ.
inline constexpr std::uint64_t kPatternPage = 4096;

/// What the bytes are.
struct Data {
  enum class Kind : std::uint8_t {
    random,
    bf16,  ///< Normally distributed, as weights are.
    file,  ///< The contents of a file of the client's, repeated as needed.
  };

  Kind kind = Kind::random;
  std::uint64_t file_bytes = 0;
  std::shared_ptr<const std::string> file = {};  ///< A server has it once the client has sent it.
};

/// The `index`th number of the sequence that `seed` names (SplitMix64).
std::uint64_t random_at(std::uint64_t seed, std::uint64_t index);

/// Fills `out` with the pattern's bytes from `offset` on.
void generate_pattern(std::uint64_t seed, std::uint64_t offset, std::span<std::byte> out, const Data& data = {});

}  // namespace railyard::bench
