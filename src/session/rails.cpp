#include "session/rails.h"

#include <algorithm>

#include "base/text.h"

namespace railyard::engine {
namespace {

// The rails of a peer that exits fail just before that is known. They are not worth a report.
constexpr std::chrono::milliseconds kReportDelay(50);
// How long paired rails get to connect before a fallback carries data.
constexpr std::chrono::milliseconds kPairingGrace(200);

std::string_view state_name(Rail::State state) {
  switch (state) {
    case Rail::State::up: return "up";
    case Rail::State::idle: return "idle";
    case Rail::State::held: return "held";
    default: return "down";
  }
}

std::string reason_for(const Rail& rail, bool has_delivered) {
  switch (rail.health.state()) {
    case Rail::State::untried:
    case Rail::State::down: return rail.last_failure;
    case Rail::State::held: return "it has failed too often lately: " + rail.last_failure;
    default:
      return rail.takeovers > (has_delivered ? 1 : 0) ? "its chunks were late, so other rails took them over"
                                                      : rail.handicap;
  }
}

}  // namespace

std::string peer_says(std::string_view reason) { return "the peer says: " + printable(reason.substr(0, 1000)); }

RailId Rails::add(RailSpec spec) {
  const schedule::RailHealth health(spec.has_link ? Rail::State::untried : Rail::State::idle);
  rails_.push_back({.spec = std::move(spec), .health = health, .added = context_.now});
  const RailId id = scheduler_.add_rail(rails_.back().spec.traits);
  choose_usable();
  return id;
}

std::optional<RailId> Rails::find(std::uint64_t name) const {
  for (RailId id = 0; id < rails_.size(); id++) {
    if (rails_[id].spec.name == name) return id;
  }
  return {};
}

void Rails::spec_changed(RailId id) {
  scheduler_.set_traits(id, rails_[id].spec.traits);
  choose_usable();
}

void Rails::connected(RailId id) {
  rails_[id].health.connected(context_.now);
  rails_[id].worked = true;
  rails_[id].sidelined_at = kNever;
  rails_[id].reproving = false;
  choose_usable();
}

void Rails::failed(RailId id, std::string reason) {
  Rail& rail = rails_[id];
  const std::uint64_t failures = rail.health.failures();
  rail.health.failed(context_.now);
  if (rail.health.failures() > failures || !rail.worked) rail.last_failure = std::move(reason);
  if (rail.health.failures() > failures) {
    failed_.push_back(id);
    const bool stand_in = rail.spec.fallback && std::ranges::any_of(rails_, [&](const Rail& other) {
                            return other.paired_link() && other.worked && other.spec.nic == rail.spec.nic;
                          });
    if (shown(id) && !stand_in && !std::exchange(rail.reported_down, true)) {
      reports_.push_back({context_.now, id, rail.last_failure});
    }
  }
  choose_usable();
}

void Rails::corrupted(RailId id) {
  constexpr int kDistrustPerChunk = 4;
  constexpr int kMostDistrust = 8 * kDistrustPerChunk;
  if ((rails_[id].distrust += kDistrustPerChunk) < kMostDistrust) return;
  rails_[id].distrust = kMostDistrust / 2;
  failed(id, "it keeps changing the bytes that it carries");
}

void Rails::retired(RailId id) {
  rails_[id].health.retired(context_.now);
  choose_usable();
}

void Rails::set_sidelined(RailId id, bool sidelined) {
  rails_[id].sidelined_at = sidelined ? context_.now : kNever;
  choose_usable();
}

void Rails::reprove(RailId id) {
  if (std::exchange(rails_[id].reproving, true)) return;
  if (!rails_[id].dialled) context_.stream.send(wire::Reprove{rails_[id].spec.name});
  choose_usable();
}

void Rails::set_least_round_trip(RailId id, Duration round_trip) {
  rails_[id].least_round_trip = round_trip;
  scheduler_.set_round_trip(id, round_trip);
}

void Rails::measured(RailId id, Duration round_trip) {
  Rail& rail = rails_[id];
  const bool first = rail.round_trip == Duration();
  rail.round_trip = first ? round_trip : (7 * rail.round_trip + round_trip) / 8;
  // Windows follow the least round trip: following the queues that they cause, they would grow without end.
  const Duration least = rail.least_round_trip;
  set_least_round_trip(id, least == Duration() ? round_trip : std::min(round_trip, least * 513 / 512));
}

void Rails::tick() {
  for (Rail& rail : rails_) rail.health.tick(context_.now);
  choose_usable();
  while (!reports_.empty() && context_.now - reports_.front().when >= kReportDelay) {
    context_.io.rail_changed(reports_.front().rail, reports_.front().failure);
    reports_.erase(reports_.begin());
  }
}

void Rails::choose_usable() {
  const auto sound = [](const Rail& rail) {
    const Rail::State state = rail.health.state();
    return rail.spec.carries_data && (state == Rail::State::up || (state == Rail::State::idle && !rail.spec.has_link));
  };
  const bool paired = std::ranges::any_of(rails_, [&](const Rail& rail) {
    const Rail::State state = rail.health.state();
    const bool expected = state == Rail::State::untried && context_.now - rail.added < kPairingGrace;
    return rail.paired_link() && rail.spec.carries_data && (sound(rail) || state == Rail::State::idle || expected);
  });
  const auto eligible = [&](const Rail& rail) { return sound(rail) && !(rail.spec.fallback && paired); };
  const auto preferred = [&](const Rail& rail) { return eligible(rail) && !rail.in_doubt(); };
  const bool any_preferred = std::ranges::any_of(rails_, preferred);
  // Only rails with a link are sure to reach all memory, so other rails are no reason to do without them.
  const bool preferred_link =
      std::ranges::any_of(rails_, [&](const Rail& rail) { return rail.spec.has_link && preferred(rail); });

  for (RailId id = 0; id < rails_.size(); id++) {
    Rail& rail = rails_[id];
    const bool replaceable = rail.spec.has_link ? preferred_link : any_preferred;
    const bool held = rail.spec.carries_data && rail.health.state() == Rail::State::held;
    const bool last_resort = !replaceable && (held || eligible(rail));
    rail.usable = preferred(rail) || last_resort;
    scheduler_.set_usable(id, rail.usable);
    if (rail.health.state() == Rail::State::up && std::exchange(rail.reported_down, false)) {
      reports_.push_back({context_.now, id, std::nullopt});
    }
  }
}

bool Rails::could_reach(const schedule::Path& path) const {
  for (RailId id = 0; id < rails_.size(); id++) {
    const RailSpec& spec = rails_[id].spec;
    if (spec.carries_data && (path.refused >> spec.traits.tier & 1U) == 0 && context_.io.reach(id, path)) return true;
  }
  return false;
}

// Guesses that never worked, and a fallback that was never needed, are not rails to the user.
bool Rails::shown(RailId id) const {
  const Rail& rail = rails_[id];
  if (!rail.spec.carries_data) return false;
  const bool used = scheduler_.meter(id).total_bytes() + rail.bytes_received > 0;
  if (rail.spec.unproved) return rail.worked;
  if (!rail.spec.has_link) return !rail.spec.shortcut || used || !rail.last_failure.empty();
  if (!rail.spec.fallback) return rail.worked || rail.spec.group < 0;
  return used || (rail.worked && std::ranges::none_of(rails_, [](const Rail& other) {
                    return other.paired_link() && (other.worked || other.spec.loopback);
                  }));
}

std::vector<RailStats> Rails::stats() const {
  std::vector<RailStats> all;
  for (RailId id = 0; id < rails_.size(); id++) {
    if (!shown(id)) continue;
    const Rail& rail = rails_[id];
    const schedule::RateMeter& meter = scheduler_.meter(id);
    const bool undialled = rail.health.state() == Rail::State::untried && rail.last_failure.empty();
    all.push_back({.name = rail.spec.nic,
                   .remote = rail.spec.remote,
                   .transport = rail.spec.transport,
                   .state = std::string(state_name(undialled ? Rail::State::idle : rail.health.state())),
                   .bytes_sent = meter.total_bytes(),
                   .bytes_received = rail.bytes_received,
                   .gbytes_per_s = meter.measured() ? meter.bytes_per_s() / 1e9 : 0,
                   .latency_us = to_seconds(rail.round_trip) * 1e6,
                   .retries = scheduler_.retries(id),
                   .bad_chunks = rail.bad_chunks,
                   .failures = rail.health.failures(),
                   .channels = scheduler_.channels_in_use(id),
                   .reason = reason_for(rail, meter.total_bytes() > 0),
                   .wire_bytes_sent = meter.total_bytes() - rail.saved_sending_bytes,
                   .wire_bytes_received = rail.bytes_received - rail.saved_receiving_bytes});
  }
  return all;
}

}  // namespace railyard::engine
