#include "engine/peer/peer_state.h"

#include "base/error.h"
#include "base/locking.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "datapath/gpu_tasks.h"
#include "engine/transfer_state.h"

namespace railyard::engine {
namespace {

SessionOptions session_options(const Core& core, const PeerOrigin& origin) {
  return {.policy = core.settings.policy,
          .peer_timeout = core.settings.peer_timeout,
          .connect_timeout = origin.connect_timeout,
          .channels = core.settings.channels,
          .workers = std::min(core.workers.limit(), Workers::kPerNic),
          .waits_for_listener = origin.incarnation == 0,
          .budget = core.message_budget,
          .compress = core.settings.compress,
          .encrypt = core.settings.encrypt};
}

std::string_view doing(Operation::Kind kind) {
  constexpr std::string_view kWords[] = {"write to", "read from", "send to", "receive from", "notification to"};
  return kWords[static_cast<int>(kind)];
}

}  // namespace

PeerState::PeerState(std::shared_ptr<Core> core, const PeerOrigin& origin)
    : core_(std::move(core)),
      id_(origin.id),
      shown_id_(id_),
      rails_(*core_),
      session_(*this, core_->keys, session_options(*core_, origin), Clock::now()),
      connector_(*this, origin) {
  set_name(origin.label);
}

template <class Work>
auto PeerState::visit(Work&& work) {
  for (PeerState* peer = this;; peer = peer->merged_into_.get()) {
    const Batch batch(*peer);
    if (!peer->merged_into_) return work(*peer);
  }
}

PeerState::Batch::Batch(PeerState& peer) : peer_(peer) {
  lock_eagerly(peer_.mutex_);
  peer_.session_.advance(Clock::now());
}

PeerState::Batch::Batch(PeerState& peer, std::unique_lock<std::mutex> lock) : peer_(peer) {
  lock.release();
  peer_.session_.advance(Clock::now());
}

PeerState::Batch::~Batch() { peer_.end_batch(); }

void PeerState::end_batch() {
  for (session_.settle(); !answers_.empty(); session_.settle()) {
    for (const auto& answer : std::exchange(answers_, {})) answer();
  }
  arm_timer();
  held_message_bytes_.store(session_.held_message_bytes(), std::memory_order_relaxed);
  if (!connected_ && session_.links().connected()) {
    connected_ = true;
    report_unused_nics_later();
    settled_.notify_all();
  }
  const bool finished = !removed_ && session_.finished();
  if (finished) {
    removed_ = true;
    rails_.release();
    ends_.release_slots();
  }
  Outbox outbox = std::exchange(outbox_, {});
  mutex_.unlock();

  if (!finished) return outbox.deliver();
  // A buffer's deleter may drop the engine, and closing that waits for this peer's removal.
  as_io_thread([&outbox] { outbox.deliver(); });
  core_->peers.remove(*this);
}

void PeerState::Outbox::deliver() {
  for (const auto& [end, alone] : woken) end->offer_work(alone);
  discarded.clear();
  for (Completion& one : completions)
    static_cast<TransferState*>(one.transfer.get())->complete(std::move(one.outcome), one.bytes);
}

void PeerState::arm_timer() {
  const Time due = session_.next_tick();
  if (due >= timer_) return;
  timer_ = due;
  core_->loop->at(due, [weak = weak_from_this(), due] {
    const auto self = weak.lock();
    if (!self) return;
    const Batch batch(*self);
    if (self->timer_ == due) self->timer_ = kNever;
  });
}

// Most dials have failed by the first of these times, and the slowest by the second.
void PeerState::report_unused_nics_later() {
  if (!rails_.is_remote()) return;
  for (const int seconds : {2, 10}) {
    core_->loop->at(Clock::now() + std::chrono::seconds(seconds), [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (!self || self->over()) return;
      const PeerStats now = self->stats();
      std::map<std::pair<LogLevel, std::string>, std::vector<std::string>> by_reason;
      for (const UnusedNic& nic : now.unused_nics) {
        if (self->core_->first_mention(fmt::format("unused {} {}", nic.name, nic.expected)))
          by_reason[{nic.expected ? LogLevel::warning : LogLevel::info, nic.reason}].push_back(nic.name);
      }
      for (const auto& [why, nics] : by_reason) {
        log(why.first, "no data for {} goes over {}: {}", now.name, join(nics, ", "), printable(why.second));
      }
    });
  }
}

void PeerState::own_addresses_changed() {
  const Batch batch(*this);
  if (session_.ended() || (connected_ && !rails_.is_remote())) return;
  session_.readdress(core_->addresses->endpoints());
  if (!rails_.is_remote()) return;
  rails_.pair_again(session_.rails());
  report_unused_nics_later();
}

void PeerState::readdressed(const wire::Endpoints& endpoints) {
  if (!rails_.is_remote() || !endpoints.within_limits() || endpoints.incarnation != connector_.incarnation()) return;
  answer_soon([this, endpoints] {
    if (!session_.ended()) rails_.pair_again(session_.rails(), endpoints);
  });
}

// This side knows its new rails before the peer can ask for a channel on one.
void PeerState::own_offer_changed(const wire::Offer& offer) {
  const Batch batch(*this);
  if (session_.ended()) return;
  rails_.pair_again(session_.rails(), offer.transport, std::nullopt);
  session_.reoffer(offer);
}

// It cannot wait for the end of the batch, since the next message may name one of the new rails.
void PeerState::reoffered(const wire::Offer& offer) {
  rails_.pair_again(session_.rails(), offer.transport, offer.details);
}

TcpState PeerState::channel_state(ChannelId channel) const {
  const auto end = ends_.find({channel, true});
  return end ? end->tcp_state() : TcpState();
}

void PeerState::with_session(const std::function<void(Session&)>& events) {
  visit([&](PeerState& self) { events(self.session_); });
}

void PeerState::set_name(std::string_view name) { name_ = printable(name.substr(0, limits::kNameBytes)); }

void PeerState::announce() {
  if (!std::exchange(announced_, true)) core_->inbox.add_caller(Peer(shared_from_this()));
}

Error PeerState::about(Error error) const {
  const std::string opening = "cannot connect to ";
  if (!connected_ && error.message.starts_with(name_ + ": ")) error.message.insert(0, opening);
  if (connected_ || !error.message.starts_with(opening)) {
    return with_context((connected_ ? "peer " : opening) + name_, std::move(error));
  }
  // The socket's own error names the address that was dialled, which may be the peer's name.
  if (!error.message.starts_with(opening + name_)) error.message.insert(opening.size(), name_ + " at ");
  return error;
}

Status PeerState::submit(Operation operation) {
  return visit([&](PeerState& self) {
    const Status taken = self.session_.submit(operation);
    return taken ? taken : self.about(taken.error());
  });
}

void PeerState::merge_into(const std::shared_ptr<PeerState>& other) {
  for (Operation& operation : session_.surrender()) {
    std::shared_ptr<void> transfer = operation.handle;
    if (const Status taken = other->submit(std::move(operation)); !taken)
      outbox_.completions.push_back({std::move(transfer), taken, 0});
  }
  merged_into_ = other;
  shown_id_ = other->id();
  session_.close({Code::closed, "it is a peer that was known already"});
}

Result<std::shared_ptr<PeerState>> PeerState::wait_connected(Timeout timeout) {
  std::unique_lock lock(mutex_);
  wait_until(settled_, lock, deadline_after(Clock::now(), timeout), [this] { return connected_ || over_; });
  if (const auto other = merged_into_) {
    lock.unlock();
    return other->wait_connected(timeout);
  }
  if (connected_) return shared_from_this();
  if (session_.ended()) return about(*session_.ended());
  return fail(Code::timeout, "{} has not answered within {:g} s; the attempt goes on", name_, timeout.value().count());
}

Status PeerState::status() {
  return visit([](PeerState& self) { return self.session_.ended() ? self.about(*self.session_.ended()) : Status(); });
}

bool PeerState::answers() {
  return visit([](PeerState& self) { return !self.over_ && (!self.connected_ || !self.session_.links().empty()); });
}

std::string PeerState::name() {
  return visit([](PeerState& self) { return self.name_; });
}

PeerStats PeerState::stats() {
  return visit([](PeerState& self) {
    PeerStats stats = self.session_.stats();
    stats.name = self.name_;
    if (!self.connected_) return stats;
    const Rails& rails = self.session_.rails();
    stats.unused_nics = self.rails_.unused_nics(rails);
    std::optional<RailId> rail;
    for (RailId id = 0; id < rails.size(); id++) {
      const RailSpec& spec = rails[id].spec;
      if (spec.carries_data && !spec.shortcut && (!rail || spec.traits.tier < rails[*rail].spec.traits.tier)) rail = id;
    }
    if (const auto last = self.session_.channels().last_rail()) rail = last;
    if (rail) stats.transport = rails[*rail].spec.transport;
    stats.reason = rail ? self.rails_.reason_for(*rail) : self.rails_.reason(self.core_->transports.all().size());
    return stats;
  });
}

void PeerState::close(const Error& why) {
  PeerState* const closed = visit([&](PeerState& self) {
    self.links_.stop_polling();  // A send whose answer the caller has seen must not fail.
    self.session_.close(why);
    return &self;
  });
  if (on_io_thread()) return;
  std::unique_lock lock(closed->mutex_);
  closed->settled_.wait(lock, [closed] { return !closed->session_.channels().receiving(); });
}

std::shared_ptr<ChannelEnd> PeerState::latest_end(bool sending) {
  lock_eagerly(mutex_);
  const std::lock_guard lock(mutex_, std::adopt_lock);
  return ends_.find(session_.channels().latest(sending));
}

void PeerState::end_stopped(EndId end, const std::optional<Error>& failure, bool fenced) {
  const Batch batch(*this);
  ends_.stopped(end, failure, fenced);
  if (over_) settled_.notify_all();
}

void PeerState::hang_up(LinkId link, bool graceful) {
  connector_.give_up(link);
  links_.close(link, graceful);
}

void PeerState::deliver_note(EndId end, std::string note) {
  if (const auto found = ends_.find(end)) found->deliver(std::move(note));
}

void PeerState::place(OperationId id, std::shared_ptr<memory::Grant> into, std::string data) {
  const Status running =
      core_->workers.run(make_place_task(shared_from_this(), id, core_->staging, std::move(into), std::move(data)));
  if (!running) answer_soon([this, id, running] { session_.placed(id, running); });
}

void PeerState::complete(Operation operation, Status outcome) {
  if (operation.local) discard(std::move(operation.local));
  if (!outcome) {
    Error error = with_context(fmt::format("the {} {} failed", doing(operation.kind), name_), outcome.error());
    if (error.code == Code::unavailable) error.message += " (" + rails_.reason(core_->transports.all().size()) + ")";
    if (error.unfenced) {
      error.message += operation.kind == Operation::Kind::write
                           ? "; it is unfenced: some of its bytes may yet land"
                           : "; it is unfenced: it may yet arrive, or have arrived";
    }
    outcome = std::move(error);
  }
  outbox_.completions.push_back({std::move(operation.handle), std::move(outcome), operation.bytes});
}

void PeerState::notification(std::string message) {
  core_->inbox.add(Notification{Peer(shared_from_this()), std::move(message)});
}

void PeerState::rail_changed(RailId rail, const std::optional<std::string>& failure) {
  const RailSpec& spec = session_.rails()[rail].spec;
  log(LogLevel::warning, "rail {} ({}) to {} is {}", spec.nic, spec.transport, name_,
      failure ? "down: " + printable(*failure) : "up again");
  core_->inbox.add(Event{.kind = failure ? Event::Kind::rail_down : Event::Kind::rail_up,
                         .peer = Peer(shared_from_this()),
                         .rail = spec.nic,
                         .reason = failure.value_or("")});
}

void PeerState::fell_back(RailId rail, const std::string& reason) {
  if (!rails_.note_fallback(rail, reason)) return;
  log(LogLevel::warning, "the {} transport cannot reach some memory for {}, so a slower path is used: {}",
      session_.rails()[rail].spec.transport, name_, printable(reason));
}

void PeerState::lost(const Error& why) {
  over_ = true;
  settled_.notify_all();
  if (announced_ && session_.held_message_bytes() == 0) core_->inbox.caller_lost(id_);
  if (why.code == Code::closed || !connected_) return;
  core_->peers_lost++;
  log(session_.said_goodbye() ? LogLevel::info : LogLevel::warning, "peer {} is lost: {}", name_, why.message);
  core_->inbox.add(Event{.kind = Event::Kind::peer_lost, .peer = Peer(shared_from_this()), .reason = why.message});
}

}  // namespace railyard::engine
