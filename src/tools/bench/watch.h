// Follows the rails while a run is timed.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "tools/bench/client.h"

namespace railyard::bench {

/// The rails to the link's peer that have gone down or come up. It takes all the engine's events.
std::vector<RailChange> take_rail_changes(const Conversation& conversation, double seconds);
/// "1.50 s: rail eth1 is down: ..."
std::string describe(const RailChange& change);

/// Turns readings of a peer's statistics into each rail's bytes, their series, and the longest pause.
class RailHistory {
 public:
  /// The series thins out to stay within this many points.
  static constexpr std::size_t kMaxPoints = 2000;

  explicit RailHistory(PeerStats start) : start_(std::move(start)) {}

  /// Returns the rails that have come to be held back, which no event reports.
  std::vector<std::string> add(double seconds, const PeerStats& stats);
  /// Sets the path, the rails, the series and the longest pause, as of the last reading.
  void report(Measurement& measurement) const;

 private:
  RailUse& find(const RailStats& rail);
  void add_point();

  PeerStats start_;
  std::string transport_;
  std::string reason_;
  bool encrypted_ = false;
  std::vector<RailUse> rails_;
  std::vector<UnusedNic> unused_nics_;
  std::vector<double> series_seconds_;
  double step_seconds_ = 0.045;
  double now_ = 0;
  double moved_at_ = 0;
  std::uint64_t total_bytes_ = 0;
  double longest_pause_seconds_ = 0;
};

/// Its own thread reads the statistics, from construction until finish().
class Watch {
 public:
  /// `fraction` says how much of the run is over.
  Watch(const Conversation& conversation, Duration interval, const Observer& observer,
        std::function<double()> fraction);
  ~Watch() { stop(); }

  void finish(Measurement& measurement);

 private:
  void stop();
  void sample();
  void changed(RailChange change);

  const Conversation& conversation_;
  const Observer& observer_;
  std::function<double()> fraction_;
  Time start_ = Clock::now();
  RailHistory history_;
  std::vector<RailChange> changes_;
  double reported_at_ = 0;
  std::uint64_t reported_bytes_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace railyard::bench
