#include "codec/codec.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "codec/tile.h"
#include "railyard/limits.h"

namespace railyard::codec {
namespace {

static_assert(kMaxBytes >= limits::kMaxChunkBytes);

/// Walks through a message from its start. Callers ask for no more bytes than are left.
class MessageCursor {
 public:
  explicit MessageCursor(std::span<const StridedRun> runs) : run_(runs.data()) {}

  /// The next bytes, which it passes, if they lie in one block. Otherwise null.
  std::uint8_t* take_in_place(std::uint32_t bytes) {
    settle();
    if (run_->bytes - offset_ < bytes) return nullptr;
    return take_piece(bytes).data();
  }

  /// The next bytes, in place or gathered into `spare`.
  const std::uint8_t* read(std::uint32_t bytes, TileBuffer& spare) {
    if (const std::uint8_t* in_place = take_in_place(bytes)) return in_place;
    for (std::size_t done = 0; done < bytes;) {
      const std::span<std::uint8_t> piece = take_piece(bytes - done);
      std::memcpy(spare.bytes + done, piece.data(), piece.size());
      done += piece.size();
    }
    return spare.bytes;
  }

  void write(const void* from, std::uint32_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      const std::span<std::uint8_t> piece = take_piece(bytes - done);
      std::memcpy(piece.data(), static_cast<const std::uint8_t*>(from) + done, piece.size());
      done += piece.size();
    }
  }

  void skip(std::uint64_t bytes) {
    while (bytes > 0) {
      settle();
      const std::uint64_t step = std::min(bytes, (run_->count - block_) * run_->bytes - offset_);
      block_ += (offset_ + step) / run_->bytes;
      offset_ = (offset_ + step) % run_->bytes;
      bytes -= step;
    }
  }

 private:
  /// Moves on to a block that has bytes left.
  void settle() {
    if (offset_ == run_->bytes) {
      offset_ = 0;
      block_++;
    }
    for (; block_ >= run_->count || run_->bytes == 0; block_ = 0) run_++;
  }

  std::span<std::uint8_t> take_piece(std::size_t most) {
    settle();
    const std::span piece(reinterpret_cast<std::uint8_t*>(run_->address) + block_ * run_->stride + offset_,
                          std::min<std::size_t>(most, run_->bytes - offset_));
    offset_ += piece.size();
    return piece;
  }

  const StridedRun* run_;
  std::uint64_t block_ = 0;
  std::uint64_t offset_ = 0;
};

/// False if the tile is malformed.
bool decode_next(std::span<const std::byte> encoded, std::uint32_t plain_bytes, MessageCursor& cursor) {
  if (encoded.size() == stored_bytes(plain_bytes)) {
    cursor.write(encoded.data(), plain_bytes);
    return true;
  }
  TileBuffer spare;
  std::uint8_t* const in_place = cursor.take_in_place(plain_bytes);
  std::uint8_t* const plain = in_place != nullptr ? in_place : spare.bytes;
  if (encoded.empty()) {
    std::memset(plain, 0, plain_bytes);
  } else {
    // The copy gives vectors room to read past the end, and cannot change once it has been checked.
    TileBuffer coded;
    std::memcpy(coded.bytes, encoded.data(), encoded.size());
    if (!decode_tile(coded, encoded.size(), plain, plain_bytes)) return false;
  }
  if (in_place == nullptr) cursor.write(plain, plain_bytes);
  return true;
}

}  // namespace

std::optional<std::size_t> encode(std::span<const StridedRun> message, std::span<std::byte> out) {
  const std::uint64_t bytes = total_bytes(message);
  if (bytes > kMaxBytes || index_bytes(bytes) > out.size()) return std::nullopt;
  std::uint32_t end = index_bytes(bytes);
  std::fill_n(out.begin(), end, std::byte{0});
  MessageCursor cursor(message);
  TileBuffer gathered;
  TileBuffer coded;
  for (std::uint32_t tile = 0; tile < tile_count(bytes); tile++) {
    const std::uint32_t plain_bytes = tile_bytes(bytes, tile);
    const std::uint8_t* const plain = cursor.read(plain_bytes, gathered);
    const TileEntry entry{end, encode_tile(plain, plain_bytes, coded)};
    end += entry.bytes;
    if (end > out.size()) return std::nullopt;
    std::byte* const to = out.data() + entry.offset;
    if (entry.bytes == stored_bytes(plain_bytes)) {
      std::memcpy(to, plain, plain_bytes);
      std::memset(to + plain_bytes, 0, entry.bytes - plain_bytes);
    } else {
      std::memcpy(to, coded.bytes, entry.bytes);
    }
    const std::uint32_t word = entry.pack();
    std::memcpy(out.data() + tile * sizeof(word), &word, sizeof(word));
  }
  return end;
}

Status decode(std::span<const std::byte> encoded, std::span<const StridedRun> message) {
  const std::uint64_t bytes = total_bytes(message);
  if (!sizes_agree(encoded.size(), bytes)) {
    return fail(Code::corrupt, "{} compressed bytes cannot hold a message of {}", encoded.size(), bytes);
  }
  MessageCursor cursor(message);
  for (std::uint32_t tile = 0; tile < tile_count(bytes); tile++) {
    std::uint32_t word = 0;
    std::memcpy(&word, encoded.data() + tile * sizeof(word), sizeof(word));
    const TileEntry entry = TileEntry::unpack(word);
    const std::uint32_t plain_bytes = tile_bytes(bytes, tile);
    if (!entry.is_valid(plain_bytes, encoded.size()) ||
        !decode_next(encoded.subspan(entry.offset, entry.bytes), plain_bytes, cursor)) {
      return fail(Code::corrupt, "tile {} of a compressed message is malformed", tile);
    }
  }
  return {};
}

double estimate_ratio(std::span<const StridedRun> message) {
  constexpr std::uint64_t kMostTiles = 8;
  const std::uint64_t bytes = total_bytes(message);
  if (bytes < kLeastCodedBytes || bytes > kMaxBytes) return 1;
  const std::uint64_t whole_tiles = std::max<std::uint64_t>(bytes / kTileBytes, 1);
  const std::uint64_t sampled = std::min(whole_tiles, kMostTiles);
  const std::uint32_t plain_bytes = tile_bytes(bytes, 0);
  MessageCursor cursor(message);
  TileBuffer gathered;
  double encoded = 0;
  for (std::uint64_t i = 0; i < sampled; i++) {
    const Choice choice = choose_code(cursor.read(plain_bytes, gathered), plain_bytes);
    encoded += kGranuleBytes + plain_bytes * (choice.shrinks() ? choice.bits() / (16.0 * kSamples) : 1);
    cursor.skip((whole_tiles / sampled - 1) * kTileBytes);
  }
  return static_cast<double>(sampled * plain_bytes) / encoded;
}

}  // namespace railyard::codec
