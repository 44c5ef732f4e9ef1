// The transfers of a soak, and the signals that their two ends exchange.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>

#include "base/clock.h"
#include "tools/bench/message.h"

namespace railyard::bench {

/// One transfer. Both ends draw it from the same seed.
struct Trial {
  enum class Interruption : std::uint8_t { none, cancel, revoke };

  Params params;  ///< op, size_bytes and block_bytes.
  Interruption interruption = Interruption::none;
  Duration delay{};  ///< Until the interruption.

  static Trial draw(std::uint64_t seed, std::uint64_t max_bytes);
  std::string describe() const;
};

struct Signal {
  enum class Step : std::uint8_t {
    begin,      ///< To the target.
    ready,      ///< To the initiator, with a descriptor.
    landed,     ///< To the target, as the transfer's own notification.
    succeeded,  ///< To the target.
    stopped,    ///< To the target: the interruption has ended the transfer.
    checked,    ///< To the initiator.
    quit,       ///< To the target, in place of `begin`.
  };

  Step step = Step::begin;
  std::uint64_t flow = 0;
  std::uint64_t trial = 0;
  std::string descriptor = {};

  Message to_message() const;
  static Result<Signal> from_message(const Message& message);
};

/// One thread puts signals, and another takes them.
class Mailbox {
 public:
  void put(Signal signal);
  /// Code::timeout if none comes, and Code::closed after close().
  Result<Signal> take(Seconds timeout);
  void close();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Signal> signals_;
  bool closed_ = false;
};

}  // namespace railyard::bench
