#include "tools/soak/steps.h"

#include <array>

#include "base/error.h"
#include "tools/bench/pattern.h"

namespace railyard::bench {

Trial Trial::draw(std::uint64_t seed, std::uint64_t max_bytes) {
  constexpr std::uint64_t kMostBlocks = 4096;
  auto next = [seed, drawn = std::uint64_t{0}](std::uint64_t bound) mutable {
    return random_at(seed, drawn++) % bound;
  };
  Trial trial;
  Params& params = trial.params;
  params.op = std::array{Op::write, Op::write, Op::read, Op::send}[next(4)];
  // Half are large enough to be striped; the rest spread over every power of two, down to nothing.
  const std::uint64_t shift = next(2) == 0 ? 0 : next(24);
  params.size_bytes = next((max_bytes >> shift) + 1);
  if (params.op == Op::send) return trial;

  if (next(3) == 0) params.block_bytes = params.size_bytes / (1 + next(kMostBlocks)) + 1;
  if (const std::uint64_t choice = next(6); choice == 0) {
    trial.interruption = Interruption::cancel;
  } else if (choice == 1 && params.op == Op::write) {
    trial.interruption = Interruption::revoke;
  }
  trial.delay = std::chrono::microseconds(next(std::uint64_t{1} << next(15)));
  return trial;
}

std::string Trial::describe() const {
  std::string text = fmt::format("a {} of {} bytes", to_string(params.op), params.size_bytes);
  if (params.block_bytes > 0) text += fmt::format(" in blocks of {}", params.block_bytes);
  if (interruption == Interruption::cancel) text += " that is cancelled";
  if (interruption == Interruption::revoke) text += " through a lease that is revoked";
  return text;
}

Message Signal::to_message() const {
  return {.kind = Message::Kind::other,
          .descriptors = {descriptor},
          .numbers = {static_cast<std::uint64_t>(step), flow, trial}};
}

Result<Signal> Signal::from_message(const Message& message) {
  const auto& numbers = message.numbers;
  if (message.kind != Message::Kind::other || numbers.size() != 3 || message.descriptors.size() != 1 ||
      numbers[0] > static_cast<std::uint64_t>(Step::quit)) {
    return fail(Code::protocol, "the peer sent something that is no step of a soak");
  }
  return Signal{static_cast<Step>(numbers[0]), numbers[1], numbers[2], message.descriptors[0]};
}

void Mailbox::put(Signal signal) {
  const std::lock_guard lock(mutex_);
  signals_.push_back(std::move(signal));
  changed_.notify_one();
}

Result<Signal> Mailbox::take(Seconds timeout) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, to_duration(timeout), [this] { return closed_ || !signals_.empty(); })) {
    return fail(Code::timeout, "a notification was lost, or the peer hangs: none came for {:g} s", timeout.count());
  }
  if (closed_) return fail(Code::closed, "the soak has ended");
  Signal signal = std::move(signals_.front());
  signals_.pop_front();
  return signal;
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

}  // namespace railyard::bench
