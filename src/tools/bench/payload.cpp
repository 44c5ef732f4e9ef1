#include "tools/bench/payload.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tools/bench/pattern.h"
#include "tools/bench/storage.h"

namespace railyard::bench {
namespace {

constexpr std::uint64_t kGuardBytes = 64;
/// A slot's transfers start at the first and the second of its pages by turns. It holds the third's bytes beforehand.
constexpr std::uint64_t kPagesPerSlot = 4;
constexpr std::uint64_t kUntouchedPage = 2;

std::uint64_t slot_bytes_for(std::uint64_t size_bytes) {
  return (size_bytes + kGuardBytes + kPatternPage - 1) / kPatternPage * kPatternPage;
}

/// Not std::shuffle, whose result differs between standard libraries.
std::vector<std::uint32_t> shuffled_numbers(std::uint64_t count, std::uint64_t seed) {
  std::vector<std::uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  for (std::uint64_t left = count; left > 1; --left)
    std::swap(numbers[left - 1], numbers[random_at(seed, left) % left]);
  return numbers;
}

}  // namespace

Payload::Payload(const Params& params, std::uint64_t seed)
    : seed_(seed),
      data_(params.data),
      size_bytes_(params.size_bytes),
      block_bytes_(params.block_bytes),
      slots_(params.inflight),
      slot_bytes_(slot_bytes_for(params.size_bytes)),
      reading_(params.op == Op::read) {
  const std::uint64_t blocks = block_bytes_ == 0 ? 0 : size_bytes_ / block_bytes_;
  order_ = shuffled_numbers(blocks, random_at(seed, 0));
  sources_ = shuffled_numbers(blocks, random_at(seed, 1));
}

std::uint64_t Payload::source_bytes(const Params& params) {
  return params.size_bytes + params.inflight * kPagesPerSlot * kPatternPage;
}

std::uint64_t Payload::destination_bytes(const Params& params) {
  return params.inflight * slot_bytes_for(params.size_bytes);
}

std::uint64_t Payload::source_offset(std::uint64_t transfer) const {
  return (transfer % slots_ * kPagesPerSlot + transfer / slots_ % 2) * kPatternPage;
}

std::uint64_t Payload::destination_offset(std::uint64_t transfer) const { return transfer % slots_ * slot_bytes_; }

std::vector<Span> Payload::spans(std::uint64_t transfer) const {
  const std::uint64_t source = source_offset(transfer);
  const std::uint64_t destination = destination_offset(transfer);
  std::vector<Span> spans;
  spans.reserve(order_.size() + 1);
  const auto add = [&](std::uint64_t from, std::uint64_t to, std::uint64_t bytes) {
    Span& span = spans.emplace_back();
    span.local_offset = reading_ ? destination + to : source + from;
    span.remote_offset = reading_ ? source + from : destination + to;
    span.bytes = bytes;
  };
  for (const std::uint32_t block : order_) add(sources_[block] * block_bytes_, block * block_bytes_, block_bytes_);
  const std::uint64_t rest = order_.size() * block_bytes_;
  if (rest < size_bytes_ || spans.empty()) add(rest, rest, size_bytes_ - rest);
  return spans;
}

void Payload::draw_destination(std::uint64_t transfers, std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::uint64_t slot = offset / slot_bytes_;
    const std::uint64_t within = offset % slot_bytes_;
    std::uint64_t start = (slot * kPagesPerSlot + kUntouchedPage) * kPatternPage;
    if (slot < transfers && within < size_bytes_)
      start = source_offset(slot + (transfers - 1 - slot) / slots_ * slots_);

    std::uint64_t from = within;
    std::uint64_t run = (within < size_bytes_ ? size_bytes_ : slot_bytes_) - within;
    if (within < sources_.size() * block_bytes_) {
      from = sources_[within / block_bytes_] * block_bytes_ + within % block_bytes_;
      run = block_bytes_ - within % block_bytes_;
    }
    run = std::min(run, out.size());
    generate_pattern(seed_, start + from, out.first(run), data_);
    out = out.subspan(run);
    offset += run;
  }
}

Status Payload::fill_source(const Buffer& source) const {
  return fill(source,
              [this](std::uint64_t offset, std::span<std::byte> out) { generate_pattern(seed_, offset, out, data_); });
}

Status Payload::fill_destination(const Buffer& destination) const {
  return fill(destination,
              [this](std::uint64_t offset, std::span<std::byte> out) { draw_destination(0, offset, out); });
}

Result<std::string> Payload::check(const Buffer& destination, std::uint64_t transfers) const {
  const Image image = [&](std::uint64_t offset, std::span<std::byte> out) { draw_destination(transfers, offset, out); };
  RY_ASSIGN(const auto wrong, compare(destination, image));
  if (!wrong) return std::string();
  const std::uint64_t within = wrong->offset % slot_bytes_;
  return fmt::format("byte {}{} of buffer {} is {:#04x}, not {:#04x}", within,
                     within < size_bytes_ ? "" : " (past the end)", wrong->offset / slot_bytes_,
                     std::to_integer<int>(wrong->found), std::to_integer<int>(wrong->expected));
}

}  // namespace railyard::bench
