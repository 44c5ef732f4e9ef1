// Each direction has a pipeline with a stream of its own, on which one launch runs at a time. Jobs that come meanwhile
// gather into the next launch.
//
// A kernel that reads or writes pinned memory itself is as slow as PCIe, and keeps its SMs from the program for that
// long. So the encodings of a large launch pass through a buffer in GPU memory, and the copy engines carry them between
// that buffer and the slots. The kernel does without them while they are stuck behind the program's copies.
//
// A block needs most of an SM's shared memory, and a long kernel of the program may leave it none. A launch that does
// not start in time is therefore withdrawn, and all jobs are declined until the GPU has got round to it.
#include "memory/cuda/cuda_codec.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "memory/cuda/codec_plan.h"
#include "memory/cuda/copy_kernel.h"
#include "memory/cuda/flag_pool.h"
#include "memory/path_watch.h"

namespace railyard::memory::cuda {
namespace {

constexpr std::size_t kCodecBufferBytes = codec::kMaxBytes;
// Under this, PCIe takes no longer than the kernel's arithmetic, and the copy engines would only add latency.
constexpr std::size_t kLeastBufferedBytes = 512 * kKiB;
// An SM has four schedulers, so this many tiles take no longer than one.
constexpr unsigned kLeastTilesPerBlock = 4;
// Longer than a large matrix product, or another process's turn on the GPU.
constexpr std::chrono::milliseconds kLongestWaitForAnSm(10);

/// What a pipeline knows of a job. It lets go of it by storing a final state.
struct CodecWork {
  std::vector<CodecRun> runs;
  std::byte* slot = nullptr;
  std::uint32_t slot_bytes = 0;
  std::size_t encoded_bytes = 0;
  Status failure;
  std::atomic<CodecState> state = CodecState::running;
};

/// Any thread may call it, once start() has succeeded.
class CodecPipeline {
 public:
  CodecPipeline(CUcontext context, HealthCheck& health, bool encoding)
      : context_(context), health_(health), encoding_(encoding) {}

  Status start(CUdevice device) {
    const ContextScope scope(context_);
    const void* const symbol = encoding_ ? encode_kernel_symbol() : decode_kernel_symbol();
    if (const cudaError_t result = cudaGetFuncBySymbol(&kernel_, symbol); result != cudaSuccess) {
      return fail(Code::device, "loading the codec's kernel: {}", cudaGetErrorString(result));
    }
    int shared = 0;
    RY_TRY(check(driver().cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device),
                 "asking for the size of its shared memory"));
    warps_ = std::min<unsigned>(shared / sizeof(TileWorkspace), kCodecWarps);
    RY_TRY(check(driver().cuFuncSetAttribute(kernel_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes()),
                 "giving the codec's kernel its shared memory"));
    RY_ASSIGN(stream_, make_urgent_stream(context_));
    RY_ASSIGN(board_, allocate_registered(context_, sizeof(CodecBoard), -1));
    RY_ASSIGN(progress_, allocate_on_gpu(context_, sizeof(CodecProgress)));
    RY_ASSIGN(buffer_, allocate_on_gpu(context_, kCodecBufferBytes));
    launch_.board = reinterpret_cast<CodecBoard*>(board_.get());
    launch_.progress = reinterpret_cast<CodecProgress*>(progress_.get());
    RY_TRY(check(driver().cuMemsetD8Async(address_of(progress_.get()), 0, sizeof(CodecProgress), stream_.get()),
                 "clearing the codec's counters"));
    // Left to the first real launch, loading the kernel could wait for the whole device.
    return check(launch_kernel(), "launching the codec's kernel");
  }

  void add(CodecWork& work) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(&work);
  }

