// GPUs made of host memory and a thread. Copies are asynchronous, the host faults if it touches GPU memory, and a move
// that leaves the memory of its GPU, or uses freed or unpinned memory, fails its queue.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "doubles/fake_memory.h"
#include "doubles/fake_streams.h"
#include "doubles/test_gpu.h"

namespace railyard::test {

/// Is memory::devices() for as long as it lives, which must be longer than any engine. Any thread may call it.
/// Streams work with any of its GPUs. GPU n has the PCI address 0000:(10 + n, in hex):00.0.
class FakeDevices final : public memory::Devices, public TestGpu {
 public:
  explicit FakeDevices(int gpus = 1);
  ~FakeDevices() override;

  Result<int> count() override { return static_cast<int>(gpus_.size()); }
  Result<memory::Device*> open(int ordinal) override;
  Result<std::string> pci_address(int ordinal) override;
  std::optional<int> current() override;

  Stream make_stream() override;
  void delay(Stream stream, Duration duration) override;
  void fill(Stream stream, void* data, std::uint8_t value, std::size_t bytes) override;
  void copy(Stream stream, void* to, const void* from, std::size_t bytes) override;
  bool idle(Stream stream) override { return streams_.idle(stream); }
  void synchronize(Stream stream) override { streams_.synchronize(stream); }
  void block_driver() override;

  /// No batch starts until resume_copies(). Destroying a queue meanwhile waits, as on a GPU that has stalled.
  void pause_copies() { paused_ = true; }
  void resume_copies();
  /// Each batch submitted from now on takes this long.
  void set_copy_delay(Duration delay) { copy_delay_ = delay; }
  /// While set, a batch that comes to run copies nothing and fails its queue for good, with Code::device.
  void fail_copies(bool failing = true) { failing_ = failing; }
  /// These make Sharing::share() and Sharing::map() fail.
  void refuse_sharing() { unshareable_ = true; }
  void refuse_mapping() { unmappable_ = true; }
  /// Makes Device::hold() fail, as it does in a process that uses several GPUs.
  void refuse_holds() { unholdable_ = true; }

  /// As on an A100. Call it before the GPU is used.
  void need_rdma_flush() { needs_rdma_flush_ = true; }

  std::uint64_t mappings_made() const { return mappings_made_; }
  std::size_t mapped_bytes(int gpu = 0) const { return memory_->allocated_bytes(FakeMemory::Kind::mapped, gpu); }
  std::uint64_t submitted_batches() const { return submitted_batches_; }
  std::uint64_t submitted_moves() const { return submitted_moves_; }
  /// How many jobs the codecs have started. The controls of copies above apply to those too.
  std::uint64_t codec_jobs() const { return codec_jobs_; }
  /// The ordinals that open() was called with, ascending.
  std::vector<int> opened() const;
  std::size_t pinned_bytes(int gpu = 0) const { return memory_->allocated_bytes(FakeMemory::Kind::pinned, gpu); }

  /// Where the test itself can touch GPU memory, for as long as that is allocated. Other addresses map to themselves.
  std::byte* host_view(const void* data, std::size_t bytes) const;

 private:
  class Gpu;
  class Queue;

  /// The host view, kept mapped for a queued step: freeing real GPU memory waits for such work.
  memory::Allocation keep(const void* data, std::size_t bytes) const;

  /// Begins each call that would go to a real driver.
  void enter_driver() { const std::lock_guard lock(driver_); }

  std::mutex driver_;
  std::shared_ptr<FakeMemory> memory_ = std::make_shared<FakeMemory>();
  std::vector<std::unique_ptr<Gpu>> gpus_;
  std::atomic<bool> paused_ = false;
  std::atomic<bool> failing_ = false;
  std::atomic<bool> unshareable_ = false;
  std::atomic<bool> unmappable_ = false;
  std::atomic<bool> unholdable_ = false;
  std::atomic<bool> needs_rdma_flush_ = false;
  std::atomic<std::uint64_t> mappings_made_ = 0;
  std::atomic<Duration> copy_delay_{};
  std::atomic<std::uint64_t> submitted_batches_ = 0;
  std::atomic<std::uint64_t> submitted_moves_ = 0;
  std::atomic<std::uint64_t> codec_jobs_ = 0;
  std::atomic<std::uintptr_t> streams_made_ = 0;
  FakeStreams streams_;  // last, so that its thread stops first
};

}  // namespace railyard::test
