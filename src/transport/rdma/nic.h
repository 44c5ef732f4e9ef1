// One port, as all its channels share it: its registrations, its queue pairs, and the GPUs that it reaches.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "base/locking.h"
#include "railyard/config.h"
#include "transport/rdma/endpoint.h"
#include "transport/rdma/registry.h"

namespace railyard::transport::rdma {

/// Lets all the NICs of a transport give each warning once between them. Any thread may call it.
class Warnings {
 public:
  explicit Warnings(LogLevel level) : level_(level) {}
  void give_once(const std::string& topic, std::string_view text);

 private:
  LogLevel level_;
  std::mutex mutex_;
  std::set<std::string> given_;
};

/// Any thread may call it.
class Nic {
 public:
  struct ReturnQueuePairs {
    std::size_t count;
    void operator()(Nic* nic) const { nic->queue_pairs_ -= count; }
  };
  /// Counts against this engine's allowance for as long as it lives.
  using QueuePairs = std::unique_ptr<Nic, ReturnQueuePairs>;

  Nic(std::unique_ptr<Domain> domain, Warnings& warnings)
      : domain_(std::move(domain)), warnings_(warnings), registry_(*domain_) {}

  const Domain& domain() const { return *domain_; }
  Registry& registry() { return registry_; }

  /// Lets this engine take a further `share` of the device's queue pairs.
  void allow_queue_pairs(double share);
  /// Code::limit once the allowance is used up.
  Result<std::unique_ptr<Endpoint>> open_endpoint(QueuePairs& taken);
  /// Whether open_endpoint() has refused since the last call.
  bool take_refusal() { return refused_.exchange(false); }

  /// Tries whether the NIC can reach this GPU's memory, and remembers the answer for check_reach().
  Status try_gpu(int device);
  /// Has that GPU's memory staged from now on.
  void stop_reaching(int device, Error why);
  /// Succeeds for host memory, and for a GPU that has passed try_gpu().
  Status check_reach(int device) const;
  /// Registers the engine's slots on a GPU that it reaches. If that fails, slots on the host are used.
  void add_gpu_slots(int device, std::span<const std::shared_ptr<memory::Grant>> pools);
  bool has_gpu_slots(int device) const;
  /// What this NIC has written to some GPUs may still be on its way when it reports the completion. PCIe lets no read
  /// pass a write, so a byte that it sends from that GPU flushes them. Nothing if the GPU needs no flush.
  std::optional<LocalStretch> flush_source(int device) const;

  /// Whether receivers may let a sender write straight into the engine's slots. That ends if those cannot be
  /// registered.
  bool clears() const { return clears_; }
  void stop_clearing() { clears_ = false; }

  /// Each of these warns the first time. The first reason is kept for why_copying().
  void warn_of_staging(int device, const Error& why);
  void warn_of_copying(const Error& why);
  std::string why_copying() const;

 private:
  struct GpuAccess {
    std::optional<Error> obstacle;
    memory::Allocation trial;
    Registration registration;
    bool needs_flush = false;
    bool has_slots = false;
  };

  Result<GpuAccess> open_gpu(int device);
  void note_copying(const Error& why);

  std::unique_ptr<Domain> domain_;
  Warnings& warnings_;
  Registry registry_;
  std::atomic<std::size_t> allowed_queue_pairs_ = 0;
  std::atomic<std::size_t> queue_pairs_ = 0;
  std::atomic<bool> refused_ = false;
  std::atomic<bool> clears_ = true;
  mutable BriefMutex mutex_;
  std::map<int, GpuAccess> gpus_;
  std::string why_copying_;
};

}  // namespace railyard::transport::rdma
