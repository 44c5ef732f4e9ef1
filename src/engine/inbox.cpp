#include "engine/inbox.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "railyard/limits.h"

namespace railyard::engine {
namespace {

constexpr std::size_t kMostLostCallers = 256;
constexpr std::size_t kMostUntakenBytes = 16 * limits::kQueuedNotificationBytes;

}  // namespace

Status Inbox::Signal::open() {
  if (!fd) fd = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return fd ? Status() : fail_errno("cannot make the event descriptor");
}

void Inbox::Signal::set(bool raise) {
  if (!fd || std::exchange(raised, raise) == raise) return;
  eventfd_t count = 0;
  raise ? eventfd_write(fd.get(), 1) : eventfd_read(fd.get(), &count);
}

Status Inbox::open() { return any_.open(); }

void Inbox::start_signalling() {
  const std::lock_guard lock(mutex_);
  signalling_ = true;
  changed();
}

Result<int> Inbox::fd(Engine::Queue queue) {
  const std::lock_guard lock(mutex_);
  Signal& signal = by_queue_.at(static_cast<std::size_t>(queue));
  RY_TRY(signal.open());
  changed();
  return signal.fd.get();
}

void Inbox::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto dropped = std::tuple(std::exchange(notifications_, {}), std::exchange(completions_, {}),
                                  std::exchange(peer_events_, {}), std::exchange(callers_, {}));
  changed();
  lock.unlock();
}

void Inbox::changed() {
  arrived_.notify_all();
  const std::array waiting{!notifications_.empty(), !completions_.empty() || !peer_events_.empty(), !callers_.empty()};
  any_.set(signalling_ && (closed_ || waiting[0] || waiting[1]));
  for (std::size_t queue = 0; queue < waiting.size(); queue++) by_queue_[queue].set(closed_ || waiting[queue]);
}

void Inbox::add(Notification notification) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  notification_bytes_ += sizeof notification + notification.message.size();
  notifications_.push_back(std::move(notification));
  changed();
}

Status Inbox::check_room_for_peer() {
  const std::lock_guard lock(mutex_);
  if (notification_bytes_ <= kMostUntakenBytes) return {};
  return fail(Code::queue_full, "it takes no new peer until it has taken its notifications");
}

void Inbox::add(Event event) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (event.kind == Event::Kind::completed) {
    completions_.push_back(std::move(event));
  } else {
    if (peer_events_.size() == limits::kPeers) peer_events_.pop_front();
    peer_events_.push_back(std::move(event));
  }
  changed();
}

Status Inbox::reserve_event() {
  const std::lock_guard lock(mutex_);
  if (reserved_ == limits::kEvents) {
    return fail(Code::queue_full, "{} transfers have events that were not taken: call events()", limits::kEvents);
  }
  reserved_++;
  return {};
}

void Inbox::unreserve_event() {
  const std::lock_guard lock(mutex_);
  reserved_--;
}

void Inbox::add_caller(Peer peer) {
  const std::uint64_t id = peer.id();
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  callers_.emplace_back(id, std::move(peer));
  changed();
}

void Inbox::caller_lost(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  lost_callers_.push_back(id);
  if (lost_callers_.size() <= kMostLostCallers) return;
  std::erase_if(callers_, [&](const auto& caller) { return caller.first == lost_callers_.front(); });
  lost_callers_.pop_front();
  changed();
}

std::vector<std::shared_ptr<PeerState>> Inbox::abandoned(
    const std::map<std::uint64_t, std::weak_ptr<PeerState>>& peers) {
  const std::lock_guard lock(mutex_);
  if (events_wanted_) return {};
  std::map<std::uint64_t, long> mentions;
  for (const Event& event : peer_events_) mentions[event.peer.id()]++;
  std::vector<std::shared_ptr<PeerState>> found;
  for (const auto& [id, peer] : peers) {
    if (!peer.expired() && peer.use_count() == mentions[id]) found.push_back(peer.lock());
  }
  return found;
}

template <class Ready>
Status Inbox::await(std::unique_lock<std::mutex>& lock, const Timeout& timeout, Ready ready) {
  wait_until(arrived_, lock, deadline_after(Clock::now(), timeout), [&] { return closed_ || ready(); });
  return closed_ ? fail(Code::closed, "the engine is closed") : Status();
}

Result<std::vector<Notification>> Inbox::take_notifications(Timeout timeout) {
  std::unique_lock lock(mutex_);
  RY_TRY(await(lock, timeout, [this] { return !notifications_.empty(); }));
  auto taken = std::exchange(notifications_, {});
  notification_bytes_ = 0;
  if (!taken.empty()) changed();
  return taken;
}

Result<std::vector<Event>> Inbox::take_events(Timeout timeout) {
  std::unique_lock lock(mutex_);
  events_wanted_ = true;
  RY_TRY(await(lock, timeout, [this] { return !completions_.empty() || !peer_events_.empty(); }));
  auto taken = std::exchange(completions_, {});
  reserved_ -= taken.size();
  taken.insert(taken.end(), std::make_move_iterator(peer_events_.begin()), std::make_move_iterator(peer_events_.end()));
  peer_events_.clear();
  if (!taken.empty()) changed();
  return taken;
}

Result<Peer> Inbox::take_caller(Timeout timeout) {
  std::unique_lock lock(mutex_);
  RY_TRY(await(lock, timeout, [this] { return !callers_.empty(); }));
  if (callers_.empty()) return fail(Code::timeout, "no peer connected within {:g} s", timeout.value().count());
  Peer peer = std::move(callers_.front().second);
  callers_.pop_front();
  changed();
  return peer;
}

}  // namespace railyard::engine
