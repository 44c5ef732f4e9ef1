#include "session/channels.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace railyard::engine {
namespace {

constexpr std::uint64_t kDemandBytesPerChannel = 256 * kKiB;
constexpr std::size_t kMostReceivingChannels = limits::kRails * limits::kChannels;
constexpr std::size_t kChannelsWhenCrowded = 4;
// The chunks of an aborted job get this long to be acknowledged, which is cheaper than a fence.
constexpr std::chrono::milliseconds kFenceAbortedAfter(100);
constexpr std::chrono::milliseconds kTryOtherRailsAfter(250);
constexpr std::chrono::milliseconds kAskKernelAfter(20);
constexpr int kTakeoversBeforeReproving = 3;
constexpr int kStallsBeforeFailing = 3;
constexpr int kCongestedStallsBeforeFailing = 12;
// Several times the distance between a busy receiver's signs of life.
constexpr Duration kLeastPatience = std::chrono::seconds(1);

Error refusal(Code code) {
  switch (code) {
    case Code::revoked: return {code, "the peer has closed that region, or revoked the lease"};
    case Code::access_denied: return {code, "the access rights of the peer's region forbid it"};
    case Code::out_of_range: return {code, "a span lies outside the peer's region"};
    case Code::invalid_argument: return {code, "the peer's buffer is not writable host memory"};
    case Code::device: return {code, "a copy on the peer's GPU failed"};
    case Code::limit: return {code, "the peer has no memory for the notification"};
    case Code::peer_lost: return {code, "it has closed the connection"};
    default: return {Code::protocol, "the peer refused a chunk"};
  }
}

constexpr std::chrono::milliseconds kPauseAfterRefusal(100);
constexpr std::chrono::seconds kLongestShortage(2);

Error unfenced_error() {
  return {Code::unreachable, "a channel failed, and the peer could not confirm that it has stopped", true};
}

}  // namespace

bool Channels::crowded() const {
  return context_.io.crowded() || context_.peer_crowded || context_.now < refused_until_;
}

std::size_t Channels::count(RailId rail) const {
  return std::ranges::count_if(sending_,
                               [&](const auto& entry) { return entry.second.rail == rail && !entry.second.closing; });
}

void Channels::settle() {
  replan_ |= scheduler_.take_demand_changed();
  if (std::exchange(replan_, false)) open_for_demand();
  scheduler_.take_woken(context_.now, [&](ChannelId id) {
    context_.io.wake_channel(id, jobs_.size() == 1 && scheduler_.unfinished_bytes() <= kSmallJobBytes);
  });
}

void Channels::open_for_demand() {
  scheduler_.for_each_demand([&](const schedule::Scheduler::Demand& demand) {
    tuning_.saw_demand(demand.bytes);
    if (slow_to_open_ && context_.now < failing_over_until_ && !crowded()) open_for_failover(demand.able);
    const std::size_t rails = demand.rails.size();
    std::size_t wanted = (demand.bytes + kDemandBytesPerChannel - 1) / kDemandBytesPerChannel;
    if (context_.options.policy == schedule::Policy::round_robin) wanted = std::max(wanted, rails);
    if (rails > 0 && rails_[demand.rails.front()].spec.costly_channels) wanted = rails * limits::kChannels;
    if (slow_to_open_) wanted = std::max(wanted, rails);
    if (crowded() && (!slow_to_open_ || context_.now < refused_until_)) {
      const bool served = std::ranges::any_of(demand.rails, [&](RailId rail) { return count(rail) > 0; });
      wanted = served || context_.now < refused_until_ ? 0 : 1;
    }
    const std::vector<RailId> reordered = wanted < rails ? slow_ones_last(demand.rails) : std::vector<RailId>();
    for (std::size_t i = 0; i < std::min(rails, wanted); i++) {
      // After a refusal, another NIC may have room.
      const RailId rail = (reordered.empty() ? demand.rails : reordered)[crowded() ? (i + refusals_) % rails : i];
      const std::size_t share = std::min(tuning_.of(rail), (wanted - i + rails - 1) / rails);
      if (scheduler_.channels_in_use(rail) >= share) continue;
      for (std::size_t have = count(rail); have < share; have++) open(rail);
    }
  });
}

