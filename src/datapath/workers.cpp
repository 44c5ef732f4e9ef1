#include "datapath/workers.h"

#include <algorithm>

#include "base/error.h"

namespace railyard::engine {
namespace {

constexpr std::size_t kMostWorkers = 32;

std::atomic<std::size_t> overridden_limit = 0;

}  // namespace

// Half of the CPUs: the kernel's share of the traffic, and the program, need the rest.
Workers::Workers(const WorkerSettings& settings, const topology::Placement& placement)
    : settings_(settings),
      placement_(placement),
      limit_(overridden_limit > 0 ? overridden_limit.load()
                                  : std::clamp<std::size_t>(usable_cpu_count() / 2, 1, kMostWorkers)) {}

void Workers::override_limit(std::size_t workers) { overridden_limit = workers; }

std::size_t Workers::most(std::size_t nodes) const {
  const std::size_t bound_groups = settings_.tx_bindings.size() + settings_.rx_bindings.size();
  return (bound_groups > 0 ? kMostWorkers + bound_groups : limit_) + nodes;
}

int Workers::node_for(const std::string& nic) const {
  const int node = settings_.affinity == Affinity::off ? -1 : placement_.nic_node(nic);
  return settings_.affinity == Affinity::far && node >= 0 ? placement_.farthest_node(node) : node;
}

Cpus Workers::cpus_for(const std::string& nic, bool sending) const {
  const Bindings& bindings = sending ? settings_.tx_bindings : settings_.rx_bindings;
  if (const auto bound = bindings.find(nic); bound != bindings.end()) return bound->second;
  const Cpus near = intersect(placement_.node_cpus(node_for(nic)), allowed_);
  return near.empty() ? allowed_ : near;
}

Status Workers::add_worker(WorkerGroup& group, const Cpus& cpus) {
  const bool pinned = settings_.affinity != Affinity::off || cpus != allowed_;
  std::vector<int> order = pinned ? placement_.cores_first(cpus) : std::vector<int>();
  const std::chrono::microseconds spin(has_spare_cpus() ? 150 : 30);
  RY_ASSIGN(auto worker, Worker::start(std::move(order), spin));
  group.workers.push_back(workers_.emplace_back(std::move(worker)).get());
  return {};
}

Status Workers::run(const std::shared_ptr<Task>& task, const std::string& nic, bool sending) {
  const Cpus cpus = cpus_for(nic, sending);
  const std::lock_guard lock(mutex_);
  if (stopped_) return fail(Code::closed, "the engine is closed");
  WorkerGroup& group = groups_[cpus];
  group.nics.insert(nic);
  const bool bound = (sending ? settings_.tx_bindings : settings_.rx_bindings).contains(nic);
  const std::size_t share = bound ? cpus.size() : (limit_ * cpus.size() + allowed_.size() - 1) / allowed_.size();
  const bool may_grow = group.workers.size() < std::min(share, kPerNic * group.nics.size()) &&
                        workers_.size() < (bound ? kMostWorkers : limit_);

  // Each direction is spread by itself, since traffic often goes only one way at a time.
  const auto load = [&](const Worker* worker) { return std::pair(worker->load(sending), worker->load(!sending)); };
  auto best = std::ranges::min_element(group.workers, {}, load);
  if (best == group.workers.end() || (may_grow && load(*best) != std::pair<std::size_t, std::size_t>())) {
    Status added = add_worker(group, cpus);
    if (group.workers.empty()) return added;
    best = std::ranges::min_element(group.workers, {}, load);
  }
  (*best)->adopt(task, sending ? Task::Role::sending : Task::Role::receiving);
  return {};
}

Status Workers::run(const std::shared_ptr<Task>& task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return fail(Code::closed, "the engine is closed");
  if (workers_.empty()) RY_TRY(add_worker(groups_[allowed_], allowed_));
  workers_.front()->adopt(task, Task::Role::other);
  return {};
}

std::size_t Workers::count() const {
  const std::lock_guard lock(mutex_);
  return workers_.size();
}

void Workers::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  groups_.clear();
  const auto workers = std::exchange(workers_, {});
  lock.unlock();
  for (const auto& worker : workers) worker->stop();
}

}  // namespace railyard::engine
