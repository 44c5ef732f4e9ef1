// Codes one tile on the host, with the widest vectors that the processor has.
#pragma once

#include <cstdint>

#include "codec/choice.h"

namespace railyard::codec {

/// Room for a plain or an encoded tile, and for whole vectors to be read and written past its end. An encoder that has
/// chosen badly writes up to 27 bits for a float before it gives up.
struct alignas(64) TileBuffer {
  std::uint8_t bytes[2 * kTileBytes];
};

/// The best code for a tile of at least kLeastCodedBytes.
Choice choose_code(const std::uint8_t* tile, std::uint32_t bytes);

/// Returns the size of the encoded tile. If that is stored_bytes(bytes), the tile is to be stored and `out` is of no
/// use.
std::uint32_t encode_tile(const std::uint8_t* tile, std::uint32_t bytes, TileBuffer& out);

/// For a coded tile whose entry is valid. False if it is malformed.
bool decode_tile(const TileBuffer& in, std::uint32_t encoded_bytes, std::uint8_t* tile, std::uint32_t bytes);

}  // namespace railyard::codec