// What has stopped the near rails may have stopped all, and trying them in turn would outlast the peer timeout.
void Channels::open_for_failover(const std::vector<RailId>& rails) {
  for (const RailId rail : rails) {
    if (rails_[rail].spec.fails_unnoticed && count(rail) == 0) open(rail);
  }
}

// Empty if none is slow.
std::vector<RailId> Channels::slow_ones_last(const std::vector<RailId>& rails) const {
  double fastest = 0;
  for (const RailId rail : rails) {
    if (rails_[rail].spec.has_link || scheduler_.meter(rail).measured())
      fastest = std::max(fastest, scheduler_.meter(rail).bytes_per_s());
  }
  const auto brisk = [&](RailId rail) {
    return !scheduler_.meter(rail).measured() || scheduler_.meter(rail).bytes_per_s() >= fastest / 4;
  };
  if (std::ranges::all_of(rails, brisk)) return {};
  std::vector<RailId> reordered = rails;
  std::stable_partition(reordered.begin(), reordered.end(), brisk);
  return reordered;
}

void Channels::open(RailId rail) {
  const RailSpec& spec = rails_[rail].spec;
  const ChannelId id = ++last_id_;
  const bool peer_dials = spec.has_link && !spec.loopback && !rails_[rail].dialled;
  sending_[id] = {.rail = rail, .running = !peer_dials, .last_life = context_.now, .last_used = context_.now};
  if (peer_dials || !spec.has_link) context_.stream.send(wire::OpenChannel{id, spec.name});
  if (!peer_dials) context_.io.open_channel({id, true}, rail);
}

Status Channels::admit(ChannelId id, RailId rail) {
  if (receiving_.contains(id)) return fail(Code::protocol, "channel {} is open already", id);
  if (receiving_.size() >= (context_.io.crowded() ? kChannelsWhenCrowded : kMostReceivingChannels)) {
    return fail(Code::limit, "the peer has too many channels");
  }
  receiving_[id] = {.rail = rail};
  return {};
}

Status Channels::accept(EndId end, RailId rail) {
  if (!end.sending) return admit(end.channel, rail);
  const auto found = sending_.find(end.channel);
  if (found == sending_.end() || found->second.rail != rail || found->second.running || found->second.closing) {
    return fail(Code::cancelled, "the channel is no longer wanted");
  }
  found->second.running = true;
  return {};
}

void Channels::on(const wire::OpenChannel& message) {
  const auto rail = rails_.find(message.rail);
  const bool possible = rail && (!rails_[*rail].spec.has_link || rails_[*rail].spec.can_dial);
  const Status admitted =
      possible ? admit(message.channel, *rail) : Status(fail(Code::unreachable, "the peer does not know this rail"));
  if (admitted) return context_.io.open_channel({message.channel, false}, *rail);
  if (admitted.error().code == Code::protocol) return context_.broke_protocol(admitted.error().message);
  context_.stream.send(wire::ChannelClosed{message.channel, admitted.error()});
}

void Channels::opened(ChannelId id) {
  Sending& channel = sending_.at(id);
  if (channel.closing || std::exchange(channel.open, true)) return;
  if (!rails_[channel.rail].spec.has_link) rails_.connected(channel.rail);
  refused_since_ = kNever;
  scheduler_.set_width(channel.rail, tuning_.of(channel.rail));
  scheduler_.add_channel(id, channel.rail);
}

void Channels::measured(ChannelId id, Duration round_trip) { rails_.measured(sending_.at(id).rail, round_trip); }

void Channels::send_note(EndId end, std::string note) {
  context_.stream.send(wire::ChannelNote{end.channel, end.sending, std::move(note)});
}

void Channels::on(wire::ChannelNote& message) {
  const EndId end{message.channel, !message.from_sender};
  if (end.sending ? sending_.contains(end.channel) : receiving_.contains(end.channel)) {
    context_.io.deliver_note(end, std::move(message.note));
  }
}

