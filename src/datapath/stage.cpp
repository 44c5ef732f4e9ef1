#include "datapath/stage.h"

#include "base/error.h"

namespace railyard::engine {

Unpacking::Unpacking(transport::Payload blocks, std::span<std::byte> slot, const wire::ChunkHeader& header,
                     std::uint64_t number)
    : slot_(slot),
      seal_(header.seal),
      number_(number),
      copy_(std::move(blocks), slot.data(), StagedCopy::Way::scatter) {}

Result<bool> Unpacking::advance(wire::Sealer& sealer, Worker& worker, Staging& staging) {
  if (seal_ && !sealer.open(slot_, number_, *seal_)) return fail(Code::corrupt, "a chunk's seal is broken");
  seal_.reset();
  return copy_.advance(worker, staging);
}

}  // namespace railyard::engine
