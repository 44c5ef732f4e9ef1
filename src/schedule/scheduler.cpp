#include "schedule/scheduler.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace railyard::schedule {
namespace {

// Less work than this is over before a rail's rate shows.
constexpr std::uint64_t kBriefBytes = 256 * kKiB;
// Taking chunks over must gain this much, besides twice what it costs.
constexpr double kLeastTakeoverGainSeconds = 0.02;

// A rail that looks slow gets a chunk now and then all the same, in case it has recovered. A transfer waits for that
// chunk, so the pause is about a hundred times what a short one takes.
Duration remeasure_after(double bytes_per_s) {
  return to_duration(Seconds(std::clamp(4 * kMiB / bytes_per_s, 0.25, 3.0)));
}

}  // namespace

void Scheduler::add_channel(ChannelId id, RailId rail) {
  Channel& channel = channels_[id] = {.id = id, .rail = rail};
  rails_[rail].channels.push_back(&channel);
  mark_channels_in_use(rails_[rail]);
}

void Scheduler::retire_channel(ChannelId id) {
  Channel& channel = channels_.at(id);
  channel.in_use = false;
  std::erase(rails_[channel.rail].channels, &channel);
  mark_channels_in_use(rails_[channel.rail]);
}

void Scheduler::remove_channel(ChannelId id, bool failed) {
  retire_channel(id);
  Channel& channel = channels_.at(id);
  while (!channel.chunks.empty()) failed ? retry(id) : requeue_oldest(channel);
  std::erase(waiting_, &channel);
  channels_.erase(id);
}

void Scheduler::add_job(JobId id, const Path& path, std::vector<Span> spans, std::uint64_t bytes) {
  RY_ASSERT(bytes > 0 && !jobs_.contains(id));
  Job& job = jobs_[id] = {.id = id, .flow = &flow_for(path), .bytes = bytes};
  job.unsent.emplace_back(std::move(spans));
  set_queued(job, bytes);
}

void Scheduler::stop_job(JobId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  job.stopped = true;
  job.unsent.clear();
  set_queued(job, 0);
  settle_if_done(job);
}

void Scheduler::set_queued(Job& job, std::uint64_t bytes) {
  Flow& flow = *job.flow;
  if (job.queued_bytes == 0 && bytes > 0) job.place = flow.turns.join(&job);
  if (job.queued_bytes > 0 && bytes == 0) flow.turns.leave(job.place);
  demand_changed_ |= bytes > job.queued_bytes;
  const std::uint64_t flow_bytes = flow.queued_bytes - job.queued_bytes + bytes;
  if (flow.queued_bytes == 0 && flow_bytes > 0) queued_flows_.push_back(&flow);
  if (flow.queued_bytes > 0 && flow_bytes == 0) std::erase(queued_flows_, &flow);
  flow.queued_bytes = flow_bytes;
  job.queued_bytes = bytes;
}

void Scheduler::settle_if_done(Job& job) {
  if (job.queued_bytes > 0 || job.in_flight_bytes > 0) return;
  settled_.push_back(job.id);
  jobs_.erase(settled_.back());
}

const Chunk* Scheduler::take(ChannelId id, Time now) {
  Channel& channel = channels_.at(id);
  const Offer best = best_offer(channel, now);
  if (best.bytes == 0) {
    if (!best.window_full && !std::exchange(channel.waiting, true)) waiting_.push_back(&channel);
    return nullptr;
  }
  Rail& rail = rails_[channel.rail];
  Flow& flow = *best.flow;
  Job& job = *flow.turns.next();
  Chunk& chunk = channel.chunks.emplace_back(
      Chunk{.job = job.id, .brief = unfinished_bytes() <= kBriefBytes && job.bytes <= kBriefBytes});
  chunk.bytes = job.unsent.back().cut(best.bytes, rail.traits.chunk_spans, chunk.spans);
  if (job.unsent.back().finished()) job.unsent.pop_back();

  flow.turns.served(job.place, chunk.bytes);
  set_queued(job, job.queued_bytes - chunk.bytes);
  job.in_flight_bytes += chunk.bytes;
  flow.in_flight_bytes += chunk.bytes;
  channel.in_flight_bytes += chunk.bytes;
  rail.meter.sent(chunk.bytes, now);
  meter_.sent(chunk.bytes, now);
  version_++;
  rail.flow_turn++;
  flow.rail_turn++;
  return &chunk;
}