const schedule::Chunk* Channels::take(ChannelId id) {
  Sending& channel = sending_.at(id);
  if (!channel.open || channel.closing) return nullptr;
  const bool was_empty = scheduler_.in_flight(id).empty();
  const schedule::Chunk* chunk = scheduler_.take(id, context_.now);
  if (chunk == nullptr) return nullptr;
  if (was_empty) channel.last_life = channel.last_verdict = context_.now;
  channel.last_used = context_.now;
  channel.used = true;
  latest_[1] = id;
  return chunk;
}

const wire::Notify* Channels::rider(ChannelId id, const schedule::Chunk& chunk) const {
  return rails_[sending_.at(id).rail].spec.carries_notifications ? jobs_.rider_for(chunk) : nullptr;
}

bool Channels::awaits_answer(RailId rail) const {
  const auto opening = [rail](const auto& entry) { return entry.second.rail == rail && !entry.second.open; };
  return scheduler_.meter(rail).in_flight_bytes() > 0 || std::ranges::any_of(sending_, opening);
}

void Channels::finished(ChannelId id, wire::Verdict verdict, StagePolicy::Packed packed) {
  Sending& channel = sending_.at(id);
  if (verdict == Code::corrupt) {
    mismatched(id);
    jobs_.hindered(fail(Code::corrupt, "the bytes keep changing on their way over {}", rails_[channel.rail].spec.nic));
    return rails_.corrupted(channel.rail);
  }
  alive(id);
  jobs_.progressed();
  int& distrust = rails_[channel.rail].distrust;
  distrust = std::max(distrust - 1, 0);
  rails_[channel.rail].takeovers = rails_[channel.rail].stalls = 0;
  channel.last_verdict = context_.now;
  last_rail_ = channel.rail;
  const schedule::Chunk& chunk = scheduler_.in_flight(id).front();
  if (verdict) {
    jobs_.abort(chunk.job, refusal(*verdict));
  } else if (rider(id, chunk) != nullptr) {
    jobs_.rider_delivered(chunk.job);
  }
  const std::uint64_t bytes = chunk.bytes;
  scheduler_.acknowledge(id, context_.now);
  rails_[channel.rail].saved_sending_bytes += packed.saved_bytes;
  stage_.delivered(channel.rail, bytes, packed, tuning_.trying());
}

void Channels::mismatched(ChannelId id) {
  alive(id);
  rails_[sending_.at(id).rail].bad_chunks++;
  stage_.mismatched();
  scheduler_.retry(id);
}

void Channels::unreachable(ChannelId id, const std::string& reason) {
  alive(id);
  context_.io.fell_back(sending_.at(id).rail, reason);
  scheduler_.reroute(id);
}

void Channels::alive(ChannelId id) {
  Sending& channel = sending_.at(id);
  rails_[channel.rail].heard = true;
  channel.probing = !channel.open;
  if (!channel.closing) channel.last_life = context_.now;
}

void Channels::received(ChannelId id, std::uint64_t bytes, std::uint64_t saved_bytes) {
  const Receiving& channel = receiving_.at(id);
  last_rail_ = channel.rail;
  latest_[0] = id;
  Rail& rail = rails_[channel.rail];
  rail.heard = true;
  rail.bytes_received += bytes;
  rail.saved_receiving_bytes += saved_bytes;
  const bool doubted = !rail.worked || rail.health.state() == Rail::State::down;
  if (!rail.spec.has_link && doubted && !channel.closing) rails_.connected(channel.rail);
}

void Channels::tell_crowded() {
  if (receiving()) context_.stream.send(wire::Crowded{});
}

Duration Channels::idle_limit(const Sending& channel) const {
  const RailSpec& spec = rails_[channel.rail].spec;
  if (context_.io.crowded() || context_.peer_crowded) return std::chrono::milliseconds(100);
  return std::chrono::seconds(spec.costly_channels || (spec.has_queue_pairs && channel.used) ? 3600 : 10);
}

