// The two ends of one flow of a soak. The initiator starts one transfer after another; the target checks what it sees.
#pragma once

#include <atomic>
#include <optional>

#include "tools/bench/conversation.h"
#include "tools/soak/ring.h"
#include "tools/soak/steps.h"

namespace railyard::bench {

/// What all of one process's flows share.
struct SoakSetup {
  const Conversation& conversation;
  std::uint64_t max_bytes;
  Seconds hang_timeout;
  std::uint64_t own_seed;  ///< Of this side's source, and of the trials that it starts.
  std::uint64_t peer_seed;
  Buffer source;
  Region source_region;
  Data data;
};

/// As in SoakTally. Any thread may add to them.
struct SoakCounts {
  std::atomic<std::uint64_t> transfers = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> cancelled = 0;
  std::atomic<std::uint64_t> revoked = 0;
  std::atomic<std::uint64_t> notifications = 0;
};

/// One thread runs it.
class FlowEnd {
 public:
  FlowEnd(const SoakSetup& side, SoakCounts& counts, std::uint64_t flow, Ring ring)
      : side_(side), counts_(counts), flow_(flow), ring_(std::move(ring)) {}

  Mailbox& mailbox() { return mailbox_; }

  Status initiate_until(Time end);
  /// Until the initiator quits.
  Status serve();

 private:
  Trial draw(std::uint64_t seed) const;
  Status send(Signal::Step step, std::string descriptor = {}) const;
  /// The next signal, which must be about the current trial.
  Result<Signal> next_signal();
  Result<Signal> expect(Signal::Step step);
  Status finish(const Transfer& transfer) const;
  Status verify(const Trial& trial) const;

  Status initiate(const Trial& trial);
  Result<Transfer> start(const Trial& trial, const std::string& descriptor);
  Status serve_trial(const Trial& trial);
  Status receive(const Trial& trial);
  Status await_outcome(const Trial& trial);

  const SoakSetup& side_;
  SoakCounts& counts_;
  std::uint64_t flow_;
  Ring ring_;
  Mailbox mailbox_;
  std::uint64_t trial_ = 0;
  std::optional<std::uint64_t> unannounced_;  // a stopped trial, whose notification may still come once
};

}  // namespace railyard::bench