Chunk Scheduler::pop_oldest(Channel& channel) {
  RY_ASSERT(!channel.chunks.empty());
  Chunk chunk = std::move(channel.chunks.front());
  channel.chunks.pop_front();
  version_++;
  Job& job = jobs_.at(chunk.job);
  job.in_flight_bytes -= chunk.bytes;
  job.flow->in_flight_bytes -= chunk.bytes;
  channel.in_flight_bytes -= chunk.bytes;
  return chunk;
}

void Scheduler::acknowledge(ChannelId id, Time now) {
  Channel& channel = channels_.at(id);
  const Chunk chunk = pop_oldest(channel);
  rails_[channel.rail].meter.acknowledged(chunk.bytes, now, chunk.brief);
  rails_[channel.rail].proven_bytes += chunk.bytes;
  meter_.acknowledged(chunk.bytes, now);
  settle_if_done(jobs_.at(chunk.job));
}

void Scheduler::requeue_oldest(Channel& channel) {
  Chunk chunk = pop_oldest(channel);
  rails_[channel.rail].meter.abandoned(chunk.bytes);
  meter_.abandoned(chunk.bytes);
  Job& job = jobs_.at(chunk.job);
  if (job.stopped) return settle_if_done(job);
  job.unsent.emplace_back(std::move(chunk.spans));
  set_queued(job, job.queued_bytes + chunk.bytes);
}

void Scheduler::retry(ChannelId id) {
  Channel& channel = channels_.at(id);
  if (!jobs_.at(channel.chunks.front().job).stopped) rails_[channel.rail].retries++;
  requeue_oldest(channel);
}

void Scheduler::reroute(ChannelId id) {
  Channel& channel = channels_.at(id);
  Job& job = jobs_.at(channel.chunks.front().job);
  Path path = job.flow->path;
  path.refused |= 1U << rails_[channel.rail].traits.tier;

  const std::uint64_t bytes = job.queued_bytes;
  set_queued(job, 0);
  job.flow->in_flight_bytes -= job.in_flight_bytes;
  job.flow = &flow_for(path);
  job.flow->in_flight_bytes += job.in_flight_bytes;
  set_queued(job, bytes);
  requeue_oldest(channel);
}

std::uint64_t Scheduler::queued_bytes() const {
  std::uint64_t bytes = 0;
  for (const Flow* flow : queued_flows_) bytes += flow->queued_bytes;
  return bytes;
}

void Scheduler::take_woken(Time now, const std::function<void(ChannelId)>& wake) {
  std::uint64_t unclaimed_bytes = queued_bytes();
  // The latest to wait is the likeliest to be spinning still.
  for (std::size_t i = waiting_.size(); i > 0 && unclaimed_bytes > 0; i--) {
    Channel& channel = *waiting_[i - 1];
    const std::uint64_t bytes = best_offer(channel, now).bytes;
    if (bytes == 0) continue;
    unclaimed_bytes -= std::min(unclaimed_bytes, bytes);
    channel.waiting = false;
    waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(i - 1));
    wake(channel.id);
  }
}

void Scheduler::for_each_demand(const std::function<void(const Demand&)>& visit) const {
  for (const Flow* flow : queued_flows_) visit({flow->rails, flow->able, flow->queued_bytes + flow->in_flight_bytes});
}

