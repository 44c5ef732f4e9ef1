#include "session/tuning.h"

#include <algorithm>

#include "base/units.h"

namespace railyard::engine {
namespace {

constexpr std::uint64_t kBulkBytes = 4 * kMiB;
constexpr std::chrono::milliseconds kLeastEpoch(50);
constexpr int kEpochRoundTrips = 8;
// On such a path one connection is held back by its buffers or by loss, and each trial takes many round trips.
constexpr std::chrono::milliseconds kLongRoundTrip(4);
constexpr std::size_t kChannelsOnLongPaths = 8;

}  // namespace

// Of the quickest rail in use.
Duration Tuning::round_trip() const {
  std::optional<Duration> least;
  for (RailId id = 0; id < rails_.size(); id++) {
    if (rails_[id].usable) least = std::min(least.value_or(Duration::max()), rails_[id].least_round_trip);
  }
  return least.value_or(Duration());
}

schedule::Tuner& Tuning::channels() {
  if (!channels_) {
    std::size_t rails = 0;
    for (RailId id = 0; id < rails_.size(); id++) {
      rails += rails_[id].paired_link() && rails_[id].spec.carries_data && rails_[id].spec.rank == 0 ? 1 : 0;
    }
    rails = std::max<std::size_t>(rails, 1);
    const std::size_t start = (context_.options.workers + rails - 1) / rails;
    channels_.emplace(round_trip() >= kLongRoundTrip ? std::max(start, kChannelsOnLongPaths) : start, 1,
                      limits::kChannels);
  }
  return *channels_;
}

std::size_t Tuning::of(RailId id) {
  const std::size_t fixed = context_.options.channels.value_or(rails_[id].spec.channels);
  return fixed > 0 ? fixed : channels().level();
}

void Tuning::saw_demand(std::uint64_t bytes) {
  if (bulk_ || bytes < kBulkBytes) return;
  bulk_ = true;
  could_spill_ = scheduler_.could_spill(schedule::Spill::by_default);
  could_try_spill_ = scheduler_.could_spill(schedule::Spill::by_trial);
}

bool Tuning::stages_host_memory() {
  // A short burst has too few chunks for the copy into a slot to overlap the receiver's.
  if (!bulk_ && !was_bulk_) return false;
  could_stage_ = true;
  return staging_.level() == 1;
}

bool Tuning::trying() const {
  const bool any = (channels_ && channels_->trying()) || spill_.trying() || tried_spill_.trying() || staging_.trying();
  return any && was_bulk_;
}

void Tuning::tick(bool disturbed) {
  const schedule::RateMeter& meter = scheduler_.meter();
  if (disturbed) {
    epoch_start_bytes_ = meter.total_bytes();
    epoch_start_busy_ = meter.total_busy();
  }
  const Duration busy = meter.total_busy() - epoch_start_busy_;
  if (busy < kLeastEpoch || busy < kEpochRoundTrips * round_trip()) return;
  const double bytes_per_s = static_cast<double>(meter.total_bytes() - epoch_start_bytes_) / to_seconds(busy);
  epoch_start_bytes_ = meter.total_bytes();
  epoch_start_busy_ = meter.total_busy();
  was_bulk_ = std::exchange(bulk_, false);
  if (!was_bulk_ || std::exchange(warming_up_, false)) return;
  const std::size_t width = channels().level();

  const std::pair<schedule::Tuner*, bool> tuners[] = {{&channels(), true},
                                                      {&spill_, could_spill_},
                                                      {&tried_spill_, could_try_spill_},
                                                      {&staging_, std::exchange(could_stage_, false)}};
  const auto* on_trial = std::ranges::find_if(tuners, [](const auto& entry) { return entry.first->trying(); });
  for (const auto& [tuner, matters] : tuners) {
    if (on_trial != std::end(tuners) ? tuner == on_trial->first : matters) tuner->measured(bytes_per_s);
    if (tuner->trying()) break;
  }
  warming_up_ = channels().level() > width && round_trip() >= kLongRoundTrip;
  scheduler_.set_spill(schedule::Spill::by_default, spill_.level() == 1);
  scheduler_.set_spill(schedule::Spill::by_trial, tried_spill_.level() == 1);
  for (RailId id = 0; id < rails_.size(); id++) scheduler_.set_width(id, of(id));
}

}  // namespace railyard::engine
