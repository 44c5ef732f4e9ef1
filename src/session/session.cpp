#include "session/session.h"

#include "base/error.h"
#include "base/units.h"

namespace railyard::engine {
namespace {

// A tick that comes later than this shows that this process has stood still.
constexpr std::chrono::milliseconds kLatestTick(200);
constexpr std::chrono::milliseconds kStalledAfter(250);
constexpr std::chrono::milliseconds kQuietPoll(1);
constexpr std::chrono::milliseconds kUnsettledPoll(20);
// Submitting stops at these. The peer's requests can push the queue further only if it acknowledges nothing.
constexpr std::size_t kMostQueuedMessages = 4 * limits::kTransfers;
constexpr std::size_t kMostQueuedMessageBytes = 512 * kMiB;

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

// The steps that lead up to a message's bytes are answered by the next step.
bool awaits_acknowledgement(const wire::Message& message) {
  if (const auto* pull = std::get_if<wire::Pull>(&message)) return pull->more;
  return !std::holds_alternative<wire::Announce>(message) && !std::holds_alternative<wire::Ready>(message);
}

Error stale_descriptor() {
  return {Code::stale, "the descriptor is from another engine, or from before this one restarted: get a new one"};
}

}  // namespace

Session::Session(SessionIo& io, memory::KeyTable& keys, const SessionOptions& options, Time now)
    : context_{io, keys, options, now, now},
      scheduler_(options.policy, [&io](RailId rail, const schedule::Path& path) { return io.reach(rail, path); }),
      next_tick_(now) {}

void Session::identify(std::uint64_t own_incarnation, std::uint64_t peer_incarnation) {
  peer_incarnation_ = peer_incarnation;
  links_.set_leading(own_incarnation < peer_incarnation);
}

void Session::advance(Time now) {
  if (next_tick_ != kNever) paused_ = std::max(paused_, now - (next_tick_ + kLatestTick));
  context_.now = std::max(context_.now, now - paused_);
}

Time Session::next_tick() const { return next_tick_ == kNever ? kNever : next_tick_ + paused_; }

Status Session::submit(Operation& operation) {
  const bool receivable = operation.kind == Operation::Kind::recv && has_message(operation.tag);
  if (ended_ && (!receivable || ended_->code == Code::closed)) return *ended_;
  if (started_ && operation.remote_incarnation != 0 && operation.remote_incarnation != peer_incarnation_) {
    return stale_descriptor();
  }
  RY_TRY(ledger_.check_room(operation));
  if (context_.stream.queued() >= kMostQueuedMessages || context_.stream.queued_bytes() >= kMostQueuedMessageBytes) {
    return fail(Code::queue_full, "the peer has yet to acknowledge {} messages", context_.stream.queued());
  }
  if (operation.notify) RY_TRY(credits_.reserve_notification(operation.notify->size()));

  Ledger::Entry& entry = ledger_.add(std::move(operation));
  if (entry.operation.notify) entry.reserved_notification = entry.operation.notify->size();
  context_.last_active = context_.now;
  if (started_) start(entry);
  return {};
}

void Session::start(Ledger::Entry& entry) {
  const Operation& operation = entry.operation;
  if (operation.kind == Operation::Kind::send) return sends_.start(entry);
  if (operation.kind == Operation::Kind::recv) return matcher_.start(entry);
  if (operation.remote_incarnation != 0 && operation.remote_incarnation != peer_incarnation_) {
    return ledger_.finish(operation.id, stale_descriptor());
  }
  one_sided_.start(entry);
}

void Session::cancel(OperationId id) { stop(id, {Code::cancelled, "it was cancelled"}); }

void Session::stop(OperationId id, const Error& why) {
  Ledger::Entry* entry = ledger_.find(id);
  if (entry == nullptr) return;
  if (!entry->stopped) entry->stopped = why;
  if (entry->state == Ledger::State::committed) {
    if (why.code != Code::cancelled) ledger_.finish(id, Error{why.code, why.message, /*unfenced=*/!heard_all_});
    return;
  }
  if (entry->state == Ledger::State::fresh) return ledger_.finish(id, why);
  switch (entry->operation.kind) {
    case Operation::Kind::send: return sends_.stop(*entry, why);
    case Operation::Kind::recv: return matcher_.stop(*entry, why);
    default: return one_sided_.stop(*entry, why);
  }
}

void Session::release(OperationId id, const Status& outcome) {
  if (!outcome) stop(id, outcome.error());
  Ledger::Entry* entry = ledger_.find(id);
  if (entry == nullptr || !std::exchange(entry->operation.blocked, false)) return;
  if (!outcome) return ledger_.finish(id, outcome);  // A blocked operation has nothing in flight.
  if (entry->state != Ledger::State::ready && entry->state != Ledger::State::posted) return;
  switch (entry->operation.kind) {
    case Operation::Kind::send: return sends_.resume(*entry);
    case Operation::Kind::recv: return matcher_.resume(*entry);
    default: return one_sided_.resume(*entry);
  }
}

void Session::declined(const wire::Decline& message) {
  const Ledger::Entry* entry = ledger_.find(message.send);
  if (entry == nullptr) return;
  const bool is_send = entry->operation.kind == Operation::Kind::send;
  const Error why = with_context(is_send ? "the peer's receive failed" : "the peer says", message.why);
  if (entry->state == Ledger::State::committed) return ledger_.finish(message.send, why);
  is_send ? stop(message.send, why) : context_.broke_protocol("it declined what is no message");
}

bool Session::settle_operations() {
  bool any = jobs_.settle();
  while (auto closed = receive_keys_.take_closed()) {
    Ledger::Entry& entry = *ledger_.find(closed->id);
    entry.operation.is_message() ? matcher_.key_closed(entry, std::move(closed->outcome))
                                 : one_sided_.moved(entry, std::move(closed->outcome));
    any = true;
  }
  return any;
}

std::vector<Operation> Session::surrender() {
  RY_ASSERT(!started_);
  std::vector<Operation> operations;
  for (const OperationId id : ledger_.ids()) operations.push_back(ledger_.withdraw(id));
  return operations;
}

void Session::close(Error why) {
  if (ended_ && why.code == Code::closed) {
    for (const OperationId id : ledger_.ids()) stop(id, why);
    matcher_.held().clear();
  }
  context_.give_up(std::move(why));
}

void Session::receive(LinkId link, std::string_view frame) {
  if (context_.fatal || !links_.heard(link)) return;
  auto decoded = wire::decode<wire::LinkFrame>(frame);
  if (!decoded) return context_.broke_protocol("it sent a malformed frame");
  const auto acknowledge = [this](const wire::Acknowledge& message) {
    if (!context_.stream.acknowledge(message)) context_.broke_protocol("it acknowledged a message that was not sent");
  };
  std::visit(Overloaded{[&](wire::Numbered& numbered) {
                          const auto arrival = context_.stream.arrived(numbered.number);
                          if (arrival == ControlStream::Arrival::gap)
                            return context_.broke_protocol("it skipped a message");
                          links_.owe_acknowledgement(link, awaits_acknowledgement(numbered.message));
                          if (std::holds_alternative<wire::CloseChannel>(numbered.message)) links_.answer_on(link);
                          if (arrival == ControlStream::Arrival::next) dispatch(numbered.message);
                          context_.stream.confirm();
                        },
                        acknowledge, [&](const wire::Ping& ping) { links_.on_ping(link, ping); },
                        [&](const wire::Pong& pong) { links_.on_pong(link, pong); },
                        [&](const wire::Goodbye& goodbye) {
                          acknowledge(goodbye.acknowledged);
                          goodbye_heard_ = true;
                          heard_all_ = context_.stream.has_read(goodbye.acknowledged.objection) &&
                                       !context_.stream.unconfirmed();
                          context_.give_up({Code::peer_lost, "it has closed the connection"});
                        }},
             *decoded);
  if (context_.stream.queued() > 4 * kMostQueuedMessages) context_.broke_protocol("it acknowledges nothing");
}

void Session::dispatch(wire::Message& message) {
  // The scheduler keeps a route for each device that it has heard of.
  constexpr int kMostDevices = 256;
  const auto* ready = std::get_if<wire::Ready>(&message);
  const auto* request = ready != nullptr && ready->pull ? &*ready->pull : std::get_if<wire::Pull>(&message);
  if (request != nullptr && request->landing_device >= kMostDevices) {
    return context_.broke_protocol("it named a GPU that no machine has");
  }
  std::visit(Overloaded{
                 [this](wire::Notify& notify) { one_sided_.on(notify); },
                 [this](wire::Eager& eager) { matcher_.on(eager); },
                 [this](wire::Announce& announce) { matcher_.on(announce); },
                 [this](wire::Withdraw& withdraw) { matcher_.on(withdraw); },
                 [this](wire::Defer& defer) { sends_.on(defer); },
                 [this](wire::Ready& posted) { sends_.on(posted); },
                 [this](wire::Notified& notified) { one_sided_.on(notified); },
                 [this](wire::Crowded&) { context_.peer_crowded = true; },
                 [this](wire::Decline& decline) { declined(decline); },
                 [this](wire::Pull& pull) { pull.source.index() == 0 ? one_sided_.on(pull) : sends_.on(pull); },
                 [this](wire::StopPull& stop) { one_sided_.on(stop); },
                 [this](wire::Finish& finish) { receive_keys_.on(finish); },
                 [this](wire::Credit& credit) { credits_.on(credit); },
                 [this](wire::DropLink& drop) { links_.on_drop(drop); },
                 [this](wire::Reprove& reprove) { links_.on_reprove(reprove); },
                 [this](wire::Readdress& moved) { context_.io.readdressed(moved.endpoints); },
                 [this](wire::Reoffer& changed) { context_.io.reoffered(changed.offer); },
                 [this](auto& about_a_channel) { channels_.on(about_a_channel); },
             },
             message);
}

void Session::settle() {
  if (!started_ && links_.connected() && !context_.fatal) {
    started_ = true;
    next_tick_ = context_.now;
    for (const OperationId id : ledger_.ids()) start(*ledger_.find(id));
  }
  if (!jobs_.empty() || receive_keys_.expecting()) context_.last_active = context_.now;
  if (context_.now >= next_tick_ && !context_.fatal) tick();
  if (context_.fatal && !ended_) end();
  for (const RailId rail : rails_.take_failed()) channels_.close_rail(rail);
  for (const RailId rail : links_.take_replaced()) channels_.close_rail(rail);
  while (settle_operations()) {
  }

  next_tick_ = receive_keys_.closing() ? context_.now + kQuietPoll : kNever;
  if (ended_) {
    context_.stream.clear();
    // A goodbye promises that nothing more lands here.
    if (!channels_.receiving()) links_.close_all(!goodbye_heard_ && !channels_.leaked());
    return;
  }
  matcher_.settle();
  channels_.settle();
  links_.flush();
  next_tick_ = std::min({next_tick_, links_.next_tick(), ledger_.next_deadline()});
  if (rails_.unsettled() || channels_.unsettled()) next_tick_ = std::min(next_tick_, last_tick_ + kUnsettledPoll);
  next_tick_ = std::max(next_tick_, context_.now);
}

bool Session::peer_silent() const { return links_.silence() >= kStalledAfter; }

void Session::tick() {
  last_tick_ = context_.now;
  while (const auto id = ledger_.take_overdue()) stop(*id, {Code::deadline, "its deadline has passed"});
  links_.tick(channels_.empty(), [this](RailId rail) { return channels_.awaits_answer(rail); });
  rails_.tick();
  jobs_.tick(peer_silent());
  channels_.tick(peer_silent());
  // A fence needs a peer that answers.
  if (links_.silence() == Duration() && !links_.empty() && channels_.take_over()) links_.choose_control_link();
  credits_.flush();
}

void Session::end() {
  ended_ = context_.fatal;
  for (const OperationId id : ledger_.ids()) stop(id, *ended_);
  if (ended_->code == Code::closed || !matcher_.held().holds_whole_message()) matcher_.held().clear();
  jobs_.abort_if([](const JobTarget&) { return true; }, *ended_);
  channels_.close_all(heard_all_);
  one_sided_.forget_partial_request();
  context_.io.lost(*ended_);
}

PeerStats Session::stats() const {
  PeerStats stats{.state = ended_          ? "lost"
                           : !started_     ? "connecting"
                           : peer_silent() ? "stalled"
                                           : "up",
                  .rails = rails_.stats()};
  for (const RailStats& rail : stats.rails) {
    stats.bytes_sent += rail.bytes_sent;
    stats.bytes_received += rail.bytes_received;
    stats.wire_bytes_sent += rail.wire_bytes_sent;
    stats.wire_bytes_received += rail.wire_bytes_received;
  }
  stats.encrypted = channels_.stage().encrypts();
  ledger_.count_into(stats);
  return stats;
}

}  // namespace railyard::engine
