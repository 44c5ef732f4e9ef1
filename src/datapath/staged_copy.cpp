#include "datapath/staged_copy.h"

#include "base/error.h"
#include "memory/page_probe.h"

namespace railyard::engine {

bool is_missing(const transport::Payload& payload, Access access) {
  const memory::Layout& layout = payload.grant->layout();
  if (layout.device() != kHost) return false;
  const memory::Pin pin = payload.grant->pin();
  return pin && !layout.pages().allows(payload.runs, access);
}

void prefetch_blocks(const transport::Payload& payload) {
  if (payload.grant->layout().device() != kHost) return;
  for (const memory::Run& run : payload.runs) __builtin_prefetch(run.address, /*write=*/0, /*locality=*/2);
}

bool needs_slot(const transport::Payload& payload, const transport::Capabilities& capabilities) {
  if (payload.grant->layout().device() != kHost && !capabilities.direct_device) return true;
  if (memory::too_fine(payload.runs, capabilities.least_block_bytes)) return true;
  std::uint64_t blocks = 0;
  for (const memory::Run& run : payload.runs) blocks += run.count;
  return blocks > capabilities.max_blocks;
}

StagedCopy::StagedCopy(transport::Payload blocks, std::byte* slot, Way way)
    : grant_(std::move(blocks.grant)),
      way_(way),
      moves_(way == Way::gather ? memory::plan_gather(blocks.runs, slot) : memory::plan_scatter(slot, blocks.runs)) {}

Result<bool> StagedCopy::advance(Worker& worker, Staging& staging) {
  if (!pin_) pin_ = grant_->pin();
  if (!pin_) return fail(Code::revoked, "the region was closed");
  const int device = grant_->layout().device();
  if (device == kHost) memory::copy_on_host(moves_);
  const Result<bool> done = device == kHost ? Result<bool>(true) : advance_on_device(worker, staging);
  if (done && !*done) return false;
  pin_ = {};
  if (done) return true;
  if (worker.copiers[device] == copier_) worker.copiers.erase(device);
  return Error{Code::device, done.error().message};
}

Result<bool> StagedCopy::advance_on_device(Worker& worker, Staging& staging) {
  if (!copier_) {
    std::shared_ptr<memory::Copier>& shared = worker.copiers[grant_->layout().device()];
    if (!shared) {
      RY_ASSIGN(auto queue, staging.take_queue(grant_->layout().device()));
      shared = std::make_shared<memory::Copier>(std::move(queue));
    }
    copier_ = shared;
    // A receiver is often busy decoding; and where both ends share a GPU, their kernels would take turns on it.
    const auto path = way_ == Way::scatter ? memory::CopyPath::sparing_sms : memory::CopyPath::automatic;
    ticket_ = copier_->add(std::move(moves_), {.path = path});
  }
  RY_ASSIGN(const memory::Copier::Ticket finished, copier_->advance());
  return finished >= ticket_;
}

bool StagedCopy::busy() {
  if (!copier_) return false;
  const auto finished = copier_->advance();
  return finished && *finished < ticket_;
}

}  // namespace railyard::engine
