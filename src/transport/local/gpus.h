// What an engine's receivers share of each GPU: a copier, bounce buffers, and threads for the driver's slow calls.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <mutex>

#include "base/background_tasks.h"
#include "base/units.h"
#include "memory/copier.h"
#include "memory/sharing.h"
#include "transport/local/bounce_pool.h"

namespace railyard::transport::local {

/// Any thread may call it.
class Gpus {
 public:
  /// An address that stays mapped until its last owner has gone, which does not wait.
  using Mapping = std::future<Result<memory::Allocation>>;

  /// Unmapping is put off while a stream is held, and until then the peer cannot have its freed memory back. So while
  /// more than `most_put_off_bytes` wait for that, nothing more is mapped.
  explicit Gpus(std::uint64_t most_put_off_bytes = kGiB) : most_put_off_bytes_(most_put_off_bytes) {}

  Status prepare(int ordinal);

  /// These fail for a GPU that has not been prepared, so that a peer cannot have one opened.
  Result<memory::Sharing*> sharing(int ordinal);
  Result<std::shared_ptr<memory::Copier>> copier(int ordinal);
  /// It lasts as long as this object. Also fails if the GPU had no room for it.
  Result<BouncePool*> bounce_pool(int ordinal);
  /// The mapping fails with Code::limit if this process has no file descriptor left.
  Mapping map(int ordinal, memory::Share share, std::uint64_t bytes, bool from_here);

 private:
  struct Gpu {
    memory::Device* device = nullptr;
    std::shared_ptr<memory::Copier> copier;
    Result<std::unique_ptr<BouncePool>> bounce_pool;
  };

  Result<Gpu*> find(int ordinal);
  Result<memory::Allocation> map_now(int ordinal, const memory::Share& share, std::uint64_t bytes, bool from_here);

  const std::uint64_t most_put_off_bytes_;
  // Shared with the work that is put off, which may outlive this object.
  const std::shared_ptr<std::atomic<std::uint64_t>> put_off_bytes_ = std::make_shared<std::atomic<std::uint64_t>>(0);
  std::mutex mutex_;
  std::map<int, Gpu> gpus_;
  // Unmapping may wait for a stream that waits for a transfer, which must still be able to map.
  BackgroundTasks unmapping_{"ry-unmap"};
  BackgroundTasks mapping_{"ry-map"};
};

}  // namespace railyard::transport::local
