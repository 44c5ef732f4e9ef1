// What an engine has done so far. Byte counts are of payload that has landed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace railyard {

/// One local NIC paired with one NIC of a peer.
struct RailStats {
  std::string name;       ///< The local NIC, such as "eth1" or "lo".
  std::string remote;     ///< The peer's NIC or address.
  std::string transport;  ///< "tcp", "verbs", "fabric", "netplugin" or "local".
  /// "up"; "idle" (worked, and is closed for want of traffic); "down" (failed, and is being probed); "held" (answers
  /// again, but has failed too often to be trusted yet).
  std::string state;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  double gbytes_per_s = 0;    ///< The recent sending rate while busy, in 10^9 bytes a second; 0 until bulk has moved.
  double latency_us = 0;      ///< The recent round trip.
  std::uint64_t retries = 0;  ///< Chunks that were sent again after failing here.
  /// Chunks sent here that arrived with a wrong checksum. Host memory that changes in mid-transfer can cause a few.
  std::uint64_t bad_chunks = 0;
  std::uint64_t failures = 0;  ///< Times that it went down.
  std::size_t channels = 0;    ///< Sending channels in use.
  std::string reason = {};     ///< Why it carries nothing, or less than it could. Empty if all is well.
  /// What bytes_sent and bytes_received came to after compression. Headers are not counted.
  std::uint64_t wire_bytes_sent = 0;
  std::uint64_t wire_bytes_received = 0;
};

/// A local NIC that could have been part of a rail to this peer, and is not.
struct UnusedNic {
  std::string name;
  std::string reason;
  bool expected = false;  ///< It is on a subnet of the peer, or Config::rails names it.
};

struct PeerStats {
  std::string name;
  std::string state;      ///< "connecting", "up", "stalled" (silent for less than the peer timeout) or "lost".
  std::string transport;  ///< What carried the latest chunk, or would carry the first.
  std::string reason;     ///< Why that transport, and no faster one.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t transfers_pending = 0;
  std::uint64_t transfers_completed = 0;
  std::uint64_t transfers_failed = 0;
  std::vector<RailStats> rails;
  std::vector<UnusedNic> unused_nics = {};
  std::uint64_t wire_bytes_sent = 0;  ///< The sums over the rails.
  std::uint64_t wire_bytes_received = 0;
  bool encrypted = false;  ///< Whether payloads are, on any rail but those of the local transport.
};

/// How long the transfers of one kind took that succeeded. A transfer over several regions counts once.
struct Durations {
  static constexpr std::size_t kBounds = 23;
  /// From 16 µs to 67 s, doubling.
  static constexpr double bound_seconds(std::size_t bucket) {
    return static_cast<double>(std::uint64_t{16} << bucket) / 1e6;
  }

  /// Each transfer counts in the first bucket whose bound it is under, or else in the last, which has no bound.
  std::array<std::uint64_t, kBounds + 1> buckets{};
  double sum_seconds = 0;
};

struct Stats {
  std::vector<PeerStats> peers;
  std::size_t pinned_bytes = 0;  ///< Staging memory, for all GPUs together.
  std::size_t workers = 0;       ///< Threads that move data.
  std::size_t channels = 0;      ///< Open data channels, both ways.
  // Since the engine started. Unlike `peers`, these include the peers that are gone.
  std::uint64_t peers_lost = 0;  ///< One for each Event::Kind::peer_lost.
  std::uint64_t transfers_completed = 0;
  std::uint64_t transfers_failed = 0;
  Durations writes = {};
  Durations reads = {};
  Durations sends = {};  ///< A send or a receive includes the wait for the other side to post its own.
  Durations receives = {};
};

}  // namespace railyard
