// One pair of buffers, one on each side, and the transfers between them.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "tools/bench/conversation.h"
#include "tools/bench/payload.h"
#include "tools/bench/timing.h"

namespace railyard::bench {

enum class Role : std::uint8_t { client, server };

/// Transfers are started until there have been `count`, or until `end`; at least one unless `count` is 0.
struct Quota {
  std::uint64_t count = UINT64_MAX;
  Time end = kNever;
};

/// One thread starts its transfers, and another may run receive().
class Flow {
 public:
  /// The buffer memory that one flow takes on this side.
  static std::uint64_t footprint_bytes(const Params& params, Role role);

  /// `index` tells the flows of a run apart.
  Flow(Conversation& conversation, const Params& params, Role role, std::uint64_t token, std::uint64_t index);

  /// Allocates, fills and registers this side's buffers.
  Status prepare(int device);
  /// What the peer writes to or reads from; empty if it does neither.
  std::string descriptor() const;
  void attach(std::string remote) { remote_ = std::move(remote); }

  /// Whether receive() has to run.
  bool receives() const;
  std::uint64_t started() const { return started_; }
  /// Any thread may ask.
  std::uint64_t completed() const { return completed_; }

  /// Keeps Params::inflight transfers going, or plays ping-pong.
  Status run(const Quota& quota, Timing& timing);
  /// Starts a ping or its answer.
  Status send_ping();
  /// Posts receives until as many messages have come as `expected` says, which changes once the sender has finished.
  Status receive(const std::atomic<std::uint64_t>& expected);
  /// Waits for the pings and pongs that have not completed.
  Status drain();

  /// Empty if this side's destination is right; else the first wrong byte.
  Result<std::string> check(std::uint64_t started_by_peer) const;

 private:
  struct Held {
    Buffer buffer;
    std::optional<Region> region = {};
  };

  void list_next_spans();
  Result<Transfer> start();
  Result<Transfer> post_receive(std::uint64_t message) const;
  Status stream(const Quota& quota, Timing& timing);
  Status round_trip(Timing& timing);
  Status take_messages(const std::atomic<std::uint64_t>& expected, std::deque<Transfer>& posted);

  Conversation& conversation_;
  Params params_;
  Role role_;
  std::uint64_t tag_;
  Payload outgoing_;
  Payload incoming_;
  TransferOptions options_;
  std::optional<Held> source_;
  std::optional<Held> destination_;
  std::string remote_;
  std::uint64_t started_ = 0;
  std::vector<Span> next_spans_;
  std::atomic<std::uint64_t> completed_ = 0;
  std::deque<Transfer> unwaited_;
};

}  // namespace railyard::bench
