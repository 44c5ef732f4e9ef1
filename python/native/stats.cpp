#include "stats.h"

namespace railyard::python {
namespace {

nb::dict to_dict(const RailStats& rail) {
  nb::dict dict;
  dict["name"] = to_str(rail.name);
  dict["remote"] = to_str(rail.remote);
  dict["transport"] = to_str(rail.transport);
  dict["state"] = to_str(rail.state);
  dict["bytes_sent"] = rail.bytes_sent;
  dict["bytes_received"] = rail.bytes_received;
  dict["wire_bytes_sent"] = rail.wire_bytes_sent;
  dict["wire_bytes_received"] = rail.wire_bytes_received;
  dict["gbytes_per_s"] = rail.gbytes_per_s;
  dict["latency_us"] = rail.latency_us;
  dict["retries"] = rail.retries;
  dict["bad_chunks"] = rail.bad_chunks;
  dict["failures"] = rail.failures;
  dict["channels"] = rail.channels;
  dict["reason"] = to_str(rail.reason);
  return dict;
}

nb::dict to_dict(const Durations& durations) {
  nb::list buckets;
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < Durations::kBounds; i++)
    buckets.append(nb::make_tuple(Durations::bound_seconds(i), count += durations.buckets[i]));
  nb::dict dict;
  dict["count"] = count + durations.buckets.back();
  dict["sum"] = durations.sum_seconds;
  dict["buckets"] = buckets;
  return dict;
}

}  // namespace

nb::dict to_dict(const PeerStats& peer) {
  nb::dict dict;
  dict["name"] = to_str(peer.name);
  dict["state"] = to_str(peer.state);
  dict["transport"] = to_str(peer.transport);
  dict["reason"] = to_str(peer.reason);
  dict["bytes_sent"] = peer.bytes_sent;
  dict["bytes_received"] = peer.bytes_received;
  dict["wire_bytes_sent"] = peer.wire_bytes_sent;
  dict["wire_bytes_received"] = peer.wire_bytes_received;
  dict["encrypted"] = peer.encrypted;
  dict["transfers_pending"] = peer.transfers_pending;
  dict["transfers_completed"] = peer.transfers_completed;
  dict["transfers_failed"] = peer.transfers_failed;
  nb::list rails;
  double gbytes_per_s = 0;
  double latency_us = 0;
  std::uint64_t retries = 0;
  for (const RailStats& rail : peer.rails) {
    rails.append(to_dict(rail));
    retries += rail.retries;
    if (rail.state != "up") continue;
    if (rail.transport == peer.transport) gbytes_per_s += rail.gbytes_per_s;
    if (rail.latency_us > 0 && (latency_us == 0 || rail.latency_us < latency_us)) latency_us = rail.latency_us;
  }
  dict["gbytes_per_s"] = gbytes_per_s;
  dict["latency_us"] = latency_us;
  dict["retries"] = retries;
  dict["rails"] = rails;
  nb::dict unused;
  for (const UnusedNic& nic : peer.unused_nics) unused[to_str(nic.name)] = to_str(nic.reason);
  dict["unused_nics"] = unused;
  return dict;
}

nb::dict to_dict(const Stats& stats) {
  nb::dict dict;
  dict["pinned_bytes"] = stats.pinned_bytes;
  dict["workers"] = stats.workers;
  dict["channels"] = stats.channels;
  dict["peers_lost"] = stats.peers_lost;
  dict["transfers_completed"] = stats.transfers_completed;
  dict["transfers_failed"] = stats.transfers_failed;
  nb::dict seconds;
  seconds["write"] = to_dict(stats.writes);
  seconds["read"] = to_dict(stats.reads);
  seconds["send"] = to_dict(stats.sends);
  seconds["recv"] = to_dict(stats.receives);
  dict["transfer_seconds"] = seconds;
  nb::list peers;
  for (const PeerStats& peer : stats.peers) peers.append(to_dict(peer));
  dict["peers"] = peers;
  return dict;
}

}  // namespace railyard::python
