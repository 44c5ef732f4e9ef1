#include "session/compression.h"

#include <algorithm>
#include <utility>

namespace railyard::engine {
namespace {

constexpr std::chrono::milliseconds kShortestEpoch(20);
constexpr int kRoundTripsInEpoch = 8;
constexpr std::size_t kChunksInEpoch = 32;
// Data that has stopped shrinking is only probed.
constexpr std::size_t kMissesBeforeProbing = 8;
constexpr std::size_t kChunksPerProbe = 16;
// Compression takes cores or SMs from the program, so it must win by this much. Probing takes next to nothing.
constexpr double kGainWorthCompressing = 1.04;
constexpr double kLossWorthProbing = 0.98;
// With traffic both ways, rates vary by more than compression gains. So a smaller loss than this must be seen twice.
constexpr double kClearLoss = 0.6;
// Trials may cost this share of the rate. Until a result has been confirmed a few times, they are more frequent.
constexpr double kTrialBudget = 0.0025;
constexpr double kRestGrowth = 4;
constexpr std::chrono::seconds kLongestPause(10);

}  // namespace

bool CompressionSwitch::wants() {
  return compressing_ && (misses_ < kMissesBeforeProbing || ++skipped_ % kChunksPerProbe == 0);
}

void CompressionSwitch::delivered(Outcome outcome, const schedule::RateMeter& meter, Duration round_trip,
                                  bool other_trial) {
  if (outcome != Outcome::not_tried) misses_ = outcome == Outcome::shrank ? 0 : misses_ + 1;
  const bool settled_in = meter.total_bytes() > counts_from_bytes_;
  disturbed_ |= on_trial_ || !settled_in;
  if (settled_in && (on_trial_ || !other_trial)) {
    epoch_.chunks++;
    epoch_.shrunk += outcome == Outcome::shrank ? 1 : 0;
    const Duration busy = meter.total_busy() - epoch_.start_busy;
    if (epoch_.chunks < kChunksInEpoch || busy < kShortestEpoch || busy < kRoundTripsInEpoch * round_trip) return;
    if (compressing_) shrinks_ = epoch_.shrunk > epoch_.chunks / 8;
    measured(static_cast<double>(meter.total_bytes() - epoch_.start_bytes) / to_seconds(busy), meter);
  }
  epoch_ = {meter.total_bytes(), meter.total_busy()};
}

void CompressionSwitch::measured(double bytes_per_s, const schedule::RateMeter& meter) {
  if (on_trial_) return judge_trial(bytes_per_s, meter);
  earlier_rate_ = std::exchange(latest_rate_, bytes_per_s);
  const bool overtaken = std::max(earlier_rate_, latest_rate_) < other_rate_;
  if (meter.total_busy() < (overtaken ? earliest_trial_ : next_trial_)) return;
  on_trial_ = true;
  flip(meter);
}

void CompressionSwitch::judge_trial(double bytes_per_s, const schedule::RateMeter& meter) {
  on_trial_ = false;
  const Duration length = meter.total_busy() - flipped_at_;
  // A late thread can only lower a rate, so the better of two epochs is the truer.
  const double settled = std::max(earlier_rate_, latest_rate_);
  const double gain = compressing_ ? bytes_per_s / settled : settled / bytes_per_s;
  const bool ahead = compressing_ == (gain >= (shrinks_ ? kGainWorthCompressing : kLossWorthProbing));
  doubted_ = ahead && !compressing_ && gain > kClearLoss && !doubted_;
  if (ahead && !doubted_) {
    other_rate_ = settled;
    earlier_rate_ = latest_rate_ = bytes_per_s;
    rest_ = kRestGrowth;
  } else {
    other_rate_ = bytes_per_s;
    rest_ = std::clamp((1 - bytes_per_s / settled) / kTrialBudget, kRestGrowth, kRestGrowth * rest_);
    flip(meter);
  }
  const auto after = [&](double lengths) {
    return meter.total_busy() + std::min<Duration>(to_duration(length * lengths), kLongestPause);
  };
  earliest_trial_ = after(std::max(kRestGrowth, rest_ / 8));
  next_trial_ = after(rest_);
}

void CompressionSwitch::flip(const schedule::RateMeter& meter) {
  compressing_ = !compressing_;
  flipped_at_ = meter.total_busy();
  counts_from_bytes_ = meter.total_bytes() + meter.in_flight_bytes();
}

}  // namespace railyard::engine