bool Scheduler::is_straggler(RailId id, Time now) const {
  const RateMeter& meter = rails_[id].meter;
  const auto holding = [](const Channel* channel) { return !channel->chunks.empty(); };
  const auto channel = std::ranges::find_if(rails_[id].channels, holding);
  if (channel == rails_[id].channels.end() || policy_ != Policy::adaptive) return false;

  double idle_bytes_per_s = 0;
  Duration round_trip{};
  for (const RailId other : jobs_.at((*channel)->chunks.front().job).flow->able) {
    const RateMeter& helper = rails_[other].meter;
    if (helper.in_flight_bytes() > 0) continue;
    idle_bytes_per_s += helper.bytes_per_s();
    round_trip = std::max(round_trip, helper.round_trip());
  }
  if (idle_bytes_per_s == 0) return false;

  const auto bytes = static_cast<double>(meter.in_flight_bytes());
  const double waited = to_seconds(now - meter.last_measured());
  // What is overdue is likely to take as long again.
  const double remaining = std::max(bytes / meter.bytes_per_s() - waited, waited - 4 * to_seconds(meter.round_trip()));
  const double cost = bytes / idle_bytes_per_s + 3 * to_seconds(round_trip);
  return remaining > 2 * cost + kLeastTakeoverGainSeconds;
}

void Scheduler::slow_down(RailId id, Time now) {
  constexpr double kLeastBytesPerS = 1e4;
  RateMeter& meter = rails_[id].meter;
  const double shown = static_cast<double>(meter.in_flight_bytes()) / to_seconds(now - meter.last_measured());
  meter.assume(std::max(std::min(meter.bytes_per_s(), shown) / 2, kLeastBytesPerS));
  version_++;
}

std::vector<JobId> Scheduler::stranded_jobs() const {
  std::vector<JobId> stranded;
  if (std::ranges::none_of(queued_flows_, [](const Flow* flow) { return flow->rails.empty(); })) return stranded;
  for (const auto& [id, job] : jobs_) {
    if (job.queued_bytes > 0 && job.flow->rails.empty()) stranded.push_back(id);
  }
  return stranded;
}

bool Scheduler::could_spill(Spill kind) const {
  return std::ranges::any_of(flows_, [kind](const auto& entry) {
    return entry.second.has_far_rails[static_cast<int>(kind)] &&
           entry.second.queued_bytes + entry.second.in_flight_bytes > 0;
  });
}

RailId Scheduler::add_rail(const RailTraits& traits) {
  rails_.push_back({.traits = traits});
  route_all();
  return rails_.size() - 1;
}

void Scheduler::set_usable(RailId id, bool usable) {
  if (std::exchange(rails_[id].usable, usable) == usable) return;
  rails_[id].proven_bytes = 0;
  route_all();
}

void Scheduler::set_spill(Spill kind, bool spill) {
  if (std::exchange(spills_[static_cast<int>(kind)], spill) != spill) route_all();
}

void Scheduler::set_width(RailId id, std::size_t channels) {
  rails_[id].width = channels;
  mark_channels_in_use(rails_[id]);
}

void Scheduler::mark_channels_in_use(Rail& rail) {
  demand_changed_ = true;
  version_++;
  for (std::size_t i = 0; i < rail.channels.size(); i++) rail.channels[i]->in_use = i < rail.width;
}

Scheduler::Flow& Scheduler::flow_for(const Path& path) {
  const auto [entry, added] = flows_.try_emplace(path);
  if (added) {
    entry->second.path = path;
    route(entry->second);
  }
  return entry->second;
}

void Scheduler::route_all() {
  demand_changed_ = true;
  version_++;
  for (auto& [path, flow] : flows_) route(flow);
}

void Scheduler::route(Flow& flow) const {
  std::vector<std::tuple<std::size_t, int, RailId, Spill>> ranked;
  for (RailId id = 0; id < rails_.size(); id++) {
    const std::size_t tier = rails_[id].traits.tier;
    if (!rails_[id].usable || (flow.path.refused >> tier & 1U) != 0) continue;
    if (const auto reach = router_(id, flow.path)) ranked.emplace_back(tier, reach->distance, id, reach->spill);
  }
  std::ranges::sort(ranked);
  flow.rails.clear();
  flow.able.clear();
  flow.roles.assign(rails_.size(), Flow::Role::none);
  flow.has_far_rails = {};
  for (const auto& [tier, distance, id, spill] : ranked) {
    if (tier != std::get<0>(ranked.front())) break;
    const bool near = distance == std::get<1>(ranked.front());
    flow.has_far_rails[static_cast<int>(spill)] |= !near;
    flow.able.push_back(id);
    if (!near && !spills_[static_cast<int>(spill)]) continue;
    flow.rails.push_back(id);
    flow.roles[id] = near ? Flow::Role::near : Flow::Role::far;
  }
}

