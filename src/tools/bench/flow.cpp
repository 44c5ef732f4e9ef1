#include "tools/bench/flow.h"

#include "base/error.h"
#include "tools/bench/pattern.h"
#include "tools/bench/storage.h"

namespace railyard::bench {
namespace {

Role opposite(Role role) { return role == Role::client ? Role::server : Role::client; }

bool starts_transfers(const Params& params, Role role) {
  return role == Role::client || params.both_ways || (params.latency && params.op != Op::read);
}

bool has_source(const Params& params, Role role) {
  return starts_transfers(params, params.op == Op::read ? opposite(role) : role);
}

std::uint64_t seed_of(std::uint64_t token, std::uint64_t index, Role source) {
  return random_at(token, 2 * index + (source == Role::server ? 1 : 0));
}

bool allows(const Quota& quota, std::uint64_t started, Time now) {
  return started < quota.count && (started == 0 || now < quota.end);
}

}  // namespace

std::uint64_t Flow::footprint_bytes(const Params& params, Role role) {
  return (has_source(params, role) ? Payload::source_bytes(params) : 0) +
         (has_source(params, opposite(role)) ? Payload::destination_bytes(params) : 0);
}

Flow::Flow(Conversation& conversation, const Params& params, Role role, std::uint64_t token, std::uint64_t index)
    : conversation_(conversation),
      params_(params),
      role_(role),
      tag_(index),
      outgoing_(params, seed_of(token, index, role)),
      incoming_(params, seed_of(token, index, opposite(role))) {
  if (params.latency && params.op == Op::write) options_.notify = encode({.kind = Message::Kind::ping});
}

Status Flow::prepare(int device) {
  const auto hold = [&](const Buffer& buffer, bool exposed, Access access) -> Result<Held> {
    if (params_.op == Op::send) return Held{buffer};
    RY_ASSIGN(Region region, conversation_.engine().register_memory(buffer, exposed ? access : Access::none));
    return Held{buffer, std::move(region)};
  };
  if (has_source(params_, role_)) {
    RY_ASSIGN(const Buffer buffer, allocate(Payload::source_bytes(params_), device));
    RY_TRY(outgoing_.fill_source(buffer));
    RY_ASSIGN(source_, hold(buffer, params_.op == Op::read, Access::read));
  }
  if (has_source(params_, opposite(role_))) {
    RY_ASSIGN(const Buffer buffer, allocate(Payload::destination_bytes(params_), device));
    RY_TRY(incoming_.fill_destination(buffer));
    RY_ASSIGN(destination_, hold(buffer, params_.op == Op::write, Access::write));
  }
  return {};
}

std::string Flow::descriptor() const {
  const auto& exposed = params_.op == Op::read ? source_ : destination_;
  return exposed && exposed->region ? exposed->region->descriptor() : "";
}

bool Flow::receives() const {
  return params_.op == Op::send && destination_ && !(params_.latency && role_ == Role::client);
}

void Flow::list_next_spans() {
  if (params_.op == Op::send || !next_spans_.empty()) return;
  next_spans_ = (params_.op == Op::write ? outgoing_ : incoming_).spans(started_);
}

Result<Transfer> Flow::start() {
  list_next_spans();
  const std::uint64_t number = started_++;
  const Peer& peer = conversation_.peer();
  if (params_.op == Op::write) return peer.write(*source_->region, remote_, std::exchange(next_spans_, {}), options_);
  if (params_.op == Op::read) return peer.read(*destination_->region, remote_, std::exchange(next_spans_, {}));
  return peer.send(slice(source_->buffer, outgoing_.source_offset(number), params_.size_bytes), tag_);
}

Result<Transfer> Flow::post_receive(std::uint64_t message) const {
  return conversation_.peer().recv(
      slice(destination_->buffer, incoming_.destination_offset(message), params_.size_bytes), tag_);
}

Status Flow::run(const Quota& quota, Timing& timing) {
  if (!params_.latency || params_.op == Op::read) return stream(quota, timing);
  for (std::uint64_t done = 0; allows(quota, done, timing.end); ++done) RY_TRY(round_trip(timing));
  return {};
}

Status Flow::stream(const Quota& quota, Timing& timing) {
  std::deque<std::pair<Transfer, Time>> flying;
  for (std::uint64_t posted = 0;;) {
    for (Time now = Clock::now(); flying.size() < params_.inflight && allows(quota, posted, now); ++posted) {
      RY_ASSIGN(Transfer transfer, start());
      flying.emplace_back(std::move(transfer), now);
      now = Clock::now();
      timing.post.add(now - flying.back().second);
    }
    if (flying.empty()) return {};
    list_next_spans();  // That is the benchmark's work and not the engine's, so it is done while bytes move.
    RY_TRY(flying.front().first.wait());
    timing.completed(flying.front().second, Clock::now());
    ++completed_;
    flying.pop_front();
  }
}

Status Flow::round_trip(Timing& timing) {
  const Time began = Clock::now();
  RY_TRY(send_ping());
  timing.post.add(Clock::now() - began);
  if (params_.op == Op::send) {
    // Posted while the message is on its way, as ucx_perftest does.
    RY_ASSIGN(const Transfer answer, post_receive(started_ - 1));
    RY_TRY(answer.wait());
  } else {
    RY_TRY(conversation_.expect(Message::Kind::ping));
  }
  timing.completed(began, Clock::now());
  ++completed_;
  return {};
}

Status Flow::send_ping() {
  // The answer shows that it arrived. Waiting for its acknowledgement as well would time that too.
  RY_ASSIGN(const Transfer transfer, start());
  unwaited_.push_back(transfer);
  for (; !unwaited_.empty() && unwaited_.front().done(); unwaited_.pop_front()) RY_TRY(unwaited_.front().wait());
  return {};
}

Status Flow::drain() {
  for (; !unwaited_.empty(); unwaited_.pop_front()) RY_TRY(unwaited_.front().wait());
  return {};
}

Status Flow::receive(const std::atomic<std::uint64_t>& expected) {
  std::deque<Transfer> posted;
  Status outcome = take_messages(expected, posted);
  for (const Transfer& spare : posted) spare.cancel();
  for (const Transfer& spare : posted) std::ignore = spare.wait();
  return outcome;
}

Status Flow::take_messages(const std::atomic<std::uint64_t>& expected, std::deque<Transfer>& posted) {
  constexpr Seconds kLookAgain(0.02);
  for (std::uint64_t received = 0; received < expected;) {
    while (posted.size() < params_.inflight) {
      RY_ASSIGN(Transfer transfer, post_receive(received + posted.size()));
      posted.push_back(std::move(transfer));
    }
    const Status arrived = posted.front().wait(kLookAgain);
    if (!arrived && arrived.error().code == Code::timeout) continue;
    RY_TRY(arrived);
    if (posted.front().bytes() != params_.size_bytes) {
      return fail(Code::protocol, "a message of {} bytes arrived as {}", params_.size_bytes, posted.front().bytes());
    }
    posted.pop_front();
    ++received;
    if (params_.latency) RY_TRY(send_ping());
  }
  return {};
}

Result<std::string> Flow::check(std::uint64_t started_by_peer) const {
  if (!destination_) return std::string();
  return incoming_.check(destination_->buffer, params_.op == Op::read ? started_ : started_by_peer);
}

}  // namespace railyard::bench
