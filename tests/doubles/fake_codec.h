// The codec of a fake GPU. Like the real one it starts a job at a poll, unless a stream is held, and does the work
// later, on another thread. It fails if the job's memory is not its GPU's by then.
#pragma once

#include <atomic>

#include "doubles/fake_memory.h"
#include "doubles/fake_streams.h"
#include "memory/device_codec.h"

namespace railyard::test {

class FakeCodec final : public memory::DeviceCodec {
 public:
  /// What the codec shares with the rest of the double.
  struct Surroundings {
    FakeMemory& memory;
    FakeStreams& streams;
    const std::atomic<bool>& paused;
    const std::atomic<bool>& failing;
    const std::atomic<Duration>& delay;
    std::atomic<std::uint64_t>& started_jobs;
  };

  FakeCodec(const Surroundings& surroundings, int gpu) : around_(surroundings), gpu_(gpu) {}

  std::unique_ptr<memory::CodecJob> encode(std::span<const memory::Run> message, std::span<std::byte> slot) override;
  std::unique_ptr<memory::CodecJob> decode(std::span<const std::byte> encoded,
                                           std::span<const memory::Run> message) override;
  void configure(memory::CopyPath /*path*/) override {}

 private:
  class Job;

  const Surroundings around_;
  const int gpu_;
};

}  // namespace railyard::test
