// Reaching a server, which restarts its engine between runs and serves one client at a time.
#pragma once

#include <string>

#include "base/clock.h"
#include "tools/bench/client.h"

namespace railyard::bench {

/// `given`, else RAILYARD_KEY, else the key of an open server.
std::string key_in_force(const std::optional<std::string>& given);

/// A client's engine for `target`, from `config`. For a server on loopback, it listens there only.
Result<Engine> create_client_engine(const Target& target, Config config);

struct Call {
  Conversation conversation;
  Message answer;
  Duration connecting;  ///< From dialling until the server held the greeting.
};

struct DialTimeouts {
  Seconds turn;  ///< How long to wait for a connection, and for the end of another client's run.
  Timeout answer;
};

/// Connects, sends `greeting`, and returns the first answer other than `busy`.
Result<Call> dial(const Engine& engine, const Target& target, const Message& greeting, const DialTimeouts& timeouts,
                  const Observer& observer);

}  // namespace railyard::bench