  /// Returns at once if another thread is at it.
  void advance() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    if (phase_ != Phase::idle) follow_launch();
    if (phase_ == Phase::withdrawn) decline_waiting();
    if (phase_ == Phase::idle && !waiting_.empty()) begin_launch();
  }

  /// Returns once the pipeline has let go of `work`.
  void withdraw(CodecWork& work) {
    if (work.state != CodecState::running || generation_ != fork_generation()) return;
    if (const std::lock_guard lock(mutex_); std::erase(waiting_, &work) > 0) return;
    for (; work.state == CodecState::running; std::this_thread::yield()) advance();
  }

  void configure(CopyPath path) { path_ = path; }

 private:
  /// A buffered launch copies in before it decodes, or copies out after it has encoded.
  enum class Phase : std::uint8_t { idle, copying_in, coding, copying_out, withdrawn };

  int shared_bytes() const { return static_cast<int>(warps_ * sizeof(TileWorkspace)); }

  CUresult launch_kernel() {
    const unsigned blocks = std::clamp(launch_.tile_count / kLeastTilesPerBlock, 1U, kCodecBlocks);
    void* arguments[] = {&launch_};
    return driver().cuLaunchKernel(kernel_, blocks, 1, 1, warps_ * kWarpLanes, 1, 1, shared_bytes(), stream_.get(),
                                   arguments, nullptr);
  }

  void decline_waiting() {
    for (CodecWork* work : std::exchange(waiting_, {})) work->state = CodecState::declined;
  }

  bool has_started() const { return std::atomic_ref(launch_.board->started).load() == launch_.number; }
  bool is_withdrawn() const { return std::atomic_ref(launch_.board->withdrawn).load() == launch_.number; }

  void withdraw_launch() {
    std::atomic_ref(launch_.board->withdrawn).store(launch_.number);
    if (has_started()) return;  // Some blocks may be at work, so the jobs are declined only once all have ended.
    abandon({});
    phase_ = Phase::withdrawn;
  }

  void begin_launch() {
    const DriverGate::Pass pass = DriverGate::instance().try_pass();
    if (!pass) return decline_waiting();
    take_jobs();
    launch_.number++;
    const ContextScope scope(context_);
    const bool copies_in = buffered_ && !encoding_;
    CUresult result = copies_in ? start_copies() : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) result = launch_kernel();
    enter(copies_in ? Phase::copying_in : Phase::coding, result);
  }

  void take_jobs() {
    CodecPlan plan(launch_);
    std::size_t bytes = 0;
    for (; !waiting_.empty(); waiting_.pop_front()) {
      CodecWork& work = *waiting_.front();
      const std::size_t with_it = bytes + codec::stored_bytes(work.slot_bytes);
      KernelJob* const job = running_.empty() || with_it <= kCodecBufferBytes ? plan.add(work.runs) : nullptr;
      if (job == nullptr) break;
      job->encoded = reinterpret_cast<std::uint8_t*>(buffer_.get()) + bytes;
      job->encoded_bytes = work.slot_bytes;
      running_.push_back(&work);
      bytes = with_it;
    }
    buffered_ = bytes <= kCodecBufferBytes && wants_copy_engines(bytes);
    for (std::size_t i = 0; i < running_.size() && !buffered_; i++) {
      launch_.jobs[i].encoded = reinterpret_cast<std::uint8_t*>(running_[i]->slot);
    }
  }

  bool wants_copy_engines(std::size_t bytes) const {
    const CopyPath path = path_;
    if (path == CopyPath::kernel || path == CopyPath::copy_engines) return path == CopyPath::copy_engines;
    return bytes >= kLeastBufferedBytes && !engines_.starved(Clock::now());
  }

  /// The size of an encoding that the kernel has finished, whether or not it fitted.
  std::uint32_t size_of_encoding(std::size_t job) const {
    return codec::index_bytes(launch_.jobs[job].bytes) + launch_.board->tallies[job];
  }

  CUresult start_copies() {
    copied_bytes_ = 0;
    for (std::size_t i = 0; i < running_.size(); i++) {
      const std::uint32_t bytes = encoding_ ? size_of_encoding(i) : running_[i]->slot_bytes;
      if (bytes > running_[i]->slot_bytes) continue;
      CUdeviceptr to = address_of(launch_.jobs[i].encoded);
      CUdeviceptr from = address_of(running_[i]->slot);
      if (encoding_) std::swap(to, from);
      if (const CUresult result = driver().cuMemcpyAsync(to, from, bytes, stream_.get()); result != CUDA_SUCCESS) {
        return result;
      }
      copied_bytes_ += bytes;
    }
    return driver().cuStreamWriteValue32(stream_.get(), address_of(&launch_.board->copies_done), launch_.number, 0);
  }

  /// `started` is what the driver said to the phase's work.
  void enter(Phase phase, CUresult started = CUDA_SUCCESS) {
    phase_ = phase;
    phase_began_ = last_seen_unfinished_ = Clock::now();
    if (started == CUDA_SUCCESS) return;
    // A refused call leaves the earlier ones running, and an owner may free its memory once it hears of the error.
    driver().cuStreamSynchronize(stream_.get());
    abandon(check(started, "running the codec on the GPU"));
  }

  void follow_launch() {
    // The clock is read first: a thread that is descheduled in between must not blame the GPU.
    const Time now = Clock::now();
    const bool coding = phase_ == Phase::coding || phase_ == Phase::withdrawn;
    if (!Flag{coding ? &launch_.board->kernel_done : &launch_.board->copies_done, launch_.number}.raised()) {
      last_seen_unfinished_ = now;
      if (phase_ == Phase::coding && now - phase_began_ >= kLongestWaitForAnSm && !has_started()) withdraw_launch();
      if (now - phase_began_ < HealthCheck::kInterval) return;
      if (const Status health = health_.poll(now); !health) abandon(health);
      return;
    }
    if (coding && is_withdrawn()) return abandon({});
    if (!coding) engines_.batch_finished(copied_bytes_, last_seen_unfinished_ - phase_began_, now);
    if (phase_ == Phase::copying_in) {
      enter(Phase::coding);
    } else if (coding && buffered_ && encoding_) {
      copy_out();
    } else {
      finish();
    }
  }

  void copy_out() {
    const DriverGate::Pass pass = DriverGate::instance().try_pass();
    if (!pass) return abandon({});
    const ContextScope scope(context_);
    enter(Phase::copying_out, start_copies());
  }

  void finish() {
    for (std::size_t i = 0; i < running_.size(); i++) {
      CodecWork& work = *running_[i];
      if (encoding_) {
        work.encoded_bytes = size_of_encoding(i);
        work.state = work.encoded_bytes <= work.slot_bytes ? CodecState::done : CodecState::too_large;
      } else {
        work.state = launch_.board->tallies[i] == 0 ? CodecState::done : CodecState::malformed;
      }
    }
    running_.clear();
    phase_ = Phase::idle;
  }

  /// Ends the launch's jobs with that failure. Without one, they are declined.
  void abandon(const Status& failure) {
    for (CodecWork* work : std::exchange(running_, {})) {
      work->failure = failure;
      work->state = CodecState::declined;
    }
    phase_ = Phase::idle;
  }

  CUcontext context_;
  HealthCheck& health_;
  const bool encoding_;
  const int generation_ = fork_generation();
  CUfunction kernel_ = nullptr;
  unsigned warps_ = 0;
  OwnedStream stream_;
  Allocation board_;
  Allocation progress_;
  Allocation buffer_;
  std::atomic<CopyPath> path_ = CopyPath::automatic;

  std::mutex mutex_;  // for all below
  std::deque<CodecWork*> waiting_;
  std::vector<CodecWork*> running_;
  CodecLaunch launch_{};
  Phase phase_ = Phase::idle;
  bool buffered_ = false;
  std::uint64_t copied_bytes_ = 0;
  Time phase_began_;
  Time last_seen_unfinished_;
  PathWatch engines_;
};

