// What goes before a chunk's bytes, and what comes back.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "wire/codec.h"
#include "wire/seal.h"

namespace railyard::wire {

inline constexpr std::size_t kMaxChunkExtents = 4096;
inline constexpr std::size_t kMaxChunkHeaderBytes = 512 + kMaxChunkExtents * 40;

inline constexpr std::size_t kMaxRidingNotificationBytes = 256;

/// A notification. It rides in the header of a chunk that is its whole transfer. Otherwise it is a message of its own,
/// sent once the transfer's last byte has been acknowledged.
struct Notify {
  std::string message;
  std::uint64_t send = 0;  ///< The operation, for the answer.
  RY_FIELDS(message, send)
};

/// The payload is the blocks of `extents`, end to end.
struct ChunkHeader {
  memory::Key key;
  std::uint32_t bytes = 0;
  std::vector<memory::Extent> extents;
  /// The sender has sealed a private copy, so the transport adds no checksum and the receiver checks a private copy
  /// too. A mismatch then proves a fault on the way, where otherwise a program may just have changed its own memory.
  std::optional<Seal> seal = {};
  std::optional<Notify> notification = {};
  /// If it is not 0, the payload is compressed to this size, and sealed. See codec/format.h.
  std::uint32_t encoded_bytes = 0;
  RY_FIELDS(key, bytes, extents, seal, notification, encoded_bytes)

  std::uint32_t wire_bytes() const { return encoded_bytes > 0 ? encoded_bytes : bytes; }
};

/// A chunk's fate: nothing if its bytes are in their place, else why the receiver refused them.
/// Code::corrupt says that they did not match their checksum or seal, and asks for them again.
using Verdict = std::optional<Code>;

/// A verdict is one byte: 0 or the Code. This other value says only that the receiver is still at work.
inline constexpr std::uint8_t kStillWorking = 0xff;

inline std::uint8_t verdict_byte(Verdict verdict) { return verdict ? static_cast<std::uint8_t>(*verdict) : 0; }
inline Verdict byte_verdict(std::uint8_t byte) { return byte == 0 ? Verdict() : Verdict(static_cast<Code>(byte)); }

}  // namespace railyard::wire
