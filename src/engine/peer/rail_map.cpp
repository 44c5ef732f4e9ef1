#include "engine/peer/rail_map.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "net/nics.h"
#include "wire/chunk.h"

namespace railyard::engine {
namespace {

constexpr const char* kArpAdvice =
    "no connection gets through. Several NICs share this subnet, and Linux answers ARP for all of them on one. If the "
    "cable is sound, allow IPv6 link-local addresses on both machines, or set net.ipv4.conf.all.arp_ignore=1 and "
    "net.ipv4.conf.all.rp_filter=2 there";

}  // namespace

void RailMap::fit(RailSpec& spec, const Entry& entry) const {
  const transport::Capabilities& can = entry.rail.capabilities;
  const Settings& settings = core_.settings;
  const std::size_t staged = std::min<std::size_t>(core_.chunk_bytes, peer_chunk_bytes_);
  const std::size_t own = std::min(can.chunk_bytes, settings.chunk_bytes.value_or(can.chunk_bytes));
  // A size within this side's slots may be staged, and must then fit the peer's too.
  const std::size_t chunk_bytes = own == 0                               ? staged
                                  : can.chunk_bytes <= core_.chunk_bytes ? std::min(own, staged)
                                                                         : own;
  spec.name = entry.rail.name;
  spec.transport = core_.transports.all()[entry.tier].name;
  spec.nic = entry.rail.nic;
  spec.remote = entry.rail.remote;
  spec.traits = {.tier = 2 * entry.tier + (can.shortcut ? 0 : 1),
                 .chunk_bytes = chunk_bytes,
                 .chunk_spans = wire::kMaxChunkExtents,
                 .window_chunks = spec.has_link
                                      ? settings.window.value_or(can.window_chunks)
                                      : std::min(settings.window.value_or(limits::kWindow), can.window_chunks),
                 .fixed_window = settings.window.has_value()};
  spec.channels = can.channels;
  spec.fails_unnoticed = can.fails_unnoticed;
  spec.carries_notifications = can.carries_notifications;
  spec.shortcut = can.shortcut;
  spec.costly_channels = can.costly_channels;
  spec.has_queue_pairs = can.has_queue_pairs;
  spec.unproved = can.unproved;
  spec.open_timeout = can.open_timeout;
  spec.stall_timeout = can.stall_timeout;
  if (spec.has_link) spec.carries_data = links_carry_data_ && (spec.nic.empty() || core_.may_carry_data(spec.nic));
}

RailId RailMap::add(Rails& rails, Entry entry, RailSpec spec) {
  if (const auto known = rails.find(entry.rail.name)) return *known;
  fit(spec, entry);
  entries_.push_back(std::move(entry));
  ranks_.clear();
  return rails.add(std::move(spec));
}

RailMap::Entry RailMap::along_link(std::uint64_t name, const std::string& nic, const std::string& remote_nic) const {
  const std::size_t tier = core_.transports.link_tier();
  Entry entry{tier, {name, nic, printable(remote_nic), *transport::kinds()[tier].along_links}};
  // On loopback it is the workers that move the bytes.
  entry.rail.capabilities.buffers_bulk = nic != "lo";
  return entry;
}

RailId RailMap::add_route(Rails& rails, const net::Route& route) {
  if (const auto known = rails.find(route.name); known && rails[*known].spec.has_link) {
    // An address may have changed, or the peer's call may have come before the news of its address.
    std::optional<net::Route>& old = entries_[*known].route;
    const bool small = old && old->small_packets;
    (old = route)->small_packets = small;
    RailSpec& spec = rails[*known].spec;
    spec.can_dial = true;
    spec.fallback = route.fallback;
    spec.group = route.group;
    spec.rank = route.rank;
    return *known;
  }
  Entry entry = along_link(route.name, route.nic, route.remote_nic);
  entry.route = route;
  return add(rails, std::move(entry),
             {.fallback = route.fallback,
              .loopback = route.target.loopback() && !route.fallback,
              .group = route.group,
              .rank = route.rank});
}

RailId RailMap::add_incoming(Rails& rails, std::uint64_t name, const std::string& nic, const std::string& remote_nic) {
  return add(rails, along_link(name, nic, remote_nic), {.can_dial = false, .fallback = true});
}

void RailMap::set_nic(Rails& rails, RailId id, const std::string& nic) {
  if (std::exchange(entries_[id].rail.nic, nic) == nic) return;
  ranks_.clear();
  rails[id].spec.nic = nic;
  rails[id].spec.carries_data = links_carry_data_ && core_.may_carry_data(nic);
}

void RailMap::meet(Rails& rails, const wire::Profile& profile) {
  peer_chunk_bytes_ = std::clamp<std::size_t>(profile.chunk_bytes, limits::kMinChunkBytes, limits::kMaxChunkBytes);
  remote_ = profile.endpoints.network != core_.addresses->endpoints().network;
  peer_ = profile.endpoints;
  for (std::size_t tier = 0; tier < why_not_.size(); tier++) pair(rails, tier, profile);
  links_carry_data_ = why_not_[core_.transports.link_tier()].empty();
  pair_again(rails);
}

void RailMap::pair_again(Rails& rails, std::optional<wire::Endpoints> peer) {
  if (peer) peer_ = *std::move(peer);
  // What has never worked is dialled no more, unless it is paired again.
  for (RailId id = 0; id < entries_.size(); id++) {
    if (remote_ && rails[id].paired_link() && !rails[id].worked) rails[id].spec.can_dial = false;
  }
  for (const net::Route& route : net::pair_nics(core_.addresses->endpoints(), peer_)) {
    if (entries_.size() < 2 * limits::kRails) add_route(rails, route);
  }
  fit_all(rails);
}

void RailMap::fit_all(Rails& rails) {
  for (RailId id = 0; id < entries_.size(); id++) {
    RailSpec& spec = rails[id].spec;
    fit(spec, entries_[id]);
    if (const auto in_all = core_.settings.channels_in_all) {
      std::size_t siblings = 0;
      for (RailId other = 0; other < entries_.size(); other++) {
        const RailSpec& sibling = rails[other].spec;
        siblings += sibling.traits.tier == spec.traits.tier && !sibling.fallback && sibling.rank == 0 &&
                            !entries_[other].rail.capabilities.secondary
                        ? 1
                        : 0;
      }
      spec.channels = std::clamp<std::size_t>(*in_all / std::max<std::size_t>(siblings, 1), 1, limits::kChannels);
    }
    rails.spec_changed(id);
  }
}

void RailMap::pair(Rails& rails, std::size_t tier, const wire::Profile& profile) {
  const Transports::Entry& own = core_.transports.all()[tier];
  const auto offer = std::ranges::find(profile.offers, own.name, &wire::Offer::transport);
  why_not_[tier] = !own.why_not.empty()            ? own.why_not
                   : offer == profile.offers.end() ? "the peer does not offer it"
                                                   : "";
  const bool encrypted = core_.settings.encrypt || (profile.features & wire::kEncryptsPayloads) != 0;
  if (encrypted && own.transport && !transport::kinds()[tier].keeps_payloads_private) {
    why_not_[tier] =
        fmt::format("it cannot encrypt, which {} asks for", core_.settings.encrypt ? "this side" : "the peer");
  }
  if (why_not_[tier].empty()) {
    peer_offers_[tier] = offer->details;
    const Status paired = pair_offered(rails, tier);
    if (paired) return;
    peer_offers_.erase(tier);
    why_not_[tier] = paired.error().message;
  }
  if (remote_ && own.transport && !own.transport->ports().empty() && core_.first_mention("no RDMA " + why_not_[tier])) {
    log(LogLevel::warning,
        "the RDMA ports of this machine carry nothing to {}, since the {} transport cannot be used: {}",
        printable(profile.name.substr(0, limits::kNameBytes)), own.name, why_not_[tier]);
  }
}

Status RailMap::pair_offered(Rails& rails, std::size_t tier) {
  RY_ASSIGN(auto paired,
            core_.transports.all()[tier].transport->pair(
                {.incarnation = peer_.incarnation, .same_network = !remote_, .offer = peer_offers_.at(tier)}));
  for (transport::Rail& rail : paired) {
    const auto known = rails.find(rail.name);
    if (known && entries_[*known].tier == tier) entries_[*known].rail.state = std::move(rail.state);
    if (!known && entries_.size() < limits::kRails) add(rails, {tier, std::move(rail)}, {.has_link = false});
  }
  return {};
}

void RailMap::pair_again(Rails& rails, std::string_view transport, std::optional<std::string> details) {
  const auto& all = core_.transports.all();
  const auto paired = peer_offers_.find(std::ranges::find(all, transport, &Transports::Entry::name) - all.begin());
  if (released_ || paired == peer_offers_.end()) return;
  if (details) paired->second = *std::move(details);
  // An offer that has become malformed leaves the rails as they were.
  if (!pair_offered(rails, paired->first)) return;
  fit_all(rails);
  rails.reach_changed();
}

const std::vector<int>& RailMap::ranks(const schedule::Path& path) const {
  const auto [entry, added] = ranks_.try_emplace({path.local_device, path.local_numa});
  if (!added) return entry->second;
  std::vector<std::string> nics;
  for (const Entry& one : entries_) nics.push_back(one.rail.nic);
  if (path.local_device == kHost) return entry->second = core_.placement.ranks_for_node(path.local_numa, nics);
  const auto gpu = core_.staging.prepare(path.local_device);
  return entry->second = core_.placement.ranks_for_gpu(gpu ? (*gpu)->pci_address() : "", nics);
}

std::optional<schedule::Reach> RailMap::reach(RailId id, const schedule::Path& path) const {
  if (released_ || !transport(id).reaches(entries_[id].rail, path)) return {};
  const transport::Rail& rail = entries_[id].rail;
  if (core_.settings.affinity == Affinity::near) return transport(id).weigh(rail, path, ranks(path)[id]);
  if (rail.capabilities.secondary) return schedule::Reach{1, schedule::Spill::never};
  return schedule::Reach{core_.settings.affinity == Affinity::off ? 0 : -ranks(path)[id]};
}

bool RailMap::note_fallback(RailId id, const std::string& reason) {
  return std::exchange(why_not_[entries_[id].tier], reason).empty();
}

std::string RailMap::reason(std::size_t tier) const {
  if (core_.settings.transport != "auto" && tier < why_not_.size()) return "it was asked for";
  std::vector<std::string> reasons;
  for (std::size_t faster = 0; faster < tier; faster++) {
    const std::string& why = why_not_[faster];
    reasons.push_back(fmt::format("not {}: {}", core_.transports.all()[faster].name,
                                  why.empty() ? "none of its rails is up that reaches this memory" : why));
  }
  return reasons.empty() ? "it is the fastest transport" : join(reasons, "; ");
}

std::string RailMap::reason_for(RailId id) const {
  const Entry& entry = entries_[id];
  std::string text = reason(entry.tier);
  const std::string method = released_ ? "" : transport(id).method(entry.rail);
  if (method.empty()) return text;
  text += "; by " + method;
  if (!entry.rail.capabilities.shortcut && !why_not_[entry.tier].empty()) {
    text += "; some memory cannot take its fastest path: " + why_not_[entry.tier];
  }
  return text;
}

std::vector<UnusedNic> RailMap::unused_nics(const Rails& rails) const {
  const auto faster = [&](const Entry& entry) {
    return entry.tier < core_.transports.link_tier() && !entry.rail.capabilities.shortcut;
  };
  if (!remote_ || !links_carry_data_ || std::ranges::any_of(entries_, faster)) return {};
  std::map<std::string, bool> has_address;
  const topology::NameFilter& named = core_.settings.rails;
  for (const std::string& nic : named.excludes() ? std::vector<std::string>() : net::interface_names()) {
    if (named.matches(nic) && nic != "lo" && core_.settings.listen.host.empty()) has_address[nic] = false;
  }
  for (const wire::NicAddress& entry : core_.addresses->endpoints().addresses) has_address[entry.nic] = true;

  std::vector<UnusedNic> unused;
  for (const auto& [nic, addressed] : has_address) {
    if (auto found = why_unused(rails, nic, addressed)) unused.push_back(*std::move(found));
  }
  return unused;
}

std::optional<UnusedNic> RailMap::why_unused(const Rails& rails, const std::string& nic, bool has_address) const {
  const topology::NameFilter& named = core_.settings.rails;
  UnusedNic unused{nic,
                   has_address ? "none of the peer's NICs is on its subnet, or left to be tried" : "it has no address",
                   !named.excludes() && named.matches(nic)};
  bool explained = false;
  bool pending = false;
  for (RailId id = 0; id < entries_.size(); id++) {
    const Rail& rail = rails[id];
    const auto& route = entries_[id].route;
    if (rail.spec.nic != nic) continue;
    if (rail.worked && (rail.paired_link() || rail.usable)) return {};
    if (!rail.paired_link() || !rail.spec.can_dial || !route) continue;
    unused.expected |= route->on_subnet;
    pending |= rail.last_failure.empty();
    if (rail.last_failure.empty() || std::exchange(explained, true)) continue;
    unused.reason = route->crowded_subnet ? kArpAdvice : rail.last_failure;
  }
  return explained || !pending ? std::optional(unused) : std::nullopt;
}

void RailMap::release() {
  released_ = true;
  for (Entry& entry : entries_) entry.rail.state.reset();
}

}  // namespace railyard::engine
