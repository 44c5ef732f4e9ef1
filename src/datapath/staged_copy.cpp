#include "datapath/staged_copy.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/units.h"

namespace railyard::engine {
namespace {

constexpr int kPopulateForReading = 22;  // MADV_POPULATE_READ, which older headers lack
constexpr int kPopulateForWriting = 23;
// More blocks than a socket call takes are copied unchecked on every path, since asking would cost more than copying.
constexpr std::uint64_t kMostProbedBlocks = 1000;

// These futex calls only read a word, or add 0 to it atomically. Unlike madvise(), they work on every kernel and on
// memory that a driver has mapped.
bool faults(const std::byte* address, Access access) {
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) & ~std::uintptr_t{3};
  std::uint32_t unused = 0;
  const long outcome = access == Access::read
                           ? syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, &unused, 0)
                           : syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, word,
                                     FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0xfff));
  return outcome < 0 && errno == EFAULT;
}

bool block_faults(std::byte* start, std::size_t bytes, Access access) {
  const std::size_t page = getpagesize();
  const std::size_t before = reinterpret_cast<std::uintptr_t>(start) % page;
  const int advice = access == Access::read ? kPopulateForReading : kPopulateForWriting;
  if (before + bytes > 2 * page && madvise(start - before, before + bytes, advice) == 0) return false;
  for (std::size_t at = 0; at < before + bytes; at += page) {
    if (faults(start - before + std::max(at, before), access)) return true;
  }
  return false;
}

}  // namespace

bool is_readable(const transport::Payload& payload) {
  const auto readable = [](const memory::Run& run, std::uint64_t block) {
    std::byte* const start = run.address + block * run.stride;
    const std::size_t before = reinterpret_cast<std::uintptr_t>(start) % getpagesize();
    return madvise(start - before, before + run.bytes, kPopulateForReading) == 0;
  };
  const memory::Pin pin = payload.grant->pin();
  const memory::Run& last = payload.runs.back();
  const bool single = payload.runs.size() == 1 && last.count == 1;
  return pin && readable(payload.runs.front(), 0) && (single || readable(last, last.count - 1));
}

bool is_missing(const transport::Payload& payload, Access access) {
  if (payload.grant->layout().device() != kHost) return false;
  const memory::Pin pin = payload.grant->pin();
  if (!pin) return false;
  std::uint64_t blocks = 0;
  for (const memory::Run& run : payload.runs) blocks += run.count;
  if (blocks > kMostProbedBlocks) {
    const memory::Run& last = payload.runs.back();
    return block_faults(payload.runs.front().address, payload.runs.front().bytes, access) ||
           block_faults(last.address + (last.count - 1) * last.stride, last.bytes, access);
  }
  for (const memory::Run& run : payload.runs) {
    for (std::uint64_t i = 0; i < run.count; i++) {
      if (block_faults(run.address + i * run.stride, run.bytes, access)) return true;
    }
  }
  return false;
}

void prefetch_blocks(const transport::Payload& payload) {
  if (payload.grant->layout().device() != kHost) return;
  for (const memory::Run& run : payload.runs) __builtin_prefetch(run.address, /*write=*/0, /*locality=*/2);
}

bool needs_slot(const transport::Payload& payload, const transport::Capabilities& capabilities) {
  if (payload.grant->layout().device() != kHost && !capabilities.direct_device) return true;
  constexpr std::uint64_t kFewBlocks = 4;
  std::uint64_t blocks = 0;
  std::uint64_t bytes = 0;
  for (const memory::Run& run : payload.runs) {
    blocks += run.count;
    bytes += run.count * run.bytes;
  }
  return blocks > capabilities.max_blocks || (blocks > kFewBlocks && bytes / blocks < capabilities.least_block_bytes);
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
