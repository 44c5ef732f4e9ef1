#include "schedule/chunk_size.h"

#include "base/units.h"

namespace railyard::schedule {
namespace {

// Long enough to ride out a late wake-up, and short enough that a small transfer hardly waits behind it.
constexpr double kWindowSeconds = 6e-3;
constexpr double kLeastWindowBytes = 128 * kKiB;
// More than this only pushes the bytes out of the caches, unless the round trip needs it.
constexpr double kWindowChunks = 4;
constexpr double kUsualWindowBytes = 4 * kMiB;
// Only a NIC that moves the bytes by itself is faster than 10 GB/s on one channel. The caches do not matter to it, and
// the usual window would be gone in the time that a worker takes to serve its other channels.
constexpr double kLeastWindowSeconds = 400e-6;
constexpr double kLargestWindowBytes = 32 * kMiB;
// A chunk shorter than this costs more in calls than it gains in balance.
constexpr double kShortestChunkSeconds = 60e-6;
constexpr double kLeastChunkBytes = 32 * kKiB;
// Cutting this much in two, for two channels of a fast rail, gains nothing either.
constexpr double kLeastFastChunkBytes = 128 * kKiB;
constexpr std::uint64_t kChunkAlignment = 4 * kKiB;

}  // namespace

std::uint64_t window_bytes(const ChannelLoad& load) {
  const double on_the_wire = 3 * load.channel_bytes_per_s * to_seconds(load.round_trip);
  double queued = load.channel_bytes_per_s * kWindowSeconds;
  const double most =
      std::max(kWindowChunks * static_cast<double>(load.max_chunk_bytes),
               std::clamp(load.channel_bytes_per_s * kLeastWindowSeconds, kUsualWindowBytes, kLargestWindowBytes));
  if (!load.fixed_window) queued = std::min(queued, most);
  const double earned = kLeastChunkBytes + 2 * load.proven_bytes;
  return static_cast<std::uint64_t>(std::min(std::max(on_the_wire + queued, kLeastWindowBytes), earned));
}

std::uint64_t next_chunk_bytes(const ChannelLoad& load) {
  const auto in_flight = static_cast<double>(load.in_flight_bytes);
  const auto largest = static_cast<double>(load.max_chunk_bytes);
  const double share = static_cast<double>(load.unfinished_bytes) * load.channel_bytes_per_s / load.total_bytes_per_s;
  const double least =
      std::max(load.channel_bytes_per_s * kShortestChunkSeconds,
               std::clamp(load.rail_bytes_per_s * kShortestChunkSeconds, kLeastChunkBytes, kLeastFastChunkBytes));
  const double room = share - in_flight;
  if (room <= 0 || (room < least && !load.may_round_up)) return 0;

  // Short chunks at the start fill the pipeline sooner, and at the end drain it sooner.
  const double wanted =
      std::min({std::max(in_flight, largest / 2), share / 2, room, static_cast<double>(window_bytes(load)) / 3});
  const auto bytes = static_cast<std::uint64_t>(std::max(wanted, least));
  return std::min(bytes / kChunkAlignment * kChunkAlignment, load.max_chunk_bytes);
}

}  // namespace railyard::schedule
