#include "datapath/stage.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "codec/codec.h"

namespace railyard::engine {
namespace {

using memory::CodecState;

// The host codes a smaller chunk sooner than a kernel starts.
constexpr std::size_t kLeastGpuCodedBytes = 64 * kKiB;
// A chunk that shrinks by less is not worth the receiver's work.
constexpr double kLeastFactor = 16.0 / 15;

std::size_t room_for_encoding(std::size_t bytes) {
  return static_cast<std::size_t>(static_cast<double>(bytes) / kLeastFactor);
}

std::span<std::byte> scratch_of(Worker& worker, std::size_t bytes) {
  if (worker.scratch.size() < bytes) worker.scratch.resize(bytes);
  return std::span(worker.scratch).first(bytes);
}

Result<memory::Pin> pin_of(const transport::Payload& blocks) {
  memory::Pin pin = blocks.grant->pin();
  if (!pin) return fail(Code::revoked, "the region was closed");
  return pin;
}

Error malformed_encoding() { return fail(Code::protocol, "a compressed chunk is malformed"); }

}  // namespace

bool may_shrink(const transport::Payload& payload) {
  if (payload.grant->layout().device() != kHost) return true;
  const memory::Pin pin = payload.grant->pin();
  return pin && codec::estimate_ratio(payload.runs) >= kLeastFactor;
}

Result<CodecState> PinnedCodecJob::poll() {
  const Result<CodecState> state = job_->poll();
  if (!state || *state != CodecState::running) pin_ = {};
  if (!state) return Error{Code::device, state.error().message};
  return *state;
}

bool PinnedCodecJob::busy() {
  if (pin_) (void)poll();
  return static_cast<bool>(pin_);
}

Result<bool> Packing::advance(Worker& worker, Staging& staging) {
  while (step_ != Step::done) {
    RY_ASSIGN(const Step next, step_ == Step::encode            ? encode(staging)
                               : step_ == Step::encoding_on_gpu ? follow_gpu()
                                                                : gather(worker, staging));
    if (std::exchange(step_, next) == next) return false;
  }
  return true;
}

Result<Packing::Step> Packing::encode(Staging& staging) {
  const int device = blocks_.grant->layout().device();
  if (device != kHost && slot_.size() < kLeastGpuCodedBytes) return Step::gather_and_encode;
  RY_ASSIGN(memory::Pin pin, pin_of(blocks_));
  const std::span<std::byte> room = slot_.first(room_for_encoding(slot_.size()));
  if (device == kHost) {
    encoded_bytes_ = codec::encode(blocks_.runs, room).value_or(0);
    return encoded_bytes_ > 0 ? Step::done : Step::gather;
  }
  RY_ASSIGN(memory::Device* const gpu, staging.prepare(device));
  job_.emplace(std::move(pin), gpu->codec().encode(blocks_.runs, room));
  return Step::encoding_on_gpu;
}

Result<Packing::Step> Packing::follow_gpu() {
  RY_ASSIGN(const CodecState state, job_.value().poll());
  if (state == CodecState::running) return Step::encoding_on_gpu;
  if (state == CodecState::declined) return Step::gather_and_encode;
  if (state != CodecState::done) return Step::gather;
  encoded_bytes_ = job_.value().encoded_bytes();
  return Step::done;
}

Result<Packing::Step> Packing::gather(Worker& worker, Staging& staging) {
  if (!copy_) copy_.emplace(std::move(blocks_), slot_.data(), StagedCopy::Way::gather);
  RY_ASSIGN(const bool gathered, copy_->advance(worker, staging));
  if (!gathered) return step_;
  if (step_ == Step::gather_and_encode) {
    const memory::Run whole{slot_.data(), slot_.size()};
    const std::span<std::byte> scratch = scratch_of(worker, room_for_encoding(slot_.size()));
    encoded_bytes_ = codec::encode({&whole, 1}, scratch).value_or(0);
    std::ranges::copy(scratch.first(encoded_bytes_), slot_.begin());
  }
  return Step::done;
}

void Packing::seal(wire::Sealer& sealer, wire::ChunkHeader& header) const {
  header.encoded_bytes = static_cast<std::uint32_t>(encoded_bytes_);
  header.seal = sealer.seal(contents());
}

Status Unpacking::check(const wire::ChunkHeader& header, const wire::Sealer& sealer, bool takes_compressed) {
  const bool compressed = header.encoded_bytes > 0;
  if (compressed && !takes_compressed) return fail(Code::protocol, "a chunk is compressed, though that is off");
  if (!header.seal && (compressed || sealer.encrypts())) return fail(Code::protocol, "a chunk lacks its seal");
  if (compressed && (header.encoded_bytes >= header.bytes || !codec::sizes_agree(header.encoded_bytes, header.bytes)))
    return fail(Code::protocol, "a chunk of {} bytes cannot be compressed to {}", header.bytes, header.encoded_bytes);
  return {};
}

Result<bool> Unpacking::advance(wire::Sealer& sealer, Worker& worker, Staging& staging) {
  while (step_ != Step::done) {
    RY_ASSIGN(const Step next, step_ == Step::open              ? open(sealer)
                               : step_ == Step::decode          ? decode(staging)
                               : step_ == Step::decoding_on_gpu ? follow_gpu()
                               : step_ == Step::decode_in_slot  ? decode_in_slot(worker)
                                                                : scatter(worker, staging));
    if (std::exchange(step_, next) == next) return false;
  }
  return true;
}

Result<Unpacking::Step> Unpacking::open(wire::Sealer& sealer) const {
  if (seal_ && !sealer.open(contents_, number_, *seal_)) return fail(Code::corrupt, "a chunk's seal is broken");
  return contents_.size() < slot_.size() ? Step::decode : Step::scatter;
}

Result<Unpacking::Step> Unpacking::decode(Staging& staging) {
  const int device = blocks_.grant->layout().device();
  if (device != kHost && slot_.size() < kLeastGpuCodedBytes) return Step::decode_in_slot;
  RY_ASSIGN(memory::Pin pin, pin_of(blocks_));
  if (device == kHost) {
    if (!codec::decode(contents_, blocks_.runs)) return malformed_encoding();
    return Step::done;
  }
  RY_ASSIGN(memory::Device* const gpu, staging.prepare(device));
  job_.emplace(std::move(pin), gpu->codec().decode(contents_, blocks_.runs));
  return Step::decoding_on_gpu;
}

Result<Unpacking::Step> Unpacking::follow_gpu() {
  RY_ASSIGN(const CodecState state, job_.value().poll());
  if (state == CodecState::running) return Step::decoding_on_gpu;
  if (state == CodecState::declined) return Step::decode_in_slot;
  if (state != CodecState::done) return malformed_encoding();
  return Step::done;
}

Result<Unpacking::Step> Unpacking::decode_in_slot(Worker& worker) const {
  const std::span<std::byte> encoded = scratch_of(worker, contents_.size());
  std::ranges::copy(contents_, encoded.begin());
  const memory::Run whole{slot_.data(), slot_.size()};
  if (!codec::decode(encoded, {&whole, 1})) return malformed_encoding();
  return Step::scatter;
}

Result<Unpacking::Step> Unpacking::scatter(Worker& worker, Staging& staging) {
  if (!copy_) copy_.emplace(std::move(blocks_), slot_.data(), StagedCopy::Way::scatter);
  RY_ASSIGN(const bool scattered, copy_->advance(worker, staging));
  return scattered ? Step::done : Step::scatter;
}

}  // namespace railyard::engine
