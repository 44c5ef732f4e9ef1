// What a session asks of the world. The engine answers with sockets and threads, and the simulator with events.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/tcp_state.h"
#include "memory/key_table.h"
#include "schedule/scheduler.h"
#include "session/operation.h"
#include "wire/handshake.h"
#include "wire/ticket.h"

namespace railyard::engine {

using schedule::ChannelId;
using schedule::RailId;

/// A control connection. It is odd on the side that dialled, and the other side calls it `id ^ 1`.
using LinkId = std::uint64_t;

/// Moving this much takes about as long as waking a thread, so the thread at hand does it.
inline constexpr std::uint64_t kSmallJobBytes = 65536;

/// One end of a channel. The sender chooses the number.
struct EndId {
  ChannelId channel = 0;
  bool sending = false;
  auto operator<=>(const EndId&) const = default;
};

/// No call here may call the session back: answers come later, as events.
class SessionIo {
 public:
  /// Answered by Links::opened() or Links::dial_failed().
  virtual void dial(LinkId link, RailId rail) = 0;
  /// Ends a link, or the attempt at one. No event follows. Unless it is graceful, the peer sees a reset.
  virtual void hang_up(LinkId link, bool graceful) = 0;
  virtual void send(LinkId link, std::string_view frames) = 0;

  /// On a rail with a link, it dials. Channels::stopped() follows exactly once, as for an end that was accepted.
  virtual void open_channel(EndId end, RailId rail) = 0;
  virtual void close_channel(EndId end) = 0;
  /// The peer has confirmed that nothing more lands from this sending channel.
  virtual void channel_fenced(ChannelId /*channel*/) {}
  /// Channels::take() has something for it. `alone` says that this is one small job, and that nothing else is moving.
  virtual void wake_channel(ChannelId channel, bool alone) = 0;
  virtual void deliver_note(EndId end, std::string note) = 0;
  /// Of a link, and of a sending channel on a rail with a link.
  virtual TcpState link_state(LinkId /*link*/) const { return {}; }
  virtual TcpState channel_state(ChannelId /*channel*/) const { return {}; }
  /// The peer has other addresses now.
  virtual void readdressed(const wire::Endpoints& /*endpoints*/) {}
  /// One of the peer's transports has more to offer now. Alone among these calls, it may add rails at once.
  virtual void reoffered(const wire::Offer& /*offer*/) {}

  /// Whether the engine has reached its cap of channels.
  virtual bool crowded() const = 0;
  /// As schedule::Router.
  virtual std::optional<schedule::Reach> reach(RailId rail, const schedule::Path& path) const = 0;

  /// Takes a key out of the table. Its grant falls quiet soon after.
  virtual void withdraw(const memory::Key& key, const memory::Grant& grant) = 0;
  /// Drops the reference where that is safe: the last one runs a user's deleter.
  virtual void discard(std::shared_ptr<memory::Grant> grant) = 0;
  /// Copies a small message to the start of GPU memory. Answered by Session::placed().
  virtual void place(OperationId id, std::shared_ptr<memory::Grant> into, std::string data) = 0;

  /// For a receive, Operation::bytes has become the size of its message.
  virtual void complete(Operation operation, Status outcome) = 0;
  /// Session::notifications_taken() makes room for more.
  virtual void notification(std::string message) = 0;
  /// Down for `failure`, or up again.
  virtual void rail_changed(RailId rail, const std::optional<std::string>& failure) = 0;
  /// A transport has turned out not to reach some memory.
  virtual void fell_back(RailId rail, const std::string& reason) = 0;
  virtual void lost(const Error& why) = 0;

 protected:
  ~SessionIo() = default;
};

}  // namespace railyard::engine
