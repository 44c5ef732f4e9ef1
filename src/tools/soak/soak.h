// A long mixed load in both directions, with the engine's contracts checked after every transfer.
#pragma once

#include <cstdint>
#include <string>

#include "tools/bench/client.h"
#include "tools/soak/growth.h"

namespace railyard::bench {

/// What one side did. Each transfer is counted by the side that started it.
struct SoakTally {
  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;      ///< Of those that succeeded.
  std::uint64_t cancelled = 0;  ///< Stopped by a cancel.
  std::uint64_t revoked = 0;    ///< Stopped by the end of their lease.
  std::uint64_t notifications = 0;
  std::uint64_t rail_failures = 0;
  Growth rss_bytes;
  Growth descriptors;
};

struct SoakReport {
  double seconds = 0;
  PeerStats peer;              ///< The client's, at the end.
  bool growth_judged = false;  ///< A short run is still warming up when it ends.
  SoakTally client;
  SoakTally server;
};

/// Runs for Params::seconds, with Params::inflight transfers at a time each way, of up to Params::size_bytes. The seed
/// fixes the transfers, but not their timing. A broken contract is an error.
Result<SoakReport> soak(const Target& target, Params params, std::uint64_t seed, const Observer& observer = {});

/// The server's half.
Status serve_soak(Conversation& conversation, const Message& start);
std::uint64_t soak_footprint_bytes(const Params& params);

}  // namespace railyard::bench