bool Channels::unsettled() const {
  const auto passing = [](const auto& entry) { return entry.second.closing || !entry.second.open; };
  return jobs_.empty() && !sending_.empty() && (crowded() || std::ranges::any_of(sending_, passing));
}

void Channels::tick(bool peer_silent) {
  replan_ = true;
  peer_silent_ = peer_silent;
  slow_to_open_ = false;
  for (auto next = sending_.begin(); next != sending_.end();) {
    auto& [id, channel] = *next++;
    check(id, channel);
  }
  tuning_.tick(stage_.take_disturbed());
  probe_rails();
}

// A rail is given up while there is still time to go on over another.
Duration Channels::within_timeout(Duration wait, double share) const {
  return std::min(wait, std::max(to_duration(context_.options.peer_timeout * share), kLeastPatience));
}

void Channels::check(ChannelId id, Sending& channel) {
  const RailSpec& spec = rails_[channel.rail].spec;
  const Time now = context_.now;
  if (peer_silent_) channel.last_life = channel.last_verdict = now;
  if (channel.closing) {
    const Duration patience = context_.options.peer_timeout / (jobs_.stalled() ? 10 : 1);
    if (!channel.peer_stopped && now - channel.last_life >= patience) peer_stopped(id, false);
    return;
  }
  if (!channel.open) {
    const bool late = rails_[channel.rail].usable && now - channel.last_life >= kTryOtherRailsAfter;
    // Transfers do not wait long for a guess. It is probed with full patience once they have gone on without it.
    const bool guess = spec.unproved && !rails_[channel.rail].worked;
    slow_to_open_ |= late && !guess;
    if ((late && guess && channel.probing) || now - channel.last_life >= within_timeout(spec.open_timeout, 0.8))
      failed(id, {Code::unreachable, "a channel did not open in time"});
    return;
  }
  const auto& chunks = scheduler_.in_flight(id);
  const Duration stall_timeout = within_timeout(spec.stall_timeout, 0.5);
  const auto overdue = [&](const schedule::Chunk& chunk) {
    return jobs_.aborted_at(chunk.job) <= now - kFenceAbortedAfter;
  };
  // It shows life but finishes nothing, and the progress of others hides that from the peer timeout.
  const bool left_behind = jobs_.last_progress() - channel.last_verdict >= context_.options.peer_timeout / 2;
  if (chunks.empty() ? now - channel.last_used >= idle_limit(channel)
                     : left_behind || std::ranges::any_of(chunks, overdue)) {
    close(id);
  } else if (!chunks.empty() && now - channel.last_life >= kAskKernelAfter) {
    const TcpState kernel = spec.has_link ? context_.io.channel_state(id) : TcpState();
    if (kernel.lossy) context_.note_congestion();
    const bool creeping = kernel.unacknowledged && kernel.since_acknowledged < stall_timeout / 2;
    if (now - channel.last_life >= stall_timeout && !creeping)
      stalled(id, fail(Code::unreachable, "a channel moved nothing for {:g} s", to_seconds(stall_timeout)));
  }
}

// Congestion stalls a channel just as a wrong MTU does. Dialling the rail's link again tells them apart.
void Channels::stalled(ChannelId id, const Error& why) {
  const RailId rail = sending_.at(id).rail;
  const int most = context_.congested() ? kCongestedStallsBeforeFailing : kStallsBeforeFailing;
  if (!rails_[rail].spec.has_link || ++rails_[rail].stalls >= most) return failed(id, why);
  close_rail(rail);
  rails_.reprove(rail);
}

