// Where each transfer of a stream takes its bytes and puts them, and what the destination must then hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "railyard/buffer.h"
#include "tools/bench/params.h"

namespace railyard::bench {

/// The destination has a slot for each transfer in flight, with guard bytes after it. Transfer n goes to slot
/// n % inflight, and starts at a page of the source that differs from that of the slot's transfer before. So every
/// transfer changes every byte of its slot (or most, unless the data is random), and the source is never rewritten.
/// Both sides work all this out from the seed.
class Payload {
 public:
  Payload(const Params& params, std::uint64_t seed);

  static std::uint64_t source_bytes(const Params& params);
  static std::uint64_t destination_bytes(const Params& params);

  std::uint64_t source_offset(std::uint64_t transfer) const;
  std::uint64_t destination_offset(std::uint64_t transfer) const;
  /// As the side that starts the transfer sees them: the source is local for a write, and remote for a read.
  std::vector<Span> spans(std::uint64_t transfer) const;

  Status fill_source(const Buffer& source) const;
  Status fill_destination(const Buffer& destination) const;
  /// Empty if the destination is as it must be after so many transfers; else it describes the first wrong byte.
  Result<std::string> check(const Buffer& destination, std::uint64_t transfers) const;

 private:
  void draw_destination(std::uint64_t transfers, std::uint64_t offset, std::span<std::byte> out) const;

  std::uint64_t seed_;
  Data data_;
  std::uint64_t size_bytes_;
  std::uint64_t block_bytes_;
  std::uint64_t slots_;
  std::uint64_t slot_bytes_;
  bool reading_;
  std::vector<std::uint32_t> order_;    // the destination's whole blocks, in the order of the spans
  std::vector<std::uint32_t> sources_;  // for each of them, its block of the source
};

}  // namespace railyard::bench
