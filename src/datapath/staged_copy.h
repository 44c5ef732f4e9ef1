// One copy between a user's blocks and a slot, where they lie end to end.
#pragma once

#include <memory>
#include <vector>

#include "datapath/staging.h"
#include "datapath/worker.h"
#include "transport/transport.h"

namespace railyard::engine {

/// Whether the payload must pass through a slot on such a rail.
bool needs_slot(const transport::Payload& payload, const transport::Capabilities& capabilities);

/// Whether a page of the payload's host memory is unmapped, or forbids `access`. Ask before copying or coding it.
bool is_missing(const transport::Payload& payload, Access access);

/// Has the processor look up the pages of scattered host memory side by side, where a copy would wait for each in turn.
/// It cannot fault, and so needs no pin.
void prefetch_blocks(const transport::Payload& payload);

/// Belongs to one worker. It may be destroyed only when not busy.
class StagedCopy {
 public:
  enum class Way : std::uint8_t { gather, scatter };

  StagedCopy(transport::Payload blocks, std::byte* slot, Way way);

  /// True once every byte is copied. Code::revoked if the memory was withdrawn first, else Code::device.
  Result<bool> advance(Worker& worker, Staging& staging);
  /// Whether the GPU may still touch the memory.
  bool busy();

 private:
  Result<bool> advance_on_device(Worker& worker, Staging& staging);

  std::shared_ptr<memory::Grant> grant_;
  Way way_;
  memory::Pin pin_;
  std::vector<memory::Move> moves_;
  std::shared_ptr<memory::Copier> copier_;
  memory::Copier::Ticket ticket_ = 0;
};

}  // namespace railyard::engine
