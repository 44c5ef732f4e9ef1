// Whether the chunks to one peer are compressed.
//
// Compression pays when the data shrinks and the wire is the limit. It costs when a CPU or a GPU on either side is the
// limit, and no local measure tells all those cases apart. So the rate itself decides: now and then the other choice is
// tried for a short epoch, and the faster of the two stays. The more a trial has lost, the rarer the trials become.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "schedule/rate.h"

namespace railyard::engine {

enum class Compress : std::uint8_t { automatic, on, off };

class CompressionSwitch {
 public:
  /// A smaller chunk saves less time on the wire than it takes to encode.
  static constexpr std::uint64_t kLeastChunkBytes = 16384;

  /// What became of a chunk that was offered to wants().
  enum class Outcome : std::uint8_t { not_tried, did_not_shrink, shrank };

  /// Whether to try to compress the next chunk.
  bool wants();
  /// That chunk has landed, and `meter`, which covers all rails to the peer, has counted it. While there is an
  /// `other_trial`, of something else, the rate says nothing.
  void delivered(Outcome outcome, const schedule::RateMeter& meter, Duration round_trip, bool other_trial = false);
  /// Whether chunks have landed under a trial since the last call.
  bool take_disturbed() { return std::exchange(disturbed_, false); }

 private:
  struct Epoch {
    std::uint64_t start_bytes = 0;
    Duration start_busy{};
    std::size_t chunks = 0;
    std::size_t shrunk = 0;
  };

  void measured(double bytes_per_s, const schedule::RateMeter& meter);
  void judge_trial(double bytes_per_s, const schedule::RateMeter& meter);
  void flip(const schedule::RateMeter& meter);

  bool compressing_ = true;
  bool on_trial_ = false;
  bool disturbed_ = false;
  bool doubted_ = false;     // compression has narrowly lost the latest trial, and is still on
  bool shrinks_ = false;     // in the latest epoch of compressing
  std::size_t misses_ = 0;   // chunks in a row that did not shrink
  std::size_t skipped_ = 0;  // since the latest probe of such data
  Epoch epoch_;
  std::uint64_t counts_from_bytes_ = 0;  // what was in flight at the latest flip belongs to no epoch

  // Rates in bytes a second: of the latest two epochs of the settled choice, and of the other at the latest trial.
  double latest_rate_ = 0;
  double earlier_rate_ = 0;
  double other_rate_ = 0;
  // These count only time with chunks in flight.
  Duration flipped_at_{};
  Duration earliest_trial_ = std::chrono::milliseconds(50);
  Duration next_trial_ = earliest_trial_;
  double rest_ = 1;  // before that trial, in multiples of the length of the one before
};

}  // namespace railyard::engine
