#include "transport/verbs/device.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/thread.h"

namespace railyard::transport::verbs {

Result<std::shared_ptr<EventThread>> EventThread::start() {
  RY_ASSIGN(Poller poller, Poller::make());
  auto self = std::make_shared<EventThread>(std::move(poller));
  RY_ASSIGN(self->thread_, start_thread("ry-verbs", [running = self.get()] { running->run(); }));
  return self;
}

EventThread::~EventThread() {
  stopping_ = true;
  poller_.wake();
  if (thread_.joinable()) thread_.join();
}

// A device that has been removed stays readable for ever, so only edges are watched.
Status EventThread::watch(Device& device) {
  const int fd = device.context()->async_fd;
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) return fail_errno("cannot watch its events");
  const std::lock_guard lock(mutex_);
  RY_TRY(poller_.add(fd, EPOLLIN | EPOLLET, reinterpret_cast<std::uintptr_t>(&device)));
  devices_.insert(&device);
  return {};
}

void EventThread::forget(Device& device) {
  const std::lock_guard lock(mutex_);
  if (devices_.erase(&device) > 0) poller_.remove(device.context()->async_fd);
}

void EventThread::run() {
  while (!stopping_) {
    for (const epoll_event& event : poller_.wait({})) {
      auto* const device = reinterpret_cast<Device*>(event.data.u64);
      const std::lock_guard lock(mutex_);
      if (devices_.contains(device)) device->read_events();
    }
  }
}

Result<std::shared_ptr<Device>> Device::open(const std::string& name, std::shared_ptr<EventThread> events) {
  int count = 0;
  const Object<ibv_device*> list(library().get_device_list(&count));
  const std::span<ibv_device*> all(list.get(), list ? count : 0);
  const auto found = std::ranges::find_if(all, [&](const ibv_device* device) { return device->name == name; });
  if (found == all.end()) return fail(Code::system, "libibverbs has no driver for it: install ibverbs-providers");
  if ((*found)->transport_type != IBV_TRANSPORT_IB) {
    return fail(Code::system, "it speaks neither InfiniBand nor RoCE, and railyard has no iWARP");
  }

  auto self = std::make_shared<Device>();
  self->context_.reset(library().open_device(*found));
  if (!self->context_) return fail_errno("cannot open it");
  RY_TRY(check(library().query_device(self->context(), &self->limits_), "cannot ask for its limits"));
  self->protection_domain_.reset(library().alloc_pd(self->context()));
  if (!self->protection_domain_) return fail_errno("cannot make a protection domain");
  self->events_ = std::move(events);
  RY_TRY(self->events_->watch(*self));
  return self;
}

Device::~Device() {
  if (events_) events_->forget(*this);
}

// The exported function fills the older and shorter form of the record, which has all that is needed here.
Result<ibv_port_attr> Device::query_port(std::uint8_t port) const {
  ibv_port_attr state{};
  RY_TRY(check(library().query_port(context(), port, reinterpret_cast<_compat_ibv_port_attr*>(&state)),
               "cannot ask for the state of its port"));
  return state;
}

// A queue pair's own errors also show in its completions, so its events need only be acknowledged.
void Device::read_events() {
  for (ibv_async_event event{}; library().get_async_event(context(), &event) == 0; library().ack_async_event(&event)) {
    const ibv_event_type type = event.event_type;
    if (type == IBV_EVENT_GID_CHANGE || type == IBV_EVENT_PORT_ACTIVE) gid_changes_++;
    if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_LID_CHANGE) outages_[event.element.port_num & UINT8_MAX]++;
    if (type != IBV_EVENT_DEVICE_FATAL) continue;
    failed_ = true;
    for (auto& count : outages_) count++;
  }
}

}  // namespace railyard::transport::verbs