// A rail serves the flows that it is near to, in turn, and others only when those have nothing queued.
Scheduler::Offer Scheduler::best_offer(const Channel& channel, Time now) const {
  if (!channel.in_use) return {};
  const Rail& rail = rails_[channel.rail];
  if (channel.chunks.size() >= rail.traits.window_chunks) return {.window_full = true};
  const std::size_t flows = queued_flows_.size();
  const std::size_t first = flows > 1 ? rail.flow_turn % flows : 0;
  for (const Flow::Role role : {Flow::Role::near, Flow::Role::far}) {
    bool wanted = false;
    for (std::size_t i = first; i < first + flows; i++) {
      Flow& flow = *queued_flows_[i < flows ? i : i - flows];
      if (flow.roles[channel.rail] != role) continue;
      wanted = true;
      if (const Offer made = offer(flow, channel, now); made.bytes > 0 || made.window_full) return made;
    }
    // Under round-robin, two flows could each wait for a rail that the other is near to.
    if (wanted && policy_ != Policy::round_robin) break;
  }
  return {};
}

const Scheduler::Totals& Scheduler::totals_of(Flow& flow) const {
  if (flow.totals.version == version_) return flow.totals;
  Totals totals{version_};
  for (const RailId id : flow.rails) {
    const RateMeter& meter = rails_[id].meter;
    if (rails_[id].channels.empty()) continue;
    totals.bytes_per_s += meter.bytes_per_s();
    totals.in_flight_bytes += meter.in_flight_bytes();
    if (flow.roles[id] == Flow::Role::near) totals.fastest_near = std::max(totals.fastest_near, meter.bytes_per_s());
  }
  return flow.totals = totals;
}

Scheduler::Offer Scheduler::offer(Flow& flow, const Channel& channel, Time now) const {
  const Rail& rail = rails_[channel.rail];
  ChannelLoad load{.channel_bytes_per_s = rail.meter.bytes_per_s() / static_cast<double>(rail.in_use()),
                   .in_flight_bytes = channel.in_flight_bytes,
                   .unfinished_bytes = flow.queued_bytes,
                   .max_chunk_bytes = rail.traits.chunk_bytes,
                   .round_trip = rail.meter.round_trip(),
                   .fixed_window = rail.traits.fixed_window};
  if (flow.rails.size() > 1 && policy_ == Policy::adaptive) {
    load.proven_bytes = static_cast<double>(rail.proven_bytes) / static_cast<double>(rail.in_use());
  }
  if (channel.in_flight_bytes >= window_bytes(load)) return {.window_full = true};
  if (policy_ == Policy::round_robin) return {&flow, rail_in_turn(flow) == channel.rail ? rail.traits.chunk_bytes : 0};

  const bool far = flow.roles[channel.rail] == Flow::Role::far;
  const Totals& totals = totals_of(flow);
  const double fastest_near = totals.fastest_near;
  load.rail_bytes_per_s = rail.meter.bytes_per_s();
  load.total_bytes_per_s = totals.bytes_per_s;
  load.unfinished_bytes += totals.in_flight_bytes;
  if (far && fastest_near > 0 && flow.queued_bytes <= rail.traits.chunk_bytes) return {};
  load.may_round_up = rail.meter.bytes_per_s() >= fastest_near / 2 ||
                      now - rail.meter.last_measured() > remeasure_after(rail.meter.bytes_per_s());
  return {&flow, next_chunk_bytes(load)};
}

std::optional<RailId> Scheduler::rail_in_turn(const Flow& flow) const {
  for (std::size_t i = 0; i < flow.rails.size(); i++) {
    const RailId id = flow.rails[(flow.rail_turn + i) % flow.rails.size()];
    if (!rails_[id].channels.empty()) return id;
  }
  return {};
}

}  // namespace railyard::schedule
