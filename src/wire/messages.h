// What two engines say on their links. The order of each variant is part of the format: add at the
// end, and send a new kind only to a peer that has announced a Feature for it.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "railyard/limits.h"
#include "wire/chunk.h"
#include "wire/codec.h"
#include "wire/handshake.h"
#include "wire/ticket.h"

namespace railyard::wire {

inline constexpr std::size_t kMaxLinkFrameBytes = limits::kNotificationBytes + 4096;
inline constexpr std::size_t kMaxEagerBytes = 32768;
inline constexpr std::size_t kMaxPullExtents = 16384;

/// The notification that rode with a chunk has been delivered. It says so even if the chunk's verdict is lost.
struct Notified {
  std::uint64_t send = 0;
  RY_FIELDS(send)
};

/// A small message, whole.
struct Eager {
  std::uint64_t tag = 0;
  std::string data;
  std::uint64_t send = 0;  ///< The operation, for a Defer.
  RY_FIELDS(tag, data, send)
};

/// The message is to wait for a Pull after all: there is no room for an Eager one, or the receive that an Announce has
/// named is gone.
struct Defer {
  std::uint64_t send = 0;
  RY_FIELDS(send)
};

/// Any other message. The matching receive answers with Pull or Decline.
struct Announce {
  std::uint64_t send = 0;
  std::uint64_t tag = 0;
  std::uint64_t bytes = 0;
  /// If it is not 0, the sender has had a Ready from this receive, and is writing the message without waiting.
  std::uint64_t receive = 0;
  RY_FIELDS(send, tag, bytes, receive)
};

struct Withdraw {
  std::uint64_t send = 0;
  RY_FIELDS(send)
};

struct Decline {
  std::uint64_t send = 0;
  Error why;
  RY_FIELDS(send, why)
};

/// Asks the owner of some bytes to write them, end to end, through the key `landing`, and then to send Finish.
struct Pull {
  std::uint64_t id = 0;
  memory::Key landing;
  int landing_device = kHost;
  std::variant<memory::Key, std::uint64_t> source;  ///< A region, or an announced send.
  std::vector<memory::Extent> extents;              ///< Of a region.
  bool more = false;                                ///< The next message goes on with the extents.
  RY_FIELDS(id, landing, landing_device, source, extents, more)
};

/// The first receive of a tag is posted, so the next message of that tag may be written at once.
struct Ready {
  std::uint64_t tag = 0;
  /// How many Eager and Announce messages had arrived. It is void if a later one has this tag, and so takes the
  /// receive.
  std::uint64_t seen = 0;
  std::uint64_t bytes = 0;
  std::optional<Pull> pull;  ///< None takes an earlier Ready back.
  RY_FIELDS(tag, seen, bytes, pull)
};

struct StopPull {
  std::uint64_t id = 0;
  RY_FIELDS(id)
};

struct Finish {
  std::uint64_t id = 0;
  std::optional<Error> error;
  RY_FIELDS(id, error)
};

/// What the user has taken from the queues, and may be sent again.
struct Credit {
  std::uint64_t eager_bytes = 0;
  std::uint64_t notifications = 0;
  std::uint64_t notification_bytes = 0;
  RY_FIELDS(eager_bytes, notifications, notification_bytes)
};

/// From a channel's sender, unless it can dial the channel itself.
struct OpenChannel {
  std::uint64_t channel = 0;
  std::uint64_t rail = 0;
  RY_FIELDS(channel, rail)
};

/// The fence. The receiver answers with ChannelClosed once nothing more can land from the channel.
struct CloseChannel {
  std::uint64_t channel = 0;
  /// Why its rail has failed. Only for a rail without links, of which the receiver would not learn otherwise.
  std::optional<std::string> failure = {};
  RY_FIELDS(channel, failure)
};

struct ChannelClosed {
  std::uint64_t channel = 0;
  std::optional<Error> failure;  ///< Why, if it was not asked for. `unfenced` says whether bytes may still land.
  bool unfenced = false;
  RY_FIELDS(channel, failure, unfenced)
};

/// Between the two ends of a channel, in their transport's own format.
struct ChannelNote {
  std::uint64_t channel = 0;
  bool from_sender = false;
  std::string note;
  RY_FIELDS(channel, from_sender, note)
};

struct DropLink {
  std::uint64_t link = 0;
  std::optional<std::string> failure;  ///< None if it is merely idle.
  RY_FIELDS(link, failure)
};

/// As Pong::crowded, for a peer that is not about to send a Ping.
struct Crowded {
  RY_FIELDS()
};

/// The sender's addresses have changed, so both sides pair their NICs again.
struct Readdress {
  Endpoints endpoints;
  RY_FIELDS(endpoints)
};

/// Asks the side that dials a rail to dial it again, which shows whether it still carries full-size packets.
struct Reprove {
  std::uint64_t rail = 0;
  RY_FIELDS(rail)
};

/// A transport's offer has changed, as when a GPU is first used, so both sides pair its rails again.
struct Reoffer {
  Offer offer;
  RY_FIELDS(offer)
};

using Message =
    std::variant<Notify, Eager, Announce, Withdraw, Decline, Pull, StopPull, Finish, Credit, OpenChannel, CloseChannel,
                 ChannelClosed, ChannelNote, DropLink, Defer, Crowded, Ready, Notified, Readdress, Reprove, Reoffer>;

/// Messages count from 1 over all links together, and are sent again on another link until acknowledged.
struct Numbered {
  std::uint64_t number = 0;
  Message message;
  RY_FIELDS(number, message)
};

struct Acknowledge {
  std::uint64_t number = 0;  ///< This message and all before it.
  /// The number of the acknowledging side's latest Decline, Defer or Notified, if that may still be on its way. An
  /// acknowledgement can overtake it, and means success only once it has been read.
  std::uint64_t objection = 0;
  RY_FIELDS(number, objection)
};

/// Each round goes out on every link, and is answered on the link that it came by.
struct Ping {
  std::uint64_t round = 0;
  bool busy = false;       ///< The sender wants a link on every rail.
  bool congested = false;  ///< The sender's packets are being lost, so its answers may be late.
  RY_FIELDS(round, busy, congested)
};

struct Pong {
  std::uint64_t round = 0;
  bool crowded = false;  ///< The sender has too many channels: open no more than needed.
  RY_FIELDS(round, crowded)
};

/// The sender has closed the session, and nothing more lands there.
struct Goodbye {
  Acknowledge acknowledged;  ///< The last one, since others may still be on their way over other links.
  RY_FIELDS(acknowledged)
};

using LinkFrame = std::variant<Numbered, Acknowledge, Ping, Pong, Goodbye>;

}  // namespace railyard::wire
