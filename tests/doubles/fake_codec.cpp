#include "doubles/fake_codec.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "codec/codec.h"
#include "memory/driver_gate.h"

namespace railyard::test {

using memory::CodecState;

class FakeCodec::Job final : public memory::CodecJob {
 public:
  Job(const FakeCodec& codec, bool encoding, std::span<const memory::Run> message, std::span<const std::byte> slot)
      : around_(codec.around_),
        gpu_(codec.gpu_),
        encoding_(encoding),
        runs_(message.begin(), message.end()),
        slot_(slot) {
    RY_ASSERT(reinterpret_cast<std::uintptr_t>(slot.data()) % codec::kGranuleBytes == 0);
  }
  ~Job() override { around_.streams.synchronize(this); }

  Result<CodecState> poll() override {
    if (!std::exchange(polled_, true)) start();
    if (const char* reason = failure_) return fail(Code::device, "running the codec on the GPU: {}", reason);
    return state_.load();
  }

  std::size_t encoded_bytes() const override { return encoded_bytes_; }

 private:
  void start() {
    const memory::DriverGate::Pass pass = memory::DriverGate::instance().try_pass();
    if (!pass) {
      state_ = CodecState::declined;
      return;
    }
    around_.started_jobs++;
    around_.streams.push(
        this, {.ready = [this] { return !around_.paused; }, .delay = around_.delay, .run = [this] { run(); }});
  }

  std::byte* reach(const std::byte* data, std::size_t bytes) {
    if (bytes == 0) return nullptr;
    const FakeMemory::Found found = around_.memory.find(data, bytes);
    reached_all_ &= found.gpu == gpu_;
    return views_.emplace_back(found.data).get();
  }

  void run() {
    for (memory::Run& run : runs_) {
      if (run.count > 0 && run.bytes > 0) run.address = reach(run.address, (run.count - 1) * run.stride + run.bytes);
    }
    const std::span slot(reach(slot_.data(), slot_.size()), slot_.size());
    if (around_.failing || !reached_all_) {
      failure_ = reached_all_ ? "an injected error" : "an illegal memory access was encountered";
    } else if (encoding_) {
      const std::optional<std::size_t> size = codec::encode(runs_, slot);
      encoded_bytes_ = size.value_or(0);
      state_ = size ? CodecState::done : CodecState::too_large;
    } else {
      state_ = codec::decode(slot, runs_) ? CodecState::done : CodecState::malformed;
    }
    views_.clear();
  }

  const Surroundings around_;
  const int gpu_;
  const bool encoding_;
  std::vector<memory::Run> runs_;
  const std::span<const std::byte> slot_;
  bool polled_ = false;
  // The streams' thread writes the rest.
  std::vector<memory::Allocation> views_;
  bool reached_all_ = true;
  std::size_t encoded_bytes_ = 0;
  std::atomic<CodecState> state_ = CodecState::running;
  std::atomic<const char*> failure_ = nullptr;
};

std::unique_ptr<memory::CodecJob> FakeCodec::encode(std::span<const memory::Run> message, std::span<std::byte> slot) {
  return std::make_unique<Job>(*this, true, message, slot);
}

std::unique_ptr<memory::CodecJob> FakeCodec::decode(std::span<const std::byte> encoded,
                                                    std::span<const memory::Run> message) {
  return std::make_unique<Job>(*this, false, message, encoded);
}

}  // namespace railyard::test