class CudaCodecJob final : public CodecJob {
 public:
  /// A job that is over before it has begun.
  CudaCodecJob(CodecPipeline& pipeline, CodecState state) : pipeline_(pipeline) { work_.state = state; }

  CudaCodecJob(CodecPipeline& pipeline, std::span<const Run> message, std::span<const std::byte> slot)
      : pipeline_(pipeline),
        work_{describe_runs(message), const_cast<std::byte*>(slot.data()), static_cast<std::uint32_t>(slot.size())} {
    RY_ASSERT(address_of(slot.data()) % codec::kGranuleBytes == 0);
    if (work_.runs.empty() || work_.runs.size() > kCodecRuns) {
      work_.state = work_.runs.empty() ? CodecState::done : CodecState::declined;
    } else {
      pipeline_.add(work_);
    }
  }

  ~CudaCodecJob() override { pipeline_.withdraw(work_); }

  Result<CodecState> poll() override {
    if (work_.state == CodecState::running) pipeline_.advance();
    const CodecState state = work_.state;
    if (state != CodecState::running) RY_TRY(work_.failure);
    return state;
  }

  std::size_t encoded_bytes() const override { return work_.encoded_bytes; }

 private:
  CodecPipeline& pipeline_;
  CodecWork work_;
};

class CudaCodec final : public DeviceCodec {
 public:
  CudaCodec(CUcontext context, HealthCheck& health)
      : encoder_(context, health, true), decoder_(context, health, false) {}

  void start(CUdevice device) {
    Status started = encoder_.start(device);
    if (started) started = decoder_.start(device);
    usable_ = started.ok();
    if (!usable_) log(LogLevel::warning, "a GPU cannot compress, so the host does: {}", started.error().message);
  }

  std::unique_ptr<CodecJob> encode(std::span<const Run> message, std::span<std::byte> slot) override {
    if (!usable_) return std::make_unique<CudaCodecJob>(encoder_, CodecState::declined);
    const std::uint64_t bytes = total_bytes(message);
    if (bytes > codec::kMaxBytes || slot.size() < codec::index_bytes(bytes)) {
      return std::make_unique<CudaCodecJob>(encoder_, CodecState::too_large);
    }
    const std::size_t room = std::min<std::size_t>(slot.size(), codec::max_encoded_bytes(bytes));
    return std::make_unique<CudaCodecJob>(encoder_, message, slot.first(room));
  }

  std::unique_ptr<CodecJob> decode(std::span<const std::byte> encoded, std::span<const Run> message) override {
    if (!codec::sizes_agree(encoded.size(), total_bytes(message))) {
      return std::make_unique<CudaCodecJob>(decoder_, CodecState::malformed);
    }
    if (!usable_) return std::make_unique<CudaCodecJob>(decoder_, CodecState::declined);
    return std::make_unique<CudaCodecJob>(decoder_, message, encoded);
  }

  void configure(CopyPath path) override {
    encoder_.configure(path);
    decoder_.configure(path);
  }

 private:
  CodecPipeline encoder_;
  CodecPipeline decoder_;
  bool usable_ = false;
};

}  // namespace

std::unique_ptr<DeviceCodec> make_codec(CUcontext context, CUdevice device, HealthCheck& health) {
  auto made = std::make_unique<CudaCodec>(context, health);
  made->start(device);
  return made;
}

}  // namespace railyard::memory::cuda
