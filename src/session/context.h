// What the parts of one session share.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "base/clock.h"
#include "session/compression.h"
#include "session/control_stream.h"
#include "session/message_budget.h"
#include "session/session_io.h"

namespace railyard::engine {

struct SessionOptions {
  schedule::Policy policy = schedule::Policy::adaptive;
  Duration peer_timeout = std::chrono::seconds(10);
  /// How long the first link may take.
  Duration connect_timeout = std::chrono::seconds(10);
  /// On each rail. Without it, the number follows the measured rate.
  std::optional<std::size_t> channels = {};
  /// The threads that can move data: so many channels in all are the first guess.
  std::size_t workers = 1;
  /// The peer may not have started yet, so a refused connection is tried again until the connect timeout.
  bool waits_for_listener = false;
  std::shared_ptr<MessageBudget> budget = std::make_shared<MessageBudget>();
  Compress compress = Compress::automatic;
  bool encrypt = false;
};

struct Context {
  SessionIo& io;
  memory::KeyTable& keys;
  SessionOptions options;
  /// Stands still while this process does, so that its own pause is never held against the peer.
  Time now;
  /// When this side last had work.
  Time last_active;
  ControlStream stream = {};
  bool peer_crowded = false;
  /// Until then a silence is more likely congestion than a failure, since packets have been lost and sent again.
  Time congested_until = {};
  /// Set by the part that finds the session to be over.
  std::optional<Error> fatal = {};

  bool congested() const { return now < congested_until; }
  void note_congestion() { congested_until = now + std::chrono::seconds(5); }
  void give_up(Error why) {
    if (!fatal) fatal = std::move(why);
  }
  void broke_protocol(std::string_view how) { give_up({Code::protocol, "it broke the protocol: " + std::string(how)}); }
};

}  // namespace railyard::engine
