// Frames from an authenticated but hostile peer, into a live session, among the user's calls and the host's events.
// Whatever they say, each operation completes exactly once, and the session can be closed.
#include <fuzzer/FuzzedDataProvider.h>

#include <map>
#include <set>

#include "base/error.h"
#include "session/session.h"

namespace railyard::engine {
namespace {

constexpr std::uint64_t kRegionBytes = 1 << 16;

class Harness final : SessionIo {
 public:
  explicit Harness(FuzzedDataProvider& input) : input_(input) {
    session_.identify(1, 2);
    for (std::size_t i = 0; i < 3; i++) {
      session_.rails().add(
          {.name = i, .traits = {i == 2 ? 0U : 1U, 16384, 4, 4}, .has_link = i != 2, .can_dial = i == 0});
    }
    for (const LinkId link : {2, 4}) session_.links().opened(*links_.insert(link).first, link / 2 - 1);
    session_.settle();
  }

  void run() {
    while (input_.remaining_bytes() > 0 && !session_.finished()) {
      session_.advance(now_);
      step();
      session_.settle();
    }
    session_.close({Code::closed, "closed"});
    session_.settle();
    while (!ends_.empty()) stop(ends_.begin()->first, {}, true);
    for (const OperationId id : std::set(unfinished_)) session_.release(id, {});
    while (!placing_.empty()) session_.placed(placing_.extract(placing_.begin()).value(), {});
    session_.settle();
    RY_ASSERT(session_.finished() && unfinished_.empty() && links_.empty());
  }

 private:
  struct Lane {
    bool closing = false;
    std::size_t chunks = 0;
  };

  std::uint64_t small(std::uint64_t most = 7) { return input_.ConsumeIntegralInRange<std::uint64_t>(0, most); }
  std::optional<Error> maybe_error() {
    return input_.ConsumeBool() ? std::optional(Error{static_cast<Code>(1 + small(21)), "it failed"}) : std::nullopt;
  }

  void step() {
    switch (small(9)) {
      case 0: return receive(input_.ConsumeRandomLengthString());
      case 1: {
        const std::string numbered = wire::encode(++messages_) + input_.ConsumeRandomLengthString();
        return receive(wire::encode(0U) + wire::encode(numbered));
      }
      case 2:
      case 3: return receive(wire::encode(wire::LinkFrame(wire::Numbered{++messages_, message()})));
      case 4: return submit();
      case 5: return input_.ConsumeBool() ? session_.cancel(small()) : release(small());
      case 6: now_ += std::chrono::milliseconds(small(200)); return;
      case 7:
        return receive(wire::encode(input_.ConsumeBool() ? wire::LinkFrame(wire::Acknowledge{small(), small()})
                                                         : wire::Pong{small()}));
      default: return work_a_channel();
    }
  }

  // Well formed, and about things that exist.
  wire::Message message() {
    switch (small(14)) {
      case 0: return wire::Eager{small(1), std::string(small(99), 'x'), small()};
      case 1: return wire::Announce{small(), small(1), small(2 * kRegionBytes), small()};
      case 2: return wire::Withdraw{small()};
      case 3: return wire::Decline{small(), {Code::cancelled, "no"}};
      case 4: return wire::Pull{.id = small(), .source = small()};
      case 5: {
        const auto any = [this] { return input_.ConsumeBool() ? small(255) : input_.ConsumeIntegral<std::uint64_t>(); };
        return wire::Pull{small(), {}, kHost, key_, {{any(), any(), any(), any()}}, input_.ConsumeBool()};
      }
      case 6: return wire::Finish{small(), maybe_error()};
      case 7: return wire::OpenChannel{small(), small(3)};
      case 8: return wire::CloseChannel{small()};
      case 9: return wire::ChannelClosed{small(), maybe_error(), input_.ConsumeBool()};
      case 10: return wire::Defer{small()};
      case 11: return wire::Ready{small(1), small(), small(2 * kRegionBytes), wire::Pull{small()}};
      case 12: return wire::Notified{small()};
      case 13: return wire::Reprove{small(3)};
      default: return wire::StopPull{small()};
    }
  }

  void receive(const std::string& frame) { session_.receive(input_.ConsumeBool() ? 2 : 4, frame); }

