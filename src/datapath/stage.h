// The stage that a chunk passes through between a program's memory and a slot, above every transport.
//
// On the way out its blocks are gathered into the slot, compressed if that is wanted and pays, and sealed. On the way
// in the seal is opened first, in the slot, and only then are the bytes decompressed and scattered. So nothing of a
// sealed chunk reaches the program's memory, or the decoder, before it has been verified.
//
// A chunk needs only the steps that apply to it. One that needs none goes in place, and its transport checksums it.
//
// The codec gathers and scatters as it works, on the host or on the GPU that holds the blocks. A GPU's chunk that is
// small, or that its codec declines because a stream is held or no SM is free, is copied plainly and coded on the host.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "datapath/staged_copy.h"
#include "memory/device_codec.h"
#include "wire/seal.h"

namespace railyard::engine {

/// Whether a sample of the payload says that encoding it is worth trying. Of GPU memory, only trying can tell.
/// Ask is_missing() first.
bool may_shrink(const transport::Payload& payload);

/// A job of a GPU's codec, with the pin that it needs.
class PinnedCodecJob {
 public:
  PinnedCodecJob(memory::Pin pin, std::unique_ptr<memory::CodecJob> job) : pin_(std::move(pin)), job_(std::move(job)) {}

  /// An error is Code::device.
  Result<memory::CodecState> poll();
  bool busy();
  std::size_t encoded_bytes() const { return job_->encoded_bytes(); }

 private:
  memory::Pin pin_;
  std::unique_ptr<memory::CodecJob> job_;
};

/// One chunk on its way into a slot. It belongs to one worker, and may be destroyed only when not busy.
class Packing {
 public:
  /// `slot` has the chunk's size.
  Packing(transport::Payload blocks, std::span<std::byte> slot, bool compress)
      : blocks_(std::move(blocks)), slot_(slot), step_(compress ? Step::encode : Step::gather) {}

  /// True once the slot is filled. The errors are those of StagedCopy::advance().
  Result<bool> advance(Worker& worker, Staging& staging);
  /// Whether the GPU may still touch the memory.
  bool busy() { return (job_ && job_->busy()) || (copy_ && copy_->busy()); }

  /// The filled part of the slot. It is shorter than the chunk if it is compressed.
  std::span<std::byte> contents() const { return encoded_bytes_ > 0 ? slot_.first(encoded_bytes_) : slot_; }
  /// Seals that, and says so in the header. A channel's chunks are sealed in the order in which they go.
  void seal(wire::Sealer& sealer, wire::ChunkHeader& header) const;

 private:
  enum class Step : std::uint8_t { encode, encoding_on_gpu, gather_and_encode, gather, done };

  Result<Step> encode(Staging& staging);
  Result<Step> follow_gpu();
  Result<Step> gather(Worker& worker, Staging& staging);

  transport::Payload blocks_;
  std::span<std::byte> slot_;
  Step step_;
  std::size_t encoded_bytes_ = 0;
  std::optional<PinnedCodecJob> job_;
  std::optional<StagedCopy> copy_;
};

/// One chunk on its way out of a slot, likewise.
class Unpacking {
 public:
  /// Code::protocol unless the header's sizes agree, and it is sealed and compressed as the two sides agreed.
  static Status check(const wire::ChunkHeader& header, const wire::Sealer& sealer, bool takes_compressed);

  /// `slot` has the chunk's size, the header has passed check(), and `number` counts the channel's chunks from 0.
  Unpacking(transport::Payload blocks, std::span<std::byte> slot, const wire::ChunkHeader& header, std::uint64_t number)
      : blocks_(std::move(blocks)),
        slot_(slot),
        contents_(slot.first(header.wire_bytes())),
        seal_(header.seal),
        number_(number) {}

  /// True once every byte is in its place. Besides the errors of StagedCopy::advance(), Code::corrupt says that the
  /// seal is broken, and Code::protocol that the peer has sealed a malformed encoding.
  Result<bool> advance(wire::Sealer& sealer, Worker& worker, Staging& staging);
  bool busy() { return (job_ && job_->busy()) || (copy_ && copy_->busy()); }

 private:
  enum class Step : std::uint8_t { open, decode, decoding_on_gpu, decode_in_slot, scatter, done };

  Result<Step> open(wire::Sealer& sealer) const;
  Result<Step> decode(Staging& staging);
  Result<Step> follow_gpu();
  Result<Step> decode_in_slot(Worker& worker) const;
  Result<Step> scatter(Worker& worker, Staging& staging);

  transport::Payload blocks_;
  std::span<std::byte> slot_;
  std::span<std::byte> contents_;
  std::optional<wire::Seal> seal_;
  std::uint64_t number_;
  Step step_ = Step::open;
  std::optional<PinnedCodecJob> job_;
  std::optional<StagedCopy> copy_;
};

}  // namespace railyard::engine
