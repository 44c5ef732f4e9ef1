#include "doubles/fake_devices.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "base/error.h"
#include "doubles/fake_checksum_queue.h"
#include "doubles/fake_codec.h"
#include "memory/driver_proxy.h"
#include "memory/sharing.h"

namespace railyard::test {
namespace {

using SharedFlag = std::shared_ptr<std::atomic<bool>>;

thread_local std::optional<int> current_fake_gpu;

class FakeCurrent final : public memory::CurrentDevice {
 public:
  explicit FakeCurrent(int gpu) : previous_(std::exchange(current_fake_gpu, gpu)) {}
  ~FakeCurrent() override { current_fake_gpu = previous_; }

 private:
  std::optional<int> previous_;
};

class FakeMark final : public memory::StreamMark {
 public:
  FakeMark(FakeStreams& streams, Stream stream) {
    streams.push(stream, {.run = [reached = reached_] { *reached = true; }});
  }
  Result<bool> reached() override { return reached_->load(); }

 private:
  SharedFlag reached_ = std::make_shared<std::atomic<bool>>(false);
};

class FakeHold final : public memory::StreamHold {
 public:
  FakeHold(FakeStreams& streams, SharedFlag released) : streams_(streams), released_(std::move(released)) {}
  ~FakeHold() override {
    *released_ = true;
    streams_.wake();
  }

 private:
  FakeStreams& streams_;
  SharedFlag released_;
  memory::DriverGate::Hold counted_ = memory::DriverGate::instance().begin_hold();
};

}  // namespace

class FakeDevices::Queue final : public memory::CopyQueue {
 public:
  Queue(FakeDevices& owner, int gpu) : owner_(owner), gpu_(gpu) {}
  ~Queue() override { owner_.streams_.synchronize(this); }

  Result<std::uint64_t> submit(std::span<const memory::Move> moves) override {
    RY_ASSIGN(const std::uint64_t done, finished());
    RY_TRY(memory::check_batch(moves, submitted_ - done));
    owner_.submitted_batches_++;
    owner_.submitted_moves_ += moves.size();
    owner_.streams_.push(this, {.ready = [this] { return !owner_.paused_; },
                                .delay = owner_.copy_delay_,
                                .run = [this, batch = std::vector(moves.begin(), moves.end())] { run(batch); }});
    return ++submitted_;
  }

  Result<std::uint64_t> finished() override {
    if (const char* reason = failure_) return fail(Code::device, "copying on the GPU: {}", reason);
    return finished_.load();
  }

  void configure(const memory::QueueOptions& /*options*/) override {}
  std::uint64_t copy_engine_batches() const override { return 0; }

 private:
  void run(const std::vector<memory::Move>& moves) {
    if (owner_.failing_) failure_ = "an injected error";
    // Backwards, since a GPU keeps no order within a batch.
    for (auto move = moves.rbegin(); move != moves.rend() && !failure_; ++move) {
      if (!copy_blocks(*move)) failure_ = "an illegal memory access was encountered";
    }
    if (!failure_) finished_++;
  }

  bool copy_blocks(const memory::Move& move) const {
    if (move.bytes == 0 || move.count == 0) return true;
    const auto to = owner_.memory_->find(move.to, (move.count - 1) * move.to_stride + move.bytes);
    const auto from = owner_.memory_->find(move.from, (move.count - 1) * move.from_stride + move.bytes);
    if (to.gpu != gpu_ || from.gpu != gpu_) return false;
    for (std::uint64_t i = 0; i < move.count; i++) {
      std::memmove(to.data.get() + i * move.to_stride, from.data.get() + i * move.from_stride, move.bytes);
    }
    return true;
  }

  FakeDevices& owner_;
  const int gpu_;
  std::uint64_t submitted_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::atomic<const char*> failure_ = nullptr;
};

class FakeDevices::Gpu final : public memory::Device, memory::Sharing {
 public:
  Gpu(FakeDevices& owner, int ordinal)
      : owner_(owner), ordinal_(ordinal), pci_address_(fmt::format("0000:{:02x}:00.0", 0x10 + ordinal)) {}

  const std::string& pci_address() const override { return pci_address_; }
  const std::string& name() const override { return name_; }

  Status check_range(const void* data, std::size_t bytes) override {
    owner_.enter_driver();
    const FakeMemory::Found found = owner_.memory_->find(data, bytes);
    if (bytes == 0 || (found.gpu == ordinal_ && found.kind == FakeMemory::Kind::gpu)) return {};
    return fail(Code::invalid_argument, "{} bytes at {} are not memory of GPU {}", bytes, data, ordinal_);
  }

  // An open descriptor with nothing behind it.
  Result<Fd> export_dmabuf(const void* data, std::size_t bytes, bool /*by_pcie*/) override {
    RY_TRY(check_range(data, bytes - getpagesize() + 1));  // an allocation may end within its last page
    return Fd(memfd_create("fake-dmabuf", MFD_CLOEXEC));
  }
  bool needs_rdma_flush() const override { return owner_.needs_rdma_flush_; }

  Result<memory::Allocation> allocate_pinned(std::size_t bytes, int /*numa*/) override {
    owner_.enter_driver();
    return owner_.memory_->allocate(FakeMemory::Kind::pinned, ordinal_, bytes);
  }
  Result<std::unique_ptr<memory::CopyQueue>> make_queue() override {
    return {std::make_unique<Queue>(owner_, ordinal_)};
  }