  void submit() {
    Operation operation{
        .id = ++last_id_, .kind = static_cast<Operation::Kind>(small(3)), .local = grant(), .tag = small(1)};
    operation.bytes = small(kRegionBytes);
    operation.blocked = input_.ConsumeBool();
    if (operation.kind <= Operation::Kind::read) {
      if (operation.bytes > 0) operation.spans = {{0, 0, operation.bytes}};
      if (input_.ConsumeBool()) operation.notify = "done";
    }
    if (input_.ConsumeBool()) operation.deadline = Seconds(0.1);
    unfinished_.insert(operation.id);
    if (!session_.submit(operation)) unfinished_.erase(last_id_);
  }

  void release(OperationId id) { session_.release(id, {}); }

  void work_a_channel() {
    if (ends_.empty()) return;
    auto& [end, lane] = *std::next(ends_.begin(), small(ends_.size() - 1));
    if (lane.closing || small() == 7) {
      const auto failure = maybe_error();
      return stop(end, failure, input_.ConsumeBool());
    }
    Channels& channels = session_.channels();
    if (!end.sending) return channels.received(end.channel, 1);
    channels.opened(end.channel);
    if (lane.chunks > 0 && input_.ConsumeBool()) {
      lane.chunks--;
      const auto refusal = maybe_error();
      small() == 7 ? channels.unreachable(end.channel, "")
                   : channels.finished(end.channel, refusal ? wire::Verdict(refusal->code) : std::nullopt);
    } else if (const schedule::Chunk* chunk = channels.take(end.channel)) {
      lane.chunks++;
      std::vector<memory::Extent> extents;
      schedule::one_side(chunk->spans, schedule::Side::local, extents);
      RY_ASSERT(session_.jobs().target(chunk->job).local->checked_size(extents) == chunk->bytes);
    }
  }

  void stop(EndId end, const std::optional<Error>& failure, bool fenced) {
    ends_.erase(end);
    session_.channels().stopped(end, failure, fenced);
  }

  std::shared_ptr<memory::Grant> grant() {
    return std::make_shared<memory::Grant>(
        *memory::Layout::make({{memory_.data(), memory_.size(), input_.ConsumeBool() ? 0 : kHost}}),
        Access::read_write);
  }

  void dial(LinkId /*link*/, RailId /*rail*/) override {}
  void hang_up(LinkId link, bool /*graceful*/) override { links_.erase(link); }
  void send(LinkId link, std::string_view /*frames*/) override { RY_ASSERT(links_.contains(link)); }
  void open_channel(EndId end, RailId /*rail*/) override { RY_ASSERT(ends_.emplace(end, Lane()).second); }
  void close_channel(EndId end) override { ends_.at(end).closing = true; }
  void wake_channel(ChannelId channel, bool /*alone*/) override { RY_ASSERT(ends_.contains({channel, true})); }
  void deliver_note(EndId /*end*/, std::string /*note*/) override {}
  bool crowded() const override { return ends_.size() > 6; }
  std::optional<schedule::Reach> reach(RailId rail, const schedule::Path& path) const override {
    return (rail == 2 ? path.into_view : path.pull) ? std::nullopt : std::optional(schedule::Reach());
  }
  void withdraw(const memory::Key& key, const memory::Grant& /*grant*/) override { keys_.remove(key); }
  void discard(std::shared_ptr<memory::Grant> /*grant*/) override {}
  void place(OperationId id, std::shared_ptr<memory::Grant> /*into*/, std::string /*data*/) override {
    placing_.insert(id);
  }
  void complete(Operation operation, Status /*outcome*/) override {
    RY_ASSERT(unfinished_.erase(operation.id) == 1 && !placing_.contains(operation.id));
  }
  void notification(std::string /*message*/) override {}
  void rail_changed(RailId /*rail*/, const std::optional<std::string>& /*failure*/) override {}
  void fell_back(RailId /*rail*/, const std::string& /*reason*/) override {}
  void lost(const Error& /*why*/) override {}

  FuzzedDataProvider& input_;
  std::string memory_ = std::string(kRegionBytes, '\0');
  memory::KeyTable keys_;
  memory::Key key_ = keys_.add(grant());
  Time now_{std::chrono::hours(1)};
  std::set<LinkId> links_;
  std::map<EndId, Lane> ends_;
  std::set<OperationId> unfinished_;
  std::set<OperationId> placing_;
  OperationId last_id_ = 0;
  std::uint64_t messages_ = 0;
  Session session_{*this, keys_, {.peer_timeout = std::chrono::seconds(3)}, now_};
};

}  // namespace
}  // namespace railyard::engine

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  railyard::engine::Harness(input).run();
  return 0;
}
