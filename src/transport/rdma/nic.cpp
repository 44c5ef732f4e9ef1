#include "transport/rdma/nic.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "memory/device.h"

namespace railyard::transport::rdma {
namespace {

// An endpoint takes several queue pairs only if the allowance would cover a channel each way to this many peers.
constexpr std::size_t kPlannedPeers = 64;

}  // namespace

void Warnings::give_once(const std::string& topic, std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (given_.insert(topic).second) log(level_, "{}", text);
}

void Nic::allow_queue_pairs(double share) {
  const auto count = static_cast<std::size_t>(share * static_cast<double>(domain_->traits().device_queue_pairs));
  allowed_queue_pairs_ += std::max<std::size_t>(count, 2);
}

Result<std::unique_ptr<Endpoint>> Nic::open_endpoint(QueuePairs& taken) {
  const std::size_t allowed = allowed_queue_pairs_;
  const auto count = std::clamp<std::size_t>(allowed / (2 * kPlannedPeers), 1, domain_->traits().endpoint_queue_pairs);
  const bool within = (queue_pairs_ += count) <= allowed;
  QueuePairs counted(this, {count});
  auto endpoint = within ? domain_->open_endpoint(count)
                         : fail(Code::limit, "this engine has taken its share of the queue pairs of {}, which is {}",
                                domain_->name(), allowed);
  if (endpoint) taken = std::move(counted);
  if (!endpoint && endpoint.error().code == Code::limit) refused_ = true;
  return endpoint;
}

Result<Nic::GpuAccess> Nic::open_gpu(int device) {
  constexpr std::size_t kTrialBytes = 64 * kKiB;
  RY_TRY(domain_->check_gpu_direct());
  RY_ASSIGN(memory::Device* const gpu, memory::devices().open(device));
  GpuAccess access{.needs_flush = gpu->needs_rdma_flush()};
  RY_ASSIGN(access.trial, gpu->allocate(kTrialBytes));
  RY_ASSIGN(access.registration, register_range(*domain_, {access.trial.get(), kTrialBytes, device},
                                                {.local_write = true}, registry_.export_from(device)));
  return access;
}

Status Nic::try_gpu(int device) {
  auto access = open_gpu(device);
  if (!access) {
    stop_reaching(device, access.error());
    return access.error();
  }
  const std::lock_guard lock(mutex_);
  gpus_.emplace(device, *std::move(access));
  return {};
}

void Nic::stop_reaching(int device, Error why) {
  const std::lock_guard lock(mutex_);
  gpus_[device].obstacle = std::move(why);
}

Status Nic::check_reach(int device) const {
  if (device == kHost) return {};
  const std::lock_guard lock(mutex_);
  const auto found = gpus_.find(device);
  if (found == gpus_.end()) return fail(Code::unavailable, "GPU {} is not in use", device);
  return found->second.obstacle ? Status(*found->second.obstacle) : Status();
}

void Nic::add_gpu_slots(int device, std::span<const std::shared_ptr<memory::Grant>> pools) {
  for (const auto& pool : pools) {
    if (const Status registered = registry_.register_now(pool); !registered) return warn_of_copying(registered.error());
  }
  const std::lock_guard lock(mutex_);
  gpus_[device].has_slots = true;
}

bool Nic::has_gpu_slots(int device) const {
  const std::lock_guard lock(mutex_);
  const auto found = gpus_.find(device);
  return found != gpus_.end() && found->second.has_slots;
}

std::optional<LocalStretch> Nic::flush_source(int device) const {
  if (device == kHost) return {};
  const std::lock_guard lock(mutex_);
  const auto found = gpus_.find(device);
  if (found == gpus_.end() || !found->second.needs_flush) return {};
  return LocalStretch{found->second.trial.get(), found->second.registration.descriptor, 1};
}

void Nic::note_copying(const Error& why) {
  const std::lock_guard lock(mutex_);
  if (why_copying_.empty()) why_copying_ = why.message;
}

std::string Nic::why_copying() const {
  const std::lock_guard lock(mutex_);
  return why_copying_;
}

void Nic::warn_of_staging(int device, const Error& why) {
  note_copying(why);
  warnings_.give_once(
      fmt::format("GPU {}", device),
      fmt::format("RDMA stages the memory of GPU {} through the host, which is slower: {}", device, why.message));
}

// A closed region and a driver that is blocked for a moment are no slow path.
void Nic::warn_of_copying(const Error& why) {
  if (why.code == Code::revoked || why.code == Code::unavailable) return;
  note_copying(why);
  warnings_.give_once("copying", "some memory is copied on its way, which is slower: " + why.message);
}

}  // namespace railyard::transport::rdma
