#include "tools/bench/watch.h"

#include <fmt/core.h>

#include <algorithm>

namespace railyard::bench {
namespace {

template <class Stats>
std::uint64_t moved_bytes(const Stats& stats) {
  return stats.bytes_sent + stats.bytes_received;
}

std::uint64_t saved_bytes(const RailStats& rail) {
  return moved_bytes(rail) - rail.wire_bytes_sent - rail.wire_bytes_received;
}

template <class Rails>
auto find_same_rail(Rails& rails, const RailStats& rail) {
  return std::find_if(rails.begin(), rails.end(), [&](const auto& other) {
    return other.name == rail.name && other.remote == rail.remote && other.transport == rail.transport;
  });
}

template <class T>
void keep_every_second(std::vector<T>& values) {
  for (std::size_t i = 0; i < values.size() / 2; ++i) values[i] = values[2 * i + 1];
  values.resize(values.size() / 2);
}

}  // namespace

std::vector<RailChange> take_rail_changes(const Conversation& conversation, double seconds) {
  std::vector<RailChange> changes;
  const auto events = conversation.engine().events();
  if (!events) return changes;
  for (const Event& event : *events) {
    if (event.peer != conversation.peer()) continue;
    if (event.kind == Event::Kind::rail_down) changes.push_back({seconds, event.rail, "down", event.reason});
    if (event.kind == Event::Kind::rail_up) changes.push_back({seconds, event.rail, "up", event.reason});
  }
  return changes;
}

std::string describe(const RailChange& change) {
  return fmt::format("{:.2f} s: rail {} is {}{}{}", change.seconds, change.rail, change.state,
                     change.reason.empty() ? "" : ": ", change.reason);
}

RailUse& RailHistory::find(const RailStats& rail) {
  if (const auto known = find_same_rail(rails_, rail); known != rails_.end()) return *known;
  RailUse& added = rails_.emplace_back(RailUse{rail.name, rail.remote, rail.transport});
  added.series.resize(series_seconds_.size());
  return added;
}

std::vector<std::string> RailHistory::add(double seconds, const PeerStats& stats) {
  std::vector<std::string> held;
  for (const RailStats& rail : stats.rails) {
    const auto first = find_same_rail(start_.rails, rail);
    const RailStats before = first == start_.rails.end() ? RailStats() : *first;
    RailUse& use = find(rail);
    if (rail.state == "held" && use.state != "held") held.push_back(rail.name);
    use.state = rail.state;
    use.bytes = moved_bytes(rail) - moved_bytes(before);
    use.saved_bytes = saved_bytes(rail) - saved_bytes(before);
    use.retries = rail.retries - before.retries;
    use.failures = rail.failures - before.failures;
    use.channels = rail.channels;
    use.bad_chunks = rail.bad_chunks;
    use.reason = rail.reason;
  }
  unused_nics_ = stats.unused_nics;
  transport_ = stats.transport;
  reason_ = stats.reason;
  encrypted_ = stats.encrypted && stats.transport != "local";

  std::uint64_t total = 0;
  for (const RailUse& rail : rails_) total += rail.bytes;
  if (total != total_bytes_) {
    // A late reading alone is no pause: one in between must have seen nothing move.
    if (now_ > moved_at_) longest_pause_seconds_ = std::max(longest_pause_seconds_, seconds - moved_at_);
    moved_at_ = seconds;
    total_bytes_ = total;
  }
  now_ = seconds;
  if (now_ >= (series_seconds_.empty() ? 0 : series_seconds_.back()) + step_seconds_) add_point();
  return held;
}

void RailHistory::add_point() {
  series_seconds_.push_back(now_);
  for (RailUse& rail : rails_) rail.series.push_back(rail.bytes);
  if (series_seconds_.size() < kMaxPoints) return;
  keep_every_second(series_seconds_);
  for (RailUse& rail : rails_) keep_every_second(rail.series);
  step_seconds_ *= 2;
}

void RailHistory::report(Measurement& measurement) const {
  measurement.transport = transport_;
  measurement.reason = reason_;
  measurement.encrypted = encrypted_;
  measurement.unused_nics = unused_nics_;
  measurement.longest_pause_seconds = longest_pause_seconds_;
  measurement.series_seconds = series_seconds_;
  const bool ends_early = series_seconds_.empty() || series_seconds_.back() < now_;
  if (ends_early) measurement.series_seconds.push_back(now_);
  for (const RailUse& rail : rails_) {
    if (rail.transport != transport_ && rail.bytes == 0) continue;
    measurement.rails.push_back(rail);
    if (ends_early) measurement.rails.back().series.push_back(rail.bytes);
  }
}

Watch::Watch(const Conversation& conversation, Duration interval, const Observer& observer,
             std::function<double()> fraction)
    : conversation_(conversation),
      observer_(observer),
      fraction_(std::move(fraction)),
      history_(conversation.peer().stats()),
      reported_bytes_(moved_bytes(conversation.peer().stats())) {
  thread_ = std::thread([this, interval] {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, interval, [this] { return stopping_; })) sample();
  });
}

void Watch::stop() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Watch::finish(Measurement& measurement) {
  stop();
  sample();
  history_.report(measurement);
  measurement.changes = changes_;
}

void Watch::sample() {
  const PeerStats stats = conversation_.peer().stats();
  const double seconds = to_seconds(Clock::now() - start_);
  for (RailChange& change : take_rail_changes(conversation_, seconds)) changed(std::move(change));
  for (const std::string& rail : history_.add(seconds, stats))
    changed({seconds, rail, "held", "it has failed too often"});

  if (!observer_.on_progress || seconds < reported_at_ + 0.1) return;
  const auto bytes = static_cast<double>(moved_bytes(stats) - reported_bytes_);
  observer_.on_progress({std::min(fraction_(), 1.0), bytes / (seconds - reported_at_) / 1e9});
  reported_at_ = seconds;
  reported_bytes_ = moved_bytes(stats);
}

void Watch::changed(RailChange change) {
  if (observer_.on_note) observer_.on_note(describe(change));
  if (changes_.size() < kMaxListed) changes_.push_back(std::move(change));
}

}  // namespace railyard::bench
