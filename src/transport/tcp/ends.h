// The two ends of a TCP channel, and the frame that they share.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <vector>

#include "transport/transport.h"
#include "wire/record.h"

namespace railyard::transport::tcp {

/// A chunk is its frame, its payload, and the payload's checksum unless it is sealed. The frame is a record that holds
/// the header, padded to this size. The receiver can therefore ask for this much together with the chunk before it, and
/// save a call.
inline constexpr std::size_t kLeastFrameBytes = 96;
static_assert(wire::kMaxChunkHeaderBytes <= wire::kMaxRecordTextBytes);
/// Leaves room for the frame and the checksum within the 1024 pieces of one call.
inline constexpr std::size_t kMaxBlocks = 1000;

std::unique_ptr<Sender> make_sender(net::Connection connection);
std::unique_ptr<Receiver> make_receiver(net::Connection connection);

/// Appends the frame of a chunk.
void append_chunk_frame(wire::Cipher& cipher, const wire::ChunkHeader& header, std::string& out);

/// The pieces of one chunk that calls have yet to move. It checksums the payload as the calls move it, when the kernel
/// has shown that the memory is there, and has just brought it into the cache.
class Pieces {
 public:
  void clear();
  void add(void* data, std::size_t bytes);
  /// At most once for each clear().
  void add_payload(std::span<const memory::Run> runs, bool checksummed);
  /// The caller holds a pin of the payload.
  void consume(std::size_t bytes);

  /// Of the payload that has been consumed.
  std::uint64_t payload_checksum() const { return checksum_; }
  std::size_t bytes() const { return bytes_; }
  std::span<iovec> left() { return std::span(pieces_).subspan(first_); }

 private:
  std::vector<iovec> pieces_;
  std::size_t first_ = 0;
  std::size_t bytes_ = 0;
  std::size_t payload_begin_ = 0;  // these two are indices into pieces_
  std::size_t payload_end_ = 0;
  std::uint64_t checksum_ = 0;
};

}  // namespace railyard::transport::tcp
