// Opening an endpoint is slow, RoCE blocks while it resolves the address of a NIC that does not answer, and EFA blocks
// in closing. A worker has other channels to serve, so such steps run on a thread of their own.
#pragma once

#include <atomic>
#include <functional>

#include "base/background_tasks.h"
#include "base/error.h"
#include "transport/channel.h"
#include "transport/rdma/endpoint.h"

namespace railyard::transport::rdma {

/// One thread owns it, and leaves alone what the step uses while it is running.
class SlowStep {
 public:
  ~SlowStep() { cancel(); }

  /// Call it while none is running.
  void start(std::function<Status()> step) { running_ = tasks_.run(std::move(step)); }

  bool running() {
    if (running_.valid() && is_ready(running_)) outcome_ = running_.get();
    return running_.valid();
  }
  /// Of the last step, once it has stopped running.
  const Status& outcome() const { return outcome_; }

  /// Waits for the step that is running, then closes the endpoint, if there is one. Call it until it is not pending.
  Stopping close(const std::unique_ptr<Endpoint>& endpoint) {
    if (running()) return Stopping::pending;
    if (!endpoint) return Stopping::fenced;
    if (!std::exchange(closing_, true)) {
      start([&endpoint] { return endpoint->close() ? Status() : fail(Code::system, "cannot close"); });
      return Stopping::pending;
    }
    return outcome_ ? Stopping::fenced : Stopping::unfenced;
  }

  void cancel() { cancelled_ = true; }
  /// For the step.
  bool cancelled() const { return cancelled_; }

 private:
  std::future<Status> running_;
  std::atomic<bool> cancelled_ = false;
  bool closing_ = false;
  Status outcome_;
  BackgroundTasks tasks_{"ry-rdma", BackgroundTasks::Order::side_by_side};  // last, so that it ends first
};

}  // namespace railyard::transport::rdma
