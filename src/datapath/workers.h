// An engine's workers. They start as channels need them, up to a number that follows the CPUs and the NICs.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/cpus.h"
#include "datapath/worker.h"
#include "topology/placement.h"

namespace railyard::engine {

enum class Affinity : std::uint8_t { near, far, off };

/// CPUs by NIC.
using Bindings = std::map<std::string, Cpus>;

struct WorkerSettings {
  Bindings tx_bindings;
  Bindings rx_bindings;
  Affinity affinity = Affinity::near;
};

/// Any thread may call it.
class Workers {
 public:
  Workers(const WorkerSettings& settings, const topology::Placement& placement);

  /// For tests: engines made from now on may have this many workers, however few the CPUs. 0 undoes it.
  static void override_limit(std::size_t workers);

  /// The NUMA node for the NIC's workers and staging memory, or -1.
  int node_for(const std::string& nic) const;
  /// Runs a channel's end on the least loaded of the NIC's workers.
  Status run(const std::shared_ptr<Task>& task, const std::string& nic, bool sending);
  /// Runs a task that has no NIC.
  Status run(const std::shared_ptr<Task>& task);

  /// How many there may be, unless bindings ask for more.
  std::size_t limit() const { return limit_; }
  /// How many there may be with the bindings, and with one more for each NUMA node whose NICs come late.
  std::size_t most(std::size_t nodes) const;
  /// Spinning pays only where it takes nobody's CPU.
  bool has_spare_cpus() const { return limit_ >= 4; }
  /// How many one NIC may have.
  static constexpr std::size_t kPerNic = 8;
  std::size_t count() const;
  /// Waits for every task to stop.
  void stop();

 private:
  // The workers that share a set of CPUs.
  struct WorkerGroup {
    std::vector<Worker*> workers;
    std::set<std::string> nics;
  };

  Cpus cpus_for(const std::string& nic, bool sending) const;
  Status add_worker(WorkerGroup& group, const Cpus& cpus);

  const WorkerSettings& settings_;
  const topology::Placement& placement_;
  const Cpus allowed_ = allowed_cpus();
  std::size_t limit_;
  mutable std::mutex mutex_;
  std::map<Cpus, WorkerGroup> groups_;
  std::vector<std::shared_ptr<Worker>> workers_;
  bool stopped_ = false;
};

}  // namespace railyard::engine
