#include "memory/cuda/cuda_queue.h"

#include <cudaTypedefs.h>

#include <array>
#include <atomic>
#include <deque>
#include <thread>

#include "base/error.h"
#include "base/fd.h"
#include "base/units.h"
#include "memory/cuda/batch_plan.h"
#include "memory/path_watch.h"

namespace railyard::memory::cuda {
namespace {

constexpr unsigned kFewSms = 16;
constexpr unsigned kWideBlocksPerSm = 3;
// Blocks of 32 KiB pass this mean even where a chunk cuts two of them.
constexpr std::uint64_t kLargeMoveBytes = 24 * kKiB;
constexpr std::size_t kFlagBytes = 4096;
constexpr std::size_t kTables = 5;
// By default the driver maps a process's streams onto 8 hardware queues. Once all of those are busy, it puts a copy
// behind the program's kernels, whatever its priority. So half of them are left to the program.
constexpr std::size_t kMostStreams = 4;

CUresult copy_each(std::span<const Move> moves, CUstream stream) {
  for (const Move& move : moves) {
    if (move.bytes == 0) continue;
    const CUresult result = driver().cuMemcpyAsync(address_of(move.to), address_of(move.from), move.bytes, stream);
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

CUresult copy_together(std::span<const Move> moves, CUstream stream) {
#if CUDA_VERSION >= 12080
  // Drivers before 570 lack it. Later ones keep its first signature, which has one parameter more than CUDA 13's.
  static const auto copy_batch = find_entry_point("cuMemcpyBatchAsync", 12080);
  if (!copy_batch || moves.size() <= 2) return copy_each(moves, stream);
  std::vector<CUdeviceptr> to;
  std::vector<CUdeviceptr> from;
  std::vector<std::size_t> bytes;
  for (const Move& move : moves) {
    if (move.bytes == 0) continue;
    to.push_back(address_of(move.to));
    from.push_back(address_of(move.from));
    bytes.push_back(move.bytes);
  }
  if (to.empty()) return CUDA_SUCCESS;
  CUmemcpyAttributes manner{.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                            .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
  std::size_t first = 0;
  std::size_t failed = 0;
  return reinterpret_cast<PFN_cuMemcpyBatchAsync_v12080>(*copy_batch)(to.data(), from.data(), bytes.data(), to.size(),
                                                                      &manner, &first, 1, &failed, stream);
#else
  return copy_each(moves, stream);
#endif
}

/// Owned by one thread at a time.
class CudaQueue final : public CopyQueue {
 public:
  CudaQueue(QueueFactory& factory, QueueParts parts) : factory_(factory), parts_(std::move(parts)) {}

  ~CudaQueue() override {
    if (generation_ != fork_generation()) return;
    while (finished() && finished_ < submitted_) std::this_thread::yield();
    if (health_ && parts_.stream) factory_.take_back(std::move(parts_));
  }

  Result<std::uint64_t> submit(std::span<const Move> moves) override {
    RY_TRY(finished());
    RY_TRY(check_batch(moves, submitted_ - finished_));
    RY_ASSIGN(const std::uint64_t bytes, measure_batch(moves));
    batch(++submitted_) = {.bytes = bytes};
    RY_ASSIGN(const bool started, backlog_.empty() ? try_start(moves) : Result<bool>(false));
    if (!started) backlog_.emplace_back(moves.begin(), moves.end());
    return submitted_;
  }

  Result<std::uint64_t> finished() override {
    RY_TRY(health_);
    if (finished_ == submitted_) return finished_;
    // The clock is read first: a thread that is descheduled in between must not blame the GPU.
    const Time now = Clock::now();
    while (finished_ < started_ && has_finished(finished_ + 1)) retire_oldest(now);
    if (finished_ < started_) RY_TRY(watch_oldest(now));
    RY_TRY(start_backlog());
    return finished_;
  }

  void configure(const QueueOptions& options) override { options_ = options; }
  std::uint64_t copy_engine_batches() const override { return copy_engine_batches_; }

 private:
  enum class Carrier : std::uint8_t { copy_engines, kernel, ring };

  struct Batch {
    std::uint64_t bytes = 0;
    Carrier carrier = Carrier::copy_engines;
    bool has_table = false;
    std::uint32_t order = 0;  // in the ring
  };

  std::uint32_t* flag() const { return reinterpret_cast<std::uint32_t*>(parts_.pinned.get()); }
  CUstream stream() const { return parts_.stream.get(); }
  Batch& batch(std::uint64_t number) { return batches_[number % kMaxBatches]; }

  KernelMove* take_table() {
    return reinterpret_cast<KernelMove*>(parts_.pinned.get() + kFlagBytes +
                                         tables_taken_++ % kTables * kMoveTableBytes);
  }

  bool wants_copy_engines(std::size_t blocks, std::uint64_t bytes) const {
    if (options_.path == CopyPath::kernel) return false;
    if (options_.path == CopyPath::copy_engines) return true;
    // The copy engines take no SM from the program, and need not take turns with another process on the GPU.
    const Time now = Clock::now();
    if (kernels_.starved(now) != engines_.starved(now)) return kernels_.starved(now);
    return blocks <= 2 || (options_.path == CopyPath::sparing_sms && bytes >= blocks * kLargeMoveBytes);
  }

  unsigned most_thread_blocks() const {
    return options_.wide ? std::min(factory_.sm_count * kWideBlocksPerSm, kMaxThreadBlocks) : kFewSms;
  }

  // False if the batch must wait.
  Result<bool> try_start(std::span<const Move> moves) {
    const DriverGate::Pass pass = DriverGate::instance().try_pass();
    const bool idle = started_ == finished_;
    // The ring and the stream keep no order between them.
    if (!idle && (batch(started_).carrier == Carrier::ring) != !pass) return false;
    RY_ASSIGN(const bool started, pass ? start_on_stream(moves) : Result<bool>(post_to_ring(moves)));
    if (started && idle) next_becomes_oldest(Clock::now());
    return started;
  }

  bool post_to_ring(std::span<const Move> moves) {
    const std::optional<std::uint32_t> order = factory_.ring.post(moves, most_thread_blocks());
    if (!order) return false;
    Batch& started = batch(++started_);
    started.carrier = Carrier::ring;
    started.order = *order;
    return true;
  }

  Result<bool> start_on_stream(std::span<const Move> moves) {
    if (needs_table(moves) && tables_taken_ - tables_returned_ == kTables) return false;
    if (!parts_.stream) {
      auto parts = factory_.find_parts();
      if (!parts) return (health_ = parts.error()).error();
      parts_ = *std::move(parts);
    }
    // The flag has missed the batches that went by the ring, and may still hold a number of its last owner's.
    if (started_ == finished_) std::atomic_ref(*flag()).store(static_cast<std::uint32_t>(finished_));
    started_++;
    const ContextScope scope(factory_.context);
    const auto blocks = plan_for_copy_engines(moves);
    const bool by_engines = blocks && wants_copy_engines(blocks->size(), batch(started_).bytes);
    const CUresult result = by_engines ? start_copy_engines(*blocks) : start_kernel(moves);
    if (result != CUDA_SUCCESS) {
      // A refused call leaves earlier batches running, and the owner may free their memory once it hears of the error.
      driver().cuStreamSynchronize(stream());
      health_ = check(result, "copying on the GPU");
    }
    RY_TRY(health_);
    return true;
  }

  Status start_backlog() {
    for (; !backlog_.empty(); backlog_.pop_front()) {
      RY_ASSIGN(const bool started, try_start(backlog_.front()));
      if (!started) break;
    }
    return {};
  }

  CUresult start_kernel(std::span<const Move> moves) {
    if (!std::exchange(counter_zeroed_, true)) {
      const CUresult zeroed = driver().cuStreamWriteValue32(stream(), address_of(parts_.blocks_done.get()), 0, 0);
      if (zeroed != CUDA_SUCCESS) return zeroed;
    }
    Batch& started = batch(started_);
    started.carrier = Carrier::kernel;
    started.has_table = needs_table(moves);
    const unsigned thread_blocks =
        plan_batch(moves, most_thread_blocks(), started.has_table ? take_table() : nullptr, argument_);
    argument_.blocks_done = reinterpret_cast<std::uint32_t*>(parts_.blocks_done.get());
    argument_.finished = flag();
    argument_.number = static_cast<std::uint32_t>(started_);
    void* arguments[] = {&argument_};
    return driver().cuLaunchKernel(factory_.kernel, thread_blocks, 1, 1, kBlockThreads, 1, 1, 0, stream(), arguments,
                                   nullptr);
  }

  CUresult start_copy_engines(std::span<const Move> moves) {
    copy_engine_batches_++;
    if (const CUresult result = copy_together(moves, stream()); result != CUDA_SUCCESS) return result;
    // By default this write is fenced behind all that the stream wrote before.
    return driver().cuStreamWriteValue32(stream(), address_of(flag()), static_cast<std::uint32_t>(started_), 0);
  }

  bool has_finished(std::uint64_t number) {
    const Batch& started = batch(number);
    if (started.carrier == Carrier::ring) return factory_.ring.finished(started.order);
    return Flag{flag(), static_cast<std::uint32_t>(number)}.raised();
  }

  void next_becomes_oldest(Time now) { oldest_since_ = last_seen_unfinished_ = now; }

  void retire_oldest(Time now) {
    const Batch& oldest = batch(++finished_);
    if (oldest.has_table) tables_returned_++;
    if (oldest.carrier != Carrier::ring) {
      PathWatch& watch = oldest.carrier == Carrier::kernel ? kernels_ : engines_;
      watch.batch_finished(oldest.bytes, last_seen_unfinished_ - oldest_since_, now);
    }
    next_becomes_oldest(now);
  }

  Status watch_oldest(Time now) {
    last_seen_unfinished_ = now;
    if (now - oldest_since_ >= HealthCheck::kInterval) health_ = factory_.health.poll(now);
    return health_;
  }

  QueueFactory& factory_;
  QueueParts parts_;  // empty until the queue may call the driver
  bool counter_zeroed_ = false;
  const int generation_ = fork_generation();
  QueueOptions options_;
  PathWatch kernels_;
  PathWatch engines_;
  Status health_;
  KernelBatch argument_{};

  // finished_ <= started_ <= submitted_. The batches between the last two wait in the backlog for their turn.
  std::uint64_t submitted_ = 0;
  std::uint64_t started_ = 0;
  std::uint64_t finished_ = 0;
  std::array<Batch, kMaxBatches> batches_;
  std::deque<std::vector<Move>> backlog_;
  std::uint64_t tables_taken_ = 0;
  std::uint64_t tables_returned_ = 0;
  std::uint64_t copy_engine_batches_ = 0;

  Time oldest_since_;
  Time last_seen_unfinished_;
};

}  // namespace

Result<std::unique_ptr<CopyQueue>> QueueFactory::make_queue() {
  const DriverGate::Pass pass = DriverGate::instance().try_pass();
  RY_ASSIGN(QueueParts parts, pass ? find_parts() : Result<QueueParts>(QueueParts()));
  return std::unique_ptr<CopyQueue>(std::make_unique<CudaQueue>(*this, std::move(parts)));
}

void QueueFactory::take_back(QueueParts parts) {
  const std::lock_guard lock(mutex_);
  spare_.push_back(std::move(parts));
}

Result<QueueParts> QueueFactory::find_parts() {
  QueueParts parts;
  if (const std::lock_guard lock(mutex_); !spare_.empty()) {
    parts = std::move(spare_.back());
    spare_.pop_back();
    return parts;
  }
  RY_ASSIGN(parts.stream, next_stream());
  RY_ASSIGN(parts.pinned, allocate_registered(context, kFlagBytes + kTables * kMoveTableBytes, -1));
  RY_ASSIGN(parts.blocks_done, allocate_on_gpu(context, sizeof(std::uint32_t)));
  return parts;
}

Result<OwnedStream> QueueFactory::next_stream() {
  if (const std::lock_guard lock(mutex_); streams_.size() >= kMostStreams) {
    return streams_[streams_reused_++ % streams_.size()];
  }
  RY_ASSIGN(OwnedStream stream, make_urgent_stream(context));
  const std::lock_guard lock(mutex_);
  return streams_.emplace_back(std::move(stream));
}

}  // namespace railyard::memory::cuda
