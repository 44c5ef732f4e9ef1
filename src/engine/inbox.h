// What waits for the user: notifications, events, and peers that have connected.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "railyard/engine.h"

namespace railyard::engine {

/// Any thread may call it, with a peer's lock held too. Once it is closed, waiting fails with Code::closed.
class Inbox {
 public:
  Status open();
  void close();
  int fd() const { return any_.fd.get(); }
  /// Until this is called nobody watches fd(), and raising it would cost each notification two system calls.
  void start_signalling();
  Result<int> fd(Engine::Queue queue);

  void add(Notification notification);
  /// A completion's event has been reserved.
  void add(Event event);
  Status reserve_event();
  void unreserve_event();
  void add_caller(Peer peer);
  /// For a lost peer that has left no message. Of those that nobody has accepted, only the latest are kept.
  void caller_lost(std::uint64_t id);

  /// Fails while too many notifications are untaken. Each peer's share is bounded, but peers may come and go for ever.
  Status check_room_for_peer();

  /// Those of `peers` that the program has let go of: nothing refers to them but events, and it has never taken one.
  std::vector<std::shared_ptr<PeerState>> abandoned(const std::map<std::uint64_t, std::weak_ptr<PeerState>>& peers);

  Result<std::vector<Notification>> take_notifications(Timeout timeout);
  Result<std::vector<Event>> take_events(Timeout timeout);
  Result<Peer> take_caller(Timeout timeout);

 private:
  /// An eventfd that is readable while it is raised. It costs nothing until it is opened.
  struct Signal {
    Fd fd;
    bool raised = false;

    Status open();
    void set(bool raise);
  };

  template <class Ready>
  Status await(std::unique_lock<std::mutex>& lock, const Timeout& timeout, Ready ready);
  void changed();

  Signal any_;
  std::array<Signal, 3> by_queue_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  bool closed_ = false;
  bool signalling_ = false;
  bool events_wanted_ = false;
  std::vector<Notification> notifications_;
  std::size_t notification_bytes_ = 0;
  std::vector<Event> completions_;
  std::size_t reserved_ = 0;
  std::deque<Event> peer_events_;
  std::deque<std::pair<std::uint64_t, Peer>> callers_;
  std::deque<std::uint64_t> lost_callers_;
};

}  // namespace railyard::engine
