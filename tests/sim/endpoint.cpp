#include "sim/endpoint.h"

#include <algorithm>

namespace railyard::sim {

using engine::EndId;
using engine::LinkId;
using engine::RailId;
using engine::Session;

void Endpoint::connect(Endpoint& listener) {
  other_ = &listener;
  listener.other_ = this;
  session_.emplace(static_cast<SessionIo&>(*this), process.keys, options_, time.now());
  batch([this](Session&) {
    for (Wire* wire : wires_) {
      if (wire->rail.has_link) rail_of(*wire);
    }
  });
}

void Endpoint::begin_batch() {
  if (stopwatch) batch_began_ = Clock::now();
  session_->advance(time.now());
}

void Endpoint::end_batch() {
  for (session_->settle(); !answers_.empty(); session_->settle()) {
    for (const Task& answer : std::exchange(answers_, {})) answer();
  }
  const Time due = session_->next_tick();
  if (stopwatch) *stopwatch += Clock::now() - batch_began_;
  if (due >= timer_) return;
  timer_ = due;
  process.after(due - time.now(), [this, due] {
    if (timer_ == due) timer_ = kNever;
    batch([](Session&) {});
  });
}

RailId Endpoint::rail_of(Wire& wire) {
  if (const auto known = session_->rails().find(wire.rail.name)) return *known;
  engine::RailSpec spec = wire.rail;
  spec.fallback = wire.one_dials;
  spec.can_dial = !wire.one_dials || side == 0;
  rails_.push_back(&wire);
  return session_->rails().add(std::move(spec));
}

void Endpoint::meet() {
  if (std::exchange(met_, true)) return;
  session_->identify(process.incarnation, other_->process.incarnation);
  for (Wire* wire : wires_) {
    if (!wire->one_dials) rail_of(*wire);
  }
}

void Endpoint::carrier_changed(const Wire& wire) {
  process.after(time.up_to(2ms), [this, &wire] {
    if (started()) batch([&](Session& session) { session.links().nic_changed(wire.rail.nic, wire.has_carrier); });
  });
}

RailStats Endpoint::stats(const Wire& wire) {
  const std::vector<RailStats> all = session_->stats().rails;
  const auto found = std::ranges::find(all, wire.rail.nic, &RailStats::name);
  return found != all.end() ? *found : RailStats();
}

void Endpoint::start_link(LinkId id, RailId rail, Socket& socket) {
  time.trace("{} has link {} on {}", process.name, id, rails_[rail]->rail.nic);
  time.require(links_.emplace(id, &socket).second, "link {} was opened twice", id);
  socket.lingers = true;
  socket.broken = [this, id](bool orderly) {
    time.trace("{} finds link {} broken", process.name, id);
    batch([&](Session& session) { session.links().broke(id, orderly ? "closed" : "reset", orderly); });
  };
  if (!session_->links().opened(id, rail)) hang_up(id, false);
}

void Endpoint::hang_up(LinkId link, bool graceful) {
  drop_call(link);
  if (const auto node = links_.extract(link)) node.mapped()->close(graceful);
}

void Endpoint::send(LinkId link, std::string_view frames) {
  constexpr std::size_t kPieceBytes = 9000;
  link_writes++;
  Socket* socket = links_.at(link);
  for (std::size_t at = 0; at < frames.size(); at += kPieceBytes) {
    const std::string piece(frames.substr(at, kPieceBytes));
    socket->send({piece.size(), [this, socket, piece] { other_->read_link(socket->other(), piece); }});
  }
}

void Endpoint::read_link(const Socket& socket, std::string_view bytes) {
  const auto link = std::ranges::find_if(links_, [&](const auto& entry) { return entry.second == &socket; });
  time.require(link != links_.end(), "frames came before their link");
  wire::Deframer& deframer = deframers_.try_emplace(&socket, wire::kMaxLinkFrameBytes).first->second;
  deframer.feed(bytes);
  batch([&, id = link->first](Session& session) {
    auto frame = *deframer.next();
    if (!frame) session.links().heard_part(id);
    for (; frame; frame = *deframer.next()) session.receive(id, *frame);
  });
}

void Endpoint::open_channel(EndId end, RailId rail) {
  process.channels++;
  if (rails_[rail]->rail.has_link) return start_call(end, rail);
  start_lane(end, rail, nullptr);
}

Lane& Endpoint::start_lane(EndId end, RailId rail, Socket* socket) {
  time.trace("{} starts {} channel {} on {}", process.name, end.sending ? "sending" : "receiving", end.channel,
             rails_[rail]->rail.nic);
  Lane& lane = all_lanes_.emplace_back(*this, end, *rails_[rail], socket);
  time.require(lanes_.emplace(end, &lane).second, "channel {} was opened twice", end.channel);
  return lane;
}

Lane* Endpoint::lane(EndId end) const {
  const auto found = lanes_.find(end);
  return found != lanes_.end() ? found->second : nullptr;
}

void Endpoint::never_ran(EndId end, const std::optional<Error>& failure) {
  process.channels--;
  answers_.emplace_back([this, end, failure] { session_->channels().stopped(end, failure, true); });
}

void Endpoint::close_channel(EndId end) {
  if (drop_call(end)) return never_ran(end, std::nullopt);
  if (Lane* running = lane(end)) running->stop(std::nullopt);
}

void Endpoint::end_stopped(EndId end, const std::optional<Error>& failure, bool fenced) {
  time.trace("{} has stopped {} channel {}{}: {}", process.name, end.sending ? "sending" : "receiving", end.channel,
             fenced ? "" : ", unfenced", failure ? failure->message : "as asked");
  lanes_.erase(end);
  process.channels--;
  batch([&](Session& session) { session.channels().stopped(end, failure, fenced); });
}

void Endpoint::deliver_note(EndId end, std::string /*note*/) {
  if (Lane* running = lane(end)) running->take_note();
}

std::optional<schedule::Reach> Endpoint::reach(RailId rail, const schedule::Path& path) const {
  const Wire& wire = *rails_[rail];
  if (wire.rail.has_link ? path.pull : path.into_view) return {};
  return schedule::Reach{wire.near_gpu && path.local_device != kHost && path.local_device != wire.near_gpu ? 1 : 0,
                         wire.spill};
}

void Endpoint::place(engine::OperationId id, std::shared_ptr<memory::Grant> into, std::string data) {
  process.after(process.gpu_copy, [this, id, into = std::move(into), data = std::move(data)] {
    const bool placed = process.write(*into, std::array{memory::Extent{0, data.size()}}, data);
    batch([&](Session& session) { session.placed(id, placed ? Status() : Error{Code::revoked, "closed"}); });
  });
}

void Endpoint::notification(std::string message) {
  on_notification(message);
  process.after(time.up_to(1ms), [this, bytes = message.size()] {
    batch([&](Session& session) { session.notifications_taken(1, bytes); });
  });
}

void Endpoint::rail_changed(RailId rail, const std::optional<std::string>& failure) {
  const Wire* wire = rails_[rail];
  time.trace("{} reports {}: {}", process.name, wire->rail.nic, failure.value_or("up"));
  const auto earlier = std::ranges::count(rail_changes, wire, &RailChange::wire);
  time.require(failure.has_value() == (earlier % 2 == 0), "a change of {} was reported twice", wire->rail.nic);
  rail_changes.push_back({time.now(), wire, failure});
}

void Endpoint::lost(const Error& why) {
  time.trace("{} has lost its peer: {}", process.name, why.message);
  time.require(!loss, "the peer was lost twice");
  time.require(why.code != Code::protocol, "{} accuses an honest peer: {}", process.name, why.message);
  loss = why;
}

}  // namespace railyard::sim