bool Channels::take_over() {
  bool any = false;
  for (RailId id = 0; id < rails_.size(); id++) {
    Rail& rail = rails_[id];
    if (!rail.spec.has_link || !scheduler_.is_straggler(id, context_.now)) continue;
    const Duration waited = context_.now - scheduler_.meter(id).last_measured();
    std::vector<ChannelId> holding;
    bool on_the_wire = rail.silent;
    bool moving = false;
    for (const auto& [channel, state] : sending_) {
      if (state.rail != id || !state.open || state.closing || scheduler_.in_flight(channel).empty()) continue;
      holding.push_back(channel);
      const TcpState kernel = context_.io.channel_state(channel);
      on_the_wire |= kernel.unacknowledged;
      moving |= kernel.since_acknowledged <= std::max<Duration>(waited / 2, kAskKernelAfter);
    }
    // Otherwise a thread or a GPU is late, which another rail would not change.
    if (!on_the_wire) continue;

    scheduler_.slow_down(id, context_.now);
    for (const ChannelId channel : holding) {
      sending_.at(channel).merely_slow = moving || !rail.silent;
      close(channel);
    }
    rails_.set_sidelined(id, true);
    if (!moving && ++rail.takeovers % kTakeoversBeforeReproving == 0) rails_.reprove(id);
    any = true;
  }
  return any;
}

// A rail without links is probed by opening a channel on it.
void Channels::probe_rails() {
  for (RailId id = 0; id < rails_.size() && context_.now - context_.last_active < std::chrono::seconds(1); id++) {
    const Rail& rail = rails_[id];
    if (rail.spec.has_link || rail.health.state() != Rail::State::down) continue;
    const Duration pause = std::chrono::seconds(rail.worked ? 1 : 10);
    if (context_.now >= rail.health.next_probe(pause) && count(id) == 0) open(id);
  }
}

void Channels::close(ChannelId id, std::optional<std::string> rail_failure) {
  Sending& channel = sending_.at(id);
  if (std::exchange(channel.closing, true)) return;
  channel.last_life = context_.now;
  replan_ = true;
  if (channel.open) scheduler_.retire_channel(id);
  if (channel.running) context_.io.close_channel({id, true});
  if (!channel.peer_stopped) context_.stream.send(wire::CloseChannel{id, std::move(rail_failure)});
}

void Channels::close_rail(RailId rail) {
  for (auto& [id, channel] : sending_) {
    if (channel.rail == rail) close(id);
  }
}

void Channels::close_all(bool fenced) {
  for (auto next = sending_.begin(); next != sending_.end();) peer_stopped((next++)->first, fenced);
  for (auto& [id, channel] : receiving_) {
    if (!std::exchange(channel.closing, true)) context_.io.close_channel({id, false});
  }
}

void Channels::close_idle(std::size_t tier) {
  for (auto& [id, channel] : sending_) {
    if (channel.open && rails_[channel.rail].spec.traits.tier == tier && scheduler_.in_flight(id).empty()) close(id);
  }
}

void Channels::failed(ChannelId id, const Error& why) {
  const Sending& channel = sending_.at(id);
  if (channel.closing) return;
  const bool idle = channel.open && scheduler_.in_flight(id).empty();
  if (why.code == Code::limit || why.code == Code::corrupt) jobs_.hindered(why);
  if (why.code == Code::limit && !channel.open && rails_[channel.rail].spec.has_queue_pairs) {
    refusals_++;
    if (refused_since_ == kNever || context_.now > refused_until_ + kLongestShortage) refused_since_ = context_.now;
  }
  // Busy peers may keep a NIC's queue pairs for long, and another rail or TCP is better than waiting for them.
  const bool exhausted =
      !channel.open && rails_[channel.rail].spec.has_queue_pairs && refused_since_ <= context_.now - kLongestShortage;
  // While the peer is silent on every link, the fault may be its own.
  if ((why.code == Code::limit && !exhausted) || (peer_silent_ && !channel.open && why.code != Code::peer_lost)) {
    refused_until_ = context_.now + kPauseAfterRefusal;
  } else if (why.code == Code::peer_lost) {
    context_.give_up(why);
  } else if (why.code == Code::corrupt && !rails_[channel.rail].spec.has_link) {
    // A net plugin's opening token was changed, which says no more about the rail than one changed chunk does.
    rails_.corrupted(channel.rail);
  } else if (why.code == Code::system && !channel.open && context_.congested() &&
             ++rails_[channel.rail].stalls < kCongestedStallsBeforeFailing) {
    log(LogLevel::debug, "a channel on {} did not open, which congestion explains", rails_[channel.rail].spec.nic);
  } else if (!idle) {
    const bool was_usable = rails_[channel.rail].usable;
    rails_.failed(channel.rail, why.message);
    const RailSpec& spec = rails_[channel.rail].spec;
    if (spec.fails_unnoticed && (!spec.unproved || rails_[channel.rail].worked) && was_usable)
      failing_over_until_ = context_.now + spec.open_timeout;
    if (spec.fails_unnoticed && channel.open) close_idle(spec.traits.tier);
    if (!spec.has_link && channel.open) return close(id, why.message);
  }
  close(id);
}

