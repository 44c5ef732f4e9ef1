// The sockets of one peer's links.
//
// The control thread reads them, but a thread that waits for a message reads the likeliest one too. When waits follow
// each other quickly, that link stops waking the control thread at all, and acknowledgements wait to ride with the next
// message. A timer gives the link back once the waits have stopped.
//
// A thread that spins on Transfer::done() gets the same. It never says that it has finished with a message, so its
// acknowledgements wait only for as long as messages keep leaving that they can ride with.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "net/link_socket.h"
#include "session/session_io.h"

namespace railyard::engine {

class PeerState;

class LinkSockets {
 public:
  explicit LinkSockets(PeerState& peer) : peer_(peer) {}

  // Within a batch.
  Status open(LinkId id, RailId rail, net::Connection connection);
  void close(LinkId id, bool graceful);
  void send(LinkId id, std::string_view frames) { sockets_.at(id)->send(frames); }
  TcpState state(LinkId id) const { return sockets_.at(id)->state(); }
  /// Leaves the links to the control thread again.
  void stop_polling();

  // For a waiting thread, which does not hold the peer's lock.
  void begin_wait(Time now);
  /// False if there was nothing to read, or the peer is busy.
  bool poll();
  /// One look by a thread that may or may not come again.
  void look(Time now);

 private:
  void count_wait(Time now);
  /// If asked, it leaves an acknowledgement that follows a completion to the next reader, so that the waiting thread
  /// can answer first. That is for the polled link only, which stop_polling() reads to its end.
  void read(LinkId id, bool leave_acknowledgement = false);
  net::LinkSocket* find(LinkId id) const;
  bool waits_have_stopped(Time now) const;
  void review_later();

  PeerState& peer_;
  std::map<LinkId, std::unique_ptr<net::LinkSocket>> sockets_;
  std::optional<LinkId> polled_;
  std::uint64_t quick_waits_ = 0;
  std::atomic<Time> last_wait_;
  Time last_look_;
  std::uint64_t messages_sent_ = 0;  // as of the last look
  Time last_sent_;                   // when a look found that count changed
  bool review_armed_ = false;
};

}  // namespace railyard::engine
