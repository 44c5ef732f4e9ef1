#include "transport/rdma/pairing.h"

#include <algorithm>

#include "net/nic_matcher.h"
#include "topology/devices.h"
#include "topology/subnet.h"

namespace railyard::transport::rdma {
namespace {

// The rest of a peer's rails are left to TCP.
constexpr std::size_t kMostPairs = 96;

// What a pair's ends add to its distance. Each outweighs all that come before it, so a near source with a staged
// destination is preferred to the reverse: the sender's NIC then serves no other GPU's process.
constexpr int kMostRank = 7;
constexpr int kOtherPortAtThePeer = 8;
constexpr int kOtherPortHere = 16;
constexpr int kStagedAtThePeer = 32;
constexpr int kStagedHere = 64;
constexpr int kMadeForOtherGpus = 128;
constexpr int kSecondGuess = 256;

using Indices = std::vector<std::size_t>;

bool on_one_subnet(const OfferedPort& first, const OfferedPort& second) {
  const auto a = topology::Subnet::parse(first.subnet);
  const auto b = topology::Subnet::parse(second.subnet);
  return a && b && a->contains(*b) && b->contains(*a);
}

template <class Wanted>
Indices indices_of(const Offer& offer, Wanted wanted) {
  Indices found;
  for (std::size_t i = 0; i < offer.ports.size(); i++) {
    if (wanted(i)) found.push_back(i);
  }
  return found;
}

class Pairer {
 public:
  Pairer(const Offer& first, const Offer& second) : first_(first), second_(second) {}

  // A port that is down has no subnet, and keeps its place so that the others keep theirs.
  void add_straight(const Indices& a, const Indices& b) {
    net::NicMatcher matcher(a.size(), b.size());
    const auto together = [&](std::size_t i, std::size_t j) { return on_one_subnet(here(a[i]), there(b[j])); };
    const auto connectable = [&](std::size_t i, std::size_t j) {
      return here(a[i]).link_layer == there(b[j]).link_layer;
    };
    matcher.pair_one_to_one([&](std::size_t i, std::size_t j) {
      return i == j && connectable(i, j) && (together(i, j) || !here(a[i]).active || !there(b[j]).active);
    });
    matcher.pair_evenly(together);
    matcher.guess(connectable, 2);
    for (const net::NicPair& pair : matcher.pairs()) {
      if (pair.rank == 0) add(a[pair.first], b[pair.second], PortPair::Kind::straight);
      if (pair.rank > 0) spares_.emplace_back(a[pair.first], b[pair.second]);
    }
  }

  void add_crossing(const OfferedGpu& from, const OfferedGpu& to) {
    const Indices a = indices_of(first_, [&](std::size_t i) { return has_port(from.near, i); });
    const Indices b = indices_of(second_, [&](std::size_t j) { return has_port(to.near, j); });
    net::NicMatcher matcher(a.size(), b.size());
    matcher.pair_evenly([&](std::size_t i, std::size_t j) {
      const PortPair* const known = find(a[i], b[j]);
      return known != nullptr && known->kind == PortPair::Kind::straight;
    });
    matcher.pair_evenly([&](std::size_t i, std::size_t j) { return on_one_subnet(here(a[i]), there(b[j])); });
    matcher.pair_evenly([&](std::size_t i, std::size_t j) { return here(a[i]).link_layer == there(b[j]).link_layer; });
    for (const net::NicPair& pair : matcher.pairs()) add(a[pair.first], b[pair.second], PortPair::Kind::crossing);
  }

  // Any EFA device reaches any other, so there the first guess is right.
  std::vector<PortPair> finish() && {
    for (const auto& [i, j] : spares_) {
      if (has_separate_planes(i)) add(i, j, PortPair::Kind::spare);
    }
    return std::move(pairs_);
  }

 private:
  const OfferedPort& here(std::size_t i) const { return first_.ports[i]; }
  const OfferedPort& there(std::size_t j) const { return second_.ports[j]; }
  bool has_separate_planes(std::size_t i) const {
    return here(i).link_layer == topology::kInfiniBand || here(i).link_layer == topology::kEthernet;
  }

  const PortPair* find(std::size_t i, std::size_t j) const {
    const auto found =
        std::ranges::find_if(pairs_, [&](const PortPair& pair) { return pair.first == i && pair.second == j; });
    return found != pairs_.end() ? &*found : nullptr;
  }

  void add(std::size_t i, std::size_t j, PortPair::Kind kind) {
    if (pairs_.size() == kMostPairs || find(i, j) != nullptr) return;
    const bool doubtful =
        kind != PortPair::Kind::straight && has_separate_planes(i) && !on_one_subnet(here(i), there(j));
    pairs_.push_back({i, j, kind, doubtful || !here(i).active || !there(j).active});
  }

  const Offer& first_;
  const Offer& second_;
  std::vector<PortPair> pairs_;
  std::vector<std::pair<std::size_t, std::size_t>> spares_;
};

int end_cost(const OfferedGpu* gpu, std::size_t port, int other_port, int staged) {
  if (gpu == nullptr || has_port(gpu->near, port)) return 0;
  return has_port(gpu->direct, port) ? other_port : staged;
}

}  // namespace

const OfferedGpu* Offer::find_gpu(int ordinal) const {
  const auto found = std::ranges::find(gpus, ordinal, &OfferedGpu::ordinal);
  return found != gpus.end() ? &*found : nullptr;
}

std::vector<PortPair> pair_offers(const Offer& first, const Offer& second, bool same_network) {
  const auto named_lo = [](const Offer& offer, bool wanted) {
    return indices_of(offer, [&](std::size_t i) { return (offer.ports[i].name == "lo") == wanted; });
  };
  if (same_network && !named_lo(first, true).empty() && !named_lo(second, true).empty()) {
    return {{named_lo(first, true).back(), named_lo(second, true).back()}};
  }
  Pairer pairer(first, second);
  pairer.add_straight(named_lo(first, false), named_lo(second, false));
  // An interface of libfabric's tcp provider has no link layer, and no GPU reaches it.
  if (!first.ports.empty() && !first.ports.front().link_layer.empty()) {
    for (const OfferedGpu& from : first.gpus) {
      for (const OfferedGpu& to : second.gpus) pairer.add_crossing(from, to);
    }
  }
  return std::move(pairer).finish();
}

schedule::Reach weigh_pair(const Offer& own, const Offer& peer, const PortPair& pair, const schedule::Path& path,
                           int local_rank) {
  const OfferedGpu* const here = own.find_gpu(path.local_device);
  const OfferedGpu* const there = peer.find_gpu(path.remote_device);
  const int rank = std::min(local_rank, kMostRank);
  int distance = (here == nullptr ? rank : end_cost(here, pair.first, kOtherPortHere, kStagedHere + rank)) +
                 end_cost(there, pair.second, kOtherPortAtThePeer, kStagedAtThePeer);
  if (pair.kind == PortPair::Kind::straight) {
    if (path.local_device == kHost && path.remote_device == kHost) return {distance};
    const bool could_gain = (here == nullptr || here->has_headroom) && (there == nullptr || there->has_headroom);
    return {distance, could_gain ? schedule::Spill::by_trial : schedule::Spill::never};
  }
  if (distance > 0 || here == nullptr || there == nullptr || pair.kind == PortPair::Kind::spare) {
    distance += pair.kind == PortPair::Kind::spare ? kSecondGuess : kMadeForOtherGpus;
  }
  return {distance, schedule::Spill::never};
}

}  // namespace railyard::transport::rdma
