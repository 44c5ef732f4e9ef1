#include "transport/local/gpus.h"

#include "base/error.h"
#include "base/units.h"
#include "memory/driver_gate.h"
#include "transport/local/sockets.h"

namespace railyard::transport::local {
namespace {

// Copying one takes a few times as long as a launch, and three keep the GPU busy while the host checks the oldest.
constexpr std::size_t kGpuBounceBuffers = 3;
constexpr std::size_t kGpuBounceBytes = 32 * kMiB;

Result<std::shared_ptr<memory::Copier>> make_copier(memory::Device& device) {
  RY_ASSIGN(auto queue, device.make_queue());
  return std::make_shared<memory::Copier>(std::move(queue));
}

}  // namespace

Status Gpus::prepare(int ordinal) {
  RY_ASSIGN(memory::Device* const device, memory::devices().open(ordinal));
  RY_ASSIGN(auto copier, make_copier(*device));
  // It is allocated now because later the driver may be blocked behind a stream that waits for a transfer.
  auto bounce_pool = BouncePool::make(*device, kGpuBounceBuffers, kGpuBounceBytes);
  const std::lock_guard lock(mutex_);
  gpus_.try_emplace(ordinal, Gpu{device, std::move(copier), std::move(bounce_pool)});
  return {};
}

Result<Gpus::Gpu*> Gpus::find(int ordinal) {
  const auto found = gpus_.find(ordinal);
  if (found == gpus_.end()) return fail(Code::unavailable, "GPU {} is not in use", ordinal);
  return &found->second;
}

Result<memory::Sharing*> Gpus::sharing(int ordinal) {
  const std::lock_guard lock(mutex_);
  RY_ASSIGN(const Gpu* const gpu, find(ordinal));
  return &gpu->device->sharing();
}

Result<std::shared_ptr<memory::Copier>> Gpus::copier(int ordinal) {
  const std::lock_guard lock(mutex_);
  RY_ASSIGN(Gpu* const gpu, find(ordinal));
  if (!gpu->copier->advance()) {
    RY_ASSIGN(gpu->copier, make_copier(*gpu->device));
  }
  return gpu->copier;
}

Result<BouncePool*> Gpus::bounce_pool(int ordinal) {
  const std::lock_guard lock(mutex_);
  RY_ASSIGN(const Gpu* const gpu, find(ordinal));
  RY_TRY(gpu->bounce_pool);
  return gpu->bounce_pool->get();
}

Gpus::Mapping Gpus::map(int ordinal, memory::Share share, std::uint64_t bytes, bool from_here) {
  return mapping_.run([=, this, share = std::move(share)] { return map_now(ordinal, share, bytes, from_here); });
}

Result<memory::Allocation> Gpus::map_now(int ordinal, const memory::Share& share, std::uint64_t bytes, bool from_here) {
  RY_ASSIGN(memory::Sharing* const reader, sharing(ordinal));
  if (const std::uint64_t waiting = *put_off_bytes_;
      waiting > most_put_off_bytes_ && !memory::DriverGate::instance().try_pass()) {
    return fail(Code::unavailable,
                "{} of mappings cannot be closed until no stream of the receiver waits for a transfer",
                format_size(waiting));
  }
  auto mapped = reader->map(share, bytes, from_here);
  if (!mapped) {
    RY_TRY(check_descriptor_left("mapping the peer's GPU memory"));
    // The driver refuses a handle while one for freed memory at the same address is still open.
    unmapping_.wait_until_idle(std::chrono::milliseconds(100));
    mapped = reader->map(share, bytes, from_here);
  }
  RY_ASSIGN(memory::Allocation mapping, std::move(mapped));
  std::byte* const address = mapping.get();
  const std::uint64_t kept = from_here ? 0 : bytes;
  return memory::Allocation(address, [this, kept, mapping = std::move(mapping)](std::byte*) mutable {
    *put_off_bytes_ += kept;
    unmapping_.add([kept, put_off = put_off_bytes_, mapping = std::move(mapping)]() mutable {
      memory::DriverGate::instance().run_between_holds([kept, put_off, mapping = std::move(mapping)]() mutable {
        mapping.reset();
        *put_off -= kept;
      });
    });
  });
}

}  // namespace railyard::transport::local
