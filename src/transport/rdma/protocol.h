// What the two ends of a channel tell each other.
//
// 1. Hello notes, over the engine's TCP links, carry each end's address and buffer.
// 2. For a key that it has not used before, the sender says Ask. The receiver checks the key, the rights and the
//    bounds, and its Answer opens windows to the region.
// 3. A chunk without a window has its header written first. For a GPU, the receiver then writes back a Clearance that
//    says where the payload is to go.
// 4. The sender signals each chunk once it has arrived whole, and the receiver signals the verdict. On verbs the signal
//    is the immediate data of the chunk's last write. EFA keeps no order, so there the signal waits for the other
//    writes' completions.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "wire/chunk.h"
#include "wire/cipher.h"

namespace railyard::transport::rdma {

/// The most chunks in flight on a channel.
inline constexpr std::size_t kWindowChunks = 64;
/// A receiver polls for this long after a signal or a note. A sender with work says Wake before half of it is over.
inline constexpr std::chrono::milliseconds kStayAwake(100);

// Notes, which travel over the engine's links.

/// Memory of the peer that its NIC lets this side reach.
struct Window {
  std::uint64_t offset = 0;  ///< In the region.
  std::uint64_t bytes = 0;
  std::uint64_t address = 0;
  std::uint64_t key = 0;
  RY_FIELDS(offset, bytes, address, key)
};

/// Each end's first note. The receiver's `inbox` is its landing buffer, and the sender's takes Clearances. The last
/// kScratchBytes of each take the writes whose bytes mean nothing.
struct Hello {
  std::string address;
  Window inbox;
  std::uint64_t landing_bytes = 0;
  wire::Secret header_key{};  ///< From the receiver: what the headers of parcels are encrypted with.
  bool clears = false;        ///< From the receiver: whether it answers a header that comes alone with a Clearance.
  RY_FIELDS(address, inbox, landing_bytes, header_key, clears)
};

/// The sender lacks a window for some of these extents. It asks one thing at a time.
struct Ask {
  wire::ChunkHeader chunk;
  bool pull = false;
  RY_FIELDS(chunk, pull)
};

/// With no windows and no refusal, this chunk is sent with its header. With an obstacle, all chunks of its key are.
struct Answer {
  wire::Verdict refusal;
  std::string obstacle;
  std::vector<Window> windows;
  RY_FIELDS(refusal, obstacle, windows)
};

/// From the receiver: stop using this key's windows. From the sender: nothing uses them any more.
struct Forget {
  std::uint64_t key_id = 0;
  RY_FIELDS(key_id)
};

/// From the sender: poll. From the receiver: an answer or a verdict is still being worked on.
struct Wake {
  RY_FIELDS()
};

using Note = std::variant<Hello, Ask, Answer, Forget, Wake>;

inline std::string encode_note(const Note& note) { return wire::encode(note); }

// Signals, which travel with a write. EFA and verbs carry 32 bits.

/// Written chunks are numbered modulo this.
inline constexpr std::uint32_t kSequenceNumbers = 2 * kWindowChunks;
/// A chunk's header holds a region's key, so it is encrypted. Parcels may overtake each other, and so name their nonce.
struct SealedHeader {
  std::uint64_t number = 0;
  std::string text;
  bool alone = false;  ///< The payload does not follow, but waits for a Clearance.
  RY_FIELDS(number, text, alone)
};
inline constexpr wire::Cipher::Kind kHeaderCipher = wire::Cipher::Kind::chacha20_poly1305;

/// A parcel is a frame with a SealedHeader, padded to a multiple of this, and then the payload.
inline constexpr std::size_t kParcelAlignment = 64;

inline constexpr std::size_t parcel_padded(std::size_t bytes) {
  return (bytes + kParcelAlignment - 1) / kParcelAlignment * kParcelAlignment;
}

/// Contiguous bytes of the peer, within one registration.
struct RemoteStretch {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
  std::uint64_t bytes = 0;
};

/// Where the payload of one chunk is to go. The receiver writes it to the sender's inbox, at the chunk's sequence
/// number. Stretches that are not needed are empty.
using Clearance = std::array<RemoteStretch, 4>;

inline constexpr std::size_t kScratchBytes = kParcelAlignment;
inline constexpr std::size_t kInboxBytes = kSequenceNumbers * sizeof(Clearance) + kScratchBytes;

/// From the sender, once a parcel or a payload has arrived whole.
struct Arrival {
  std::uint32_t sequence : 7;
  std::uint32_t parcel : 1;
  /// A parcel's offset in the landing buffer, in units of its alignment. Else one less than the bytes placed.
  std::uint32_t detail : 24;
};

/// From the receiver: the fate of `count` chunks, from `first` on. A count of 0 says that `first` has its Clearance.
struct Verdicts {
  std::uint32_t first : 8;
  std::uint32_t count : 8;
  std::uint32_t verdict : 16;
};

}  // namespace railyard::transport::rdma