// What is pulled lands on this side, so this side's end is all that must have stopped.
void Channels::abort_unfenced(ChannelId id, bool pulls_too) {
  if (!sending_.at(id).open) return;
  for (const schedule::Chunk& chunk : scheduler_.in_flight(id)) {
    if (pulls_too || !jobs_.target(chunk.job).path.pull) jobs_.abort(chunk.job, unfenced_error());
  }
}

void Channels::stopped(EndId end, const std::optional<Error>& failure, bool fenced) {
  if (!end.sending) {
    leaked_ |= !fenced;
    const bool asked = receiving_.extract(end.channel).mapped().closing;
    // A dial that a frozen peer has not answered says nothing about the rail.
    const bool blameless = asked || (peer_silent_ && failure && failure->code == Code::system);
    return context_.stream.send(wire::ChannelClosed{end.channel, blameless ? std::nullopt : failure, !fenced});
  }
  sending_.at(end.channel).running = false;
  if (failure) failed(end.channel, *failure);
  if (!fenced) abort_unfenced(end.channel, true);
  close(end.channel);
  forget_if_stopped(end.channel);
}

void Channels::local_failure(ChannelId id, JobId job, const Error& why) {
  if (why.code == Code::revoked) jobs_.abort_if([](const JobTarget& target) { return target.local->revoked(); }, why);
  jobs_.abort(job, why);
  close(id);
}

void Channels::on(const wire::CloseChannel& message) {
  const auto found = receiving_.find(message.channel);
  if (found == receiving_.end()) {
    // It never opened, or has stopped; then an earlier ChannelClosed has said how.
    context_.stream.send(wire::ChannelClosed{message.channel});
  } else if (!std::exchange(found->second.closing, true)) {
    context_.io.close_channel({message.channel, false});
    const RailId rail = found->second.rail;
    if (message.failure && !rails_[rail].spec.has_link) rails_.failed(rail, peer_says(*message.failure));
  }
}

void Channels::on(const wire::ChannelClosed& message) {
  const auto found = sending_.find(message.channel);
  if (found == sending_.end() || found->second.peer_stopped) {
    // It was given up as unfenced, and the slots whose pages it had sent may be used again now.
    if (!message.unfenced) context_.io.channel_fenced(message.channel);
    return;
  }
  found->second.peer_stopped = true;
  if (message.failure && message.failure->code == Code::device && found->second.open) {
    // Another rail would meet the same GPU.
    for (const schedule::Chunk& chunk : scheduler_.in_flight(message.channel)) {
      jobs_.abort(chunk.job, with_context("the peer says", *message.failure));
    }
  } else if (message.failure) {
    failed(message.channel, with_context("the peer says", *message.failure));
  }
  peer_stopped(message.channel, !message.unfenced);
}

void Channels::peer_stopped(ChannelId id, bool fenced) {
  sending_.at(id).peer_stopped = true;
  if (fenced) context_.io.channel_fenced(id);
  if (!fenced) abort_unfenced(id, false);
  close(id);
  forget_if_stopped(id);
}

void Channels::forget_if_stopped(ChannelId id) {
  const Sending& channel = sending_.at(id);
  const bool holds_chunks = channel.open && !scheduler_.in_flight(id).empty();
  if (channel.running || (holds_chunks && !channel.peer_stopped)) return;
  if (channel.open) scheduler_.remove_channel(id, !channel.merely_slow);
  sending_.erase(id);
}

}  // namespace railyard::engine