  Result<std::unique_ptr<memory::StreamMark>> mark(Stream stream) override {
    owner_.enter_driver();
    return {owner_.idle(stream) ? nullptr : std::make_unique<FakeMark>(owner_.streams_, stream)};
  }
  Status hold(Stream stream, const memory::HoldKeeper& keep) override {
    if (owner_.unholdable_) return fail(Code::unavailable, "the double holds no stream");
    const SharedFlag released = std::make_shared<std::atomic<bool>>(false);
    keep(std::make_unique<FakeHold>(owner_.streams_, released));
    memory::DriverGate::instance().wait_for_passes();
    owner_.enter_driver();
    owner_.streams_.push(stream, {.ready = [released] { return released->load(); }});
    return {};
  }
  Result<std::unique_ptr<memory::CurrentDevice>> make_current() override {
    owner_.enter_driver();
    return {std::make_unique<FakeCurrent>(ordinal_)};
  }

  memory::Sharing& sharing() override { return *this; }
  Result<std::unique_ptr<memory::ChecksumQueue>> make_checksum_queue() override {
    return {std::make_unique<FakeChecksumQueue>(*owner_.memory_, owner_.streams_, ordinal_, owner_.paused_,
                                                owner_.failing_)};
  }
  memory::DeviceCodec& codec() override { return codec_; }

  Result<memory::Allocation> allocate(std::size_t bytes) override {
    owner_.enter_driver();
    return owner_.memory_->allocate(FakeMemory::Kind::gpu, ordinal_, bytes);
  }
  Status copy(void* to, const void* from, std::size_t bytes) override {
    owner_.enter_driver();
    if (bytes != 0) std::memmove(owner_.host_view(to, bytes), owner_.host_view(from, bytes), bytes);
    return {};
  }

  std::atomic<bool> opened = false;

 private:
  Status try_driver() {
    return proxy_.call([this] {
      owner_.enter_driver();
      return Status();
    });
  }

  Result<memory::Origin> locate(const std::byte* data) override {
    RY_TRY(try_driver());
    if (const auto origin = owner_.memory_->origin_of(data)) return *origin;
    return fail(Code::invalid_argument, "that is not memory of GPU {}", ordinal_);
  }
  Result<memory::Share> share(const memory::Origin& origin, std::optional<int> /*reader_here*/) override {
    RY_TRY(try_driver());
    if (owner_.unshareable_) return fail(Code::unavailable, "the double shares no memory");
    return memory::Share{std::to_string(reinterpret_cast<std::uintptr_t>(origin.base))};
  }
  Result<memory::Allocation> map(const memory::Share& share, std::uint64_t bytes, bool /*from_here*/) override {
    RY_TRY(try_driver());
    if (owner_.unmappable_) return fail(Code::device, "the double maps no memory");
    owner_.mappings_made_++;
    return owner_.memory_->alias(reinterpret_cast<std::byte*>(std::stoull(share.handle)), bytes, ordinal_);
  }

  FakeDevices& owner_;
  const int ordinal_;
  const std::string pci_address_;
  const std::string name_ = "Fake GPU";
  memory::DriverProxy proxy_{std::chrono::milliseconds(100)};
  FakeCodec codec_{
      {*owner_.memory_, owner_.streams_, owner_.paused_, owner_.failing_, owner_.copy_delay_, owner_.codec_jobs_},
      ordinal_};
};

FakeDevices::FakeDevices(int gpus) {
  for (int ordinal = 0; ordinal < gpus; ordinal++) gpus_.push_back(std::make_unique<Gpu>(*this, ordinal));
  memory::replace_devices(this);
}

FakeDevices::~FakeDevices() { memory::replace_devices(nullptr); }

Result<memory::Device*> FakeDevices::open(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(gpus_)) {
    return fail(Code::invalid_argument, "there is no GPU {}: this process sees {}", ordinal, gpus_.size());
  }
  gpus_[ordinal]->opened = true;
  return gpus_[ordinal].get();
}

Result<std::string> FakeDevices::pci_address(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(gpus_)) return fail(Code::device, "there is no GPU {}", ordinal);
  return gpus_[ordinal]->pci_address();
}

std::optional<int> FakeDevices::current() { return current_fake_gpu; }

Stream FakeDevices::make_stream() { return reinterpret_cast<Stream>(++streams_made_ * 16); }

void FakeDevices::delay(Stream stream, Duration duration) { streams_.push(stream, {.delay = duration}); }

void FakeDevices::fill(Stream stream, void* data, std::uint8_t value, std::size_t bytes) {
  streams_.push(stream, {.run = [=, target = keep(data, bytes)] { std::memset(target.get(), value, bytes); }});
}

void FakeDevices::copy(Stream stream, void* to, const void* from, std::size_t bytes) {
  const memory::Allocation target = keep(to, bytes);
  const memory::Allocation source = keep(from, bytes);
  streams_.push(stream, {.run = [=] { std::memmove(target.get(), source.get(), bytes); }});
}

void FakeDevices::block_driver() {
  const std::lock_guard lock(driver_);
  streams_.synchronize_all();
}

void FakeDevices::resume_copies() {
  paused_ = false;
  streams_.wake();
}

std::vector<int> FakeDevices::opened() const {
  std::vector<int> ordinals;
  for (int ordinal = 0; ordinal < std::ssize(gpus_); ordinal++) {
    if (gpus_[ordinal]->opened) ordinals.push_back(ordinal);
  }
  return ordinals;
}

std::byte* FakeDevices::host_view(const void* data, std::size_t bytes) const { return keep(data, bytes).get(); }

memory::Allocation FakeDevices::keep(const void* data, std::size_t bytes) const {
  const FakeMemory::Found found = memory_->find(data, bytes);
  return found.data ? found.data : memory::Allocation(found.data, static_cast<std::byte*>(const_cast<void*>(data)));
}

}  // namespace railyard::test
