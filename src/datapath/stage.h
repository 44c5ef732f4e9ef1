// The stage that a chunk passes through between a program's memory and a slot, above every transport.
//
// On the way out its blocks are gathered into the slot, compressed if that is wanted and pays, and sealed. On the way
// in the seal is opened first, in the slot, and only then are the bytes decompressed and scattered. So nothing of a
// sealed chunk reaches the program's memory, or the decoder, before it has been verified.
//
// A chunk needs only the steps that apply to it. One that needs none goes in place, and its transport checksums it.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "datapath/staged_copy.h"
#include "wire/seal.h"

namespace railyard::engine {

/// One chunk on its way into a slot. It belongs to one worker, and may be destroyed only when not busy.
class Packing {
 public:
  /// `slot` has the chunk's size.
  Packing(transport::Payload blocks, std::span<std::byte> slot)
      : slot_(slot), copy_(std::move(blocks), slot.data(), StagedCopy::Way::gather) {}

  /// True once the slot is filled. The errors are those of StagedCopy::advance().
  Result<bool> advance(Worker& worker, Staging& staging) { return copy_.advance(worker, staging); }
  bool busy() { return copy_.busy(); }
  /// Seals the filled slot, and says so in the header. A channel's chunks are sealed in the order in which they go.
  void seal(wire::Sealer& sealer, wire::ChunkHeader& header) const { header.seal = sealer.seal(slot_); }

 private:
  std::span<std::byte> slot_;
  StagedCopy copy_;
};

/// One chunk on its way out of a slot, likewise.
class Unpacking {
 public:
  /// `slot` has the chunk's size, and `number` counts the channel's chunks from 0.
  Unpacking(transport::Payload blocks, std::span<std::byte> slot, const wire::ChunkHeader& header,
            std::uint64_t number);

  /// True once every byte is in its place. Besides the errors of StagedCopy::advance(), Code::corrupt says that the
  /// seal is broken.
  Result<bool> advance(wire::Sealer& sealer, Worker& worker, Staging& staging);
  bool busy() { return copy_.busy(); }

 private:
  std::span<std::byte> slot_;
  std::optional<wire::Seal> seal_;  // until it has been opened
  std::uint64_t number_;
  StagedCopy copy_;
};

}  // namespace railyard::engine
