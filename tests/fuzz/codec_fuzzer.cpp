// The compressed payload of a chunk. The input is tried as an encoding, as a message, and as damage to an encoding.
#include <algorithm>
#include <vector>

#include "base/error.h"
#include "codec/codec.h"

namespace railyard::codec {
namespace {

using Bytes = std::vector<std::byte>;

/// A message in blocks that are allocated one by one, so that the sanitizer sees any access between them.
struct Blocks {
  Blocks(std::size_t bytes, std::size_t block_bytes) {
    for (std::size_t at = 0; at < bytes; at += block_bytes) {
      Bytes& block = blocks.emplace_back(std::min(block_bytes, bytes - at));
      runs.push_back({block.data(), block.size()});
    }
  }

  std::vector<Bytes> blocks;
  std::vector<StridedRun> runs;
};

Bytes round_trip(const Blocks& message, std::size_t block_bytes) {
  const std::size_t bytes = total_bytes(message.runs);
  RY_ASSERT(estimate_ratio(message.runs) > 0);
  Bytes room(max_encoded_bytes(bytes));
  const std::optional<std::size_t> size = encode(message.runs, room);
  RY_ASSERT(size.has_value());
  Bytes encoded(room.data(), room.data() + *size);
  const Blocks decoded(bytes, block_bytes);
  RY_ASSERT(decode(encoded, decoded.runs).ok());
  RY_ASSERT(decoded.blocks == message.blocks);
  return encoded;
}

void try_input(std::size_t bytes, std::size_t block_bytes, std::span<const std::byte> input) {
  Blocks message(bytes, block_bytes);
  if (decode(input, message.runs).ok()) round_trip(message, block_bytes);

  // Repeating the input makes a message that shrinks.
  std::size_t at = 0;
  for (Bytes& block : message.blocks) {
    for (std::byte& byte : block) byte = input[at++ % input.size()];
  }
  Bytes encoded = round_trip(message, block_bytes);
  for (at = 0; at + 3 <= std::min<std::size_t>(input.size(), 12) && !encoded.empty(); at += 3) {
    const std::size_t from_end = static_cast<std::size_t>(input[at]) << 8 | static_cast<std::size_t>(input[at + 1]);
    encoded[encoded.size() - 1 - from_end % encoded.size()] ^= input[at + 2];
    (void)decode(encoded, message.runs);
  }
}

}  // namespace
}  // namespace railyard::codec

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 4) return 0;
  const std::size_t bytes = (data[0] | data[1] << 8) % (2 * railyard::codec::kTileBytes + 100);
  railyard::codec::try_input(bytes, 61 + 67 * data[2], std::as_bytes(std::span(data, size).subspan(3)));
  return 0;
}
