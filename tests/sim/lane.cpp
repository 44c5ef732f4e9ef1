#include "sim/lane.h"

#include "sim/endpoint.h"

namespace railyard::sim {
namespace {

using engine::Channels;
using engine::Session;

constexpr std::size_t kChunksInSocket = 3;
constexpr std::uint64_t kHeaderBytes = 64;

}  // namespace

Lane::Lane(Endpoint& owner, engine::EndId end, Wire& wire, Socket* socket) : owner_(owner), end_(end), wire_(wire) {
  if (socket != nullptr) {
    adopt(*socket);
    other_ = owner_.other().lane({end.channel, !end.sending});
    if (other_ != nullptr) other_->other_ = this;
  }
  owner_.process.after(10us, [this] {
    if (stopping_) return;
    if (end_.sending && wire_.rail.has_link) open();
    if (end_.sending || wire_.rail.has_link) return;
    owner_.batch([this](Session& session) { session.channels().send_note(end_, "here"); });
  });
}

void Lane::adopt(Socket& socket) {
  socket_ = &socket;
  socket.broken = [this](bool /*orderly*/) { stop(Error{Code::unreachable, "a channel broke"}); };
}

void Lane::take_note() {
  other_ = owner_.other().lane({end_.channel, false});
  if (other_ == nullptr || stopping_) return;
  other_->other_ = this;
  std::array owners{&owner_.process, &owner_.other().process};
  if (owner_.side == 1) std::swap(owners[0], owners[1]);
  adopt(*wire_.connect(owners)[owner_.side]);
  other_->adopt(socket_->other());
  const auto answered = [this, start = owner_.time.now()] {
    if (!stopped_)
      owner_.batch([&](Session& session) { session.channels().measured(end_.channel, owner_.time.now() - start); });
    open();
  };
  socket_->send({1, [this, answered] { socket_->other().send({1, answered}); }});
}

void Lane::open() {
  opened_ = may_take_ = true;
  exchange([this](Channels& channels) { channels.opened(end_.channel); });
}

void Lane::stop(const std::optional<Error>& failure) {
  if (std::exchange(stopping_, true)) return;
  Timeline& time = owner_.time;
  owner_.process.after(time.between(5us, time.one_in(8) ? 100ms : 200us), [this, failure] {
    stopped_ = true;
    fenced_ = !wire_.leaky || owner_.time.one_in(2);
    if (socket_ != nullptr && fenced_) socket_->close(false);
    const Duration copying = landing_.empty() ? Duration() : copied_at_ - owner_.time.now();
    owner_.process.after(copying, [this, failure] { owner_.end_stopped(end_, failure, fenced_); });
  });
}

void Lane::offer_work() {
  owner_.process.after(5us, [this] {
    may_take_ = true;
    exchange({});
  });
}

void Lane::exchange(const std::function<void(Channels&)>& report) {
  if (stopped_ || !opened_) return;
  std::array<const schedule::Chunk*, kChunksInSocket> taken{};
  const std::size_t room = kChunksInSocket - std::min(socket_->unsent(), kChunksInSocket);
  if (!report && (!may_take_ || room == 0)) return;
  owner_.batch([&](Session& session) {
    if (report) report(session.channels());
    for (std::size_t i = 0; i < room && may_take_; i++) {
      taken[i] = session.channels().take(end_.channel);
      may_take_ = taken[i] != nullptr;
    }
  });
  for (const schedule::Chunk* chunk : taken) {
    if (chunk == nullptr) break;
    owner_.time.require(
        chunk->bytes <= wire_.rail.traits.chunk_bytes && chunk->spans.size() <= wire_.rail.traits.chunk_spans,
        "a chunk is larger than its rail allows");
    const auto parcel =
        std::make_shared<Parcel>(Parcel{chunk->job, owner_.session().jobs().target(chunk->job), chunk->bytes});
    schedule::one_side(chunk->spans, schedule::Side::local, parcel->here);
    schedule::one_side(chunk->spans, schedule::Side::remote, parcel->there);
    if (const auto* rider = owner_.session().channels().rider(end_.channel, *chunk)) parcel->notification = *rider;
    send(parcel);
  }
}

void Lane::send(const ParcelPtr& parcel) {
  const schedule::Path& path = parcel->target.path;
  parcel->out_of_reach = wire_.refused_device == path.local_device || wire_.refused_device == path.remote_device;
  owner_.chunks_sent++;
  const auto arrived = [this, parcel] {
    torn_ |= !parcel->whole;
    if (!torn_ && other_ != nullptr) other_->arrived(parcel);
  };
  const auto left = [this, parcel] {
    load(*parcel);
    if (may_take_) owner_.process.after({}, [this] { exchange({}); });
  };
  socket_->send({kHeaderBytes + (path.pull || parcel->out_of_reach ? 0 : parcel->bytes), arrived, left});
}

// The source is read as late as a transport may.
void Lane::load(Parcel& parcel) {
  if (stopped_) return;
  parcel.whole = parcel.target.path.pull || parcel.out_of_reach ||
                 owner_.process.read(*parcel.target.local, parcel.here, parcel.data);
  if (!parcel.whole) blame(parcel);
}

void Lane::blame(const Parcel& parcel) {
  if (std::exchange(stopping_, true)) return;
  owner_.process.after({}, [this, job = parcel.job] {
    const Error why{Code::revoked, "the local region was closed"};
    owner_.batch([&](Session& session) { session.channels().local_failure(end_.channel, job, why); });
    stopping_ = false;
    stop(why);
  });
}

void Lane::answered(const Parcel& parcel) {
  if (stopped_ || (torn_ && stopping_)) return;
  if (parcel.target.path.pull && !parcel.verdict && !parcel.out_of_reach &&
      !owner_.process.write(*parcel.target.local, parcel.here, parcel.data)) {
    torn_ = true;
    return blame(parcel);
  }
  owner_.last_verdict = owner_.time.now();
  may_take_ = true;
  exchange([&](Channels& channels) {
    parcel.out_of_reach ? channels.unreachable(end_.channel, "refused")
                        : channels.finished(end_.channel, parcel.verdict);
  });
}

void Lane::arrived(const ParcelPtr& parcel) {
  if (stopped_ && fenced_) return;
  landing_.push_back(parcel);
  if (landing_.size() > 1) return;
  if (parcel->target.path.remote_device == kHost) return land_all();
  copied_at_ = owner_.time.now() + owner_.process.gpu_copy;
  owner_.process.after(owner_.process.gpu_copy, [this] { land_all(); });
  if (!std::exchange(showing_life_, true)) owner_.process.after(200ms, [this] { show_life(); });
}

void Lane::show_life() {
  showing_life_ = !landing_.empty() && !stopped_;
  if (!showing_life_) return;
  socket_->send(
      {1, [sender = other_] { sender->exchange([sender](Channels& all) { all.alive(sender->end_.channel); }); }});
  owner_.process.after(200ms, [this] { show_life(); });
}

// Chunks that arrived during a copy to the GPU were copied alongside it.
void Lane::land_all() {
  for (const ParcelPtr& parcel : std::exchange(landing_, {})) {
    if (!parcel->out_of_reach) parcel->verdict = land(*parcel);
    if (stopped_) continue;
    if (parcel->notification && !parcel->verdict && !parcel->out_of_reach) {
      owner_.batch([&](Session& session) { parcel->verdict = session.deliver_rider(*parcel->notification); });
    }
    const bool moved = !parcel->verdict && !parcel->out_of_reach;
    const bool pull = parcel->target.path.pull;
    if (moved && !pull)
      owner_.batch([&](Session& session) { session.channels().received(end_.channel, parcel->bytes); });
    socket_->send({moved && pull ? parcel->bytes : 1, [sender = other_, parcel] { sender->answered(*parcel); }});
  }
}

wire::Verdict Lane::land(Parcel& parcel) {
  const bool pull = parcel.target.path.pull;
  Process& process = owner_.process;
  const auto grant = process.keys.find(parcel.target.remote, pull ? Access::read : Access::write);
  if (!grant) return grant.error().code;
  const auto bytes = (*grant)->checked_size(parcel.there);
  if (!bytes) return Code::out_of_range;
  owner_.time.require(*bytes == parcel.bytes, "a chunk's pieces do not add up to its size");
  if (wire_.rail.has_link && wire_.corrupts_one_in > 0 && owner_.time.one_in(wire_.corrupts_one_in))
    return Code::corrupt;
  const bool pinned =
      pull ? process.read(**grant, parcel.there, parcel.data) : process.write(**grant, parcel.there, parcel.data);
  return pinned ? wire::Verdict() : Code::revoked;
}

}  // namespace railyard::sim
