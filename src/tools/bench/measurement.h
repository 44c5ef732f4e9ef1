// The outcome of one run. Counts and times cover the timed part only, unless they say otherwise.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "railyard/stats.h"
#include "tools/bench/params.h"

namespace railyard::bench {

/// The most iterations listed, and the most samples behind a percentile.
inline constexpr std::size_t kMaxListed = 100'000;

struct Percentiles {
  double p50 = 0;
  double p99 = 0;
  double max = 0;
};

struct RailUse {
  std::string name;
  std::string remote;
  std::string transport;
  std::string state;        ///< At the end; or "absent", for a NIC that should be a rail and is none.
  std::uint64_t bytes = 0;  ///< Payload, both directions together.
  std::uint64_t retries = 0;
  std::uint64_t failures = 0;
  std::size_t channels = 0;
  std::vector<std::uint64_t> series;  ///< `bytes` so far at each of Measurement::series_seconds.
  std::uint64_t bad_chunks = 0;       ///< That arrived with a wrong checksum, the warm-up's included.
  /// Of a rail that carried nothing: whether it did in a second run, which gave every rail a turn.
  std::optional<bool> alive = {};
  std::string reason = {};        ///< The engine's words for why it carries nothing, or less than it could.
  std::uint64_t saved_bytes = 0;  ///< Of `bytes`, by compression.

  bool is_dead() const { return alive == false; }
  /// Whether it works only because the engine has fallen back to packets smaller than its MTU.
  bool sends_small_packets() const { return reason.find("packets of its MTU") != std::string::npos; }
};

struct RailChange {
  double seconds = 0;
  std::string rail;
  std::string state;
  std::string reason;
};

/// What one process spent.
struct Usage {
  double cpu_seconds = 0;
  std::uint64_t peak_rss_bytes = 0;  ///< Over the life of the process.
  std::uint64_t pinned_bytes = 0;
  double idle_cpu_seconds = 0;  ///< During Params::idle_seconds.
};

/// One of the client's NICs, by its own counters.
struct NicUse {
  std::string name;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  std::optional<double> line_gbytes_per_s;
};

/// A plain statement of how the result stands against the hardware's counters and limits.
struct Finding {
  /// "no_nic", "counted", "uncounted", "few_nics", "line_rate", "above_line_rate", "pcie", "above_pcie",
  /// "dead_rail", "small_mtu" or "bad_chunks".
  std::string id;
  bool warning = false;
  std::string message;
};

struct Measurement {
  Params params;       ///< With the GPUs that were used.
  std::string server;  ///< Its engine's name.
  std::string transport;
  std::string reason;  ///< Why that transport.

  bool verified = false;
  std::string mismatch;  ///< The first wrong byte, if not verified.

  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
  double seconds = 0;
  double gbytes_per_s = 0;
  /// The seconds from each completion at the client to the next, for the first kMaxListed.
  std::vector<double> iterations;
  Percentiles latency_us;  ///< From posting to completion; half the round trip with Params::latency.
  Percentiles post_us;     ///< How long the call that starts a transfer took.
  std::optional<Percentiles> probe_us;
  double connect_seconds = 0;  ///< From dialling until the first message has arrived.

  Usage client;
  Usage server_usage;

  std::vector<RailUse> rails;
  std::vector<UnusedNic> unused_nics;
  std::vector<double> series_seconds;
  std::vector<RailChange> changes;
  double longest_pause_seconds = 0;  ///< The longest time in which no byte landed, to about 10 ms.

  std::vector<NicUse> nics;
  std::vector<Finding> findings;
  bool encrypted = false;

  /// What `bytes` came to after compression.
  std::uint64_t wire_bytes() const {
    std::uint64_t left = bytes;
    for (const RailUse& rail : rails) left -= std::min(left, rail.saved_bytes);
    return left;
  }
};

}  // namespace railyard::bench
