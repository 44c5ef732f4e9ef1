// How much a channel may take now.
#pragma once

#include <cstdint>
#include <limits>

#include "base/clock.h"

namespace railyard::schedule {

/// One channel, and the work that it shares with others.
struct ChannelLoad {
  double channel_bytes_per_s = 0;
  double rail_bytes_per_s = 0;
  double total_bytes_per_s = 0;  ///< Of all the channels that may carry this work.
  std::uint64_t in_flight_bytes = 0;
  std::uint64_t unfinished_bytes = 0;  ///< Queued, and in flight on all of them.
  std::uint64_t max_chunk_bytes = 0;
  Duration round_trip{};
  /// What the channel's part of the rail has delivered. Beside other rails, a new one's window grows with this.
  double proven_bytes = std::numeric_limits<double>::infinity();
  bool fixed_window = false;  ///< The user set the window, and the caller applies it.
  bool may_round_up = false;  ///< The rail is among the fastest, or is due to be measured again.
};

/// The channel's window: a few milliseconds of its own rate, so that a slow rail holds little.
std::uint64_t window_bytes(const ChannelLoad& load);

/// The size of the next chunk, or 0 if it is better left to others. A channel holds no more than its share of the
/// unfinished bytes, so that all finish together.
std::uint64_t next_chunk_bytes(const ChannelLoad& load);

}  // namespace railyard::schedule
