// An open RDMA device, and what its asynchronous events have said about its ports.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "base/poller.h"
#include "transport/verbs/library.h"

namespace railyard::transport::verbs {

class Device;

/// Reads the events of all of an engine's devices. Any thread may call it.
class EventThread {
 public:
  static Result<std::shared_ptr<EventThread>> start();
  explicit EventThread(Poller poller) : poller_(std::move(poller)) {}
  ~EventThread();

  Status watch(Device& device);
  /// Returns once the thread has left the device.
  void forget(Device& device);

 private:
  void run();

  Poller poller_;
  std::mutex mutex_;
  std::set<Device*> devices_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

/// Any thread may call it.
class Device {
 public:
  static Result<std::shared_ptr<Device>> open(const std::string& name, std::shared_ptr<EventThread> events);
  Device() = default;
  ~Device();

  ibv_context* context() const { return context_.get(); }
  ibv_pd* protection_domain() const { return protection_domain_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  Result<ibv_port_attr> query_port(std::uint8_t port) const;

  /// Goes up whenever the port goes down or gets another LID, and when the device fails. Queue pairs made before
  /// that are of no more use.
  std::uint32_t outages(std::uint8_t port) const { return outages_[port].load(std::memory_order_relaxed); }
  bool failed() const { return failed_; }
  /// Goes up whenever a port's GIDs may have changed.
  std::uint32_t gid_changes() const { return gid_changes_; }

  /// For the EventThread.
  void read_events();

 private:
  Object<ibv_context> context_;
  Object<ibv_pd> protection_domain_;
  ibv_device_attr limits_{};
  std::shared_ptr<EventThread> events_;
  std::array<std::atomic<std::uint32_t>, UINT8_MAX + 1> outages_{};
  std::atomic<std::uint32_t> gid_changes_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace railyard::transport::verbs
