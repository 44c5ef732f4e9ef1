// Pairing ports, on made-up offers and on real machines.
#include "transport/rdma/pairing.h"

#include <gmock/gmock.h>

#include <bit>
#include <filesystem>

#include "base/text.h"
#include "support/results.h"
#include "topology/devices.h"

namespace railyard::transport::rdma {
namespace {

using Pairs = std::vector<std::pair<std::size_t, std::size_t>>;

Pairs straight_pairs(const Offer& a, const Offer& b, bool same_network = false) {
  Pairs pairs;
  for (const PortPair& pair : pair_offers(a, b, same_network)) {
    if (pair.kind == PortPair::Kind::straight) pairs.emplace_back(pair.first, pair.second);
  }
  std::ranges::sort(pairs);
  return pairs;
}

TEST(RdmaPairing, GoesBySubnetBeforeOrder) {
  const Offer a{"", {{"mlx5_0", "10.0.0.1/24"}, {"mlx5_1", "10.0.1.1/24"}, {"mlx5_2", "10.8.0.1/24"}}};
  const Offer b{"", {{"mlx5_0", "10.9.0.2/24"}, {"mlx5_1", "10.0.1.2/24"}, {"mlx5_2", "10.0.0.2/24"}}};
  EXPECT_EQ(straight_pairs(a, b), (Pairs{{0, 2}, {1, 1}, {2, 0}}));
}

TEST(RdmaPairing, UsesEveryPortOfTheSideThatHasMore) {
  for (const char* subnet : {"", "10.0.0.1/16"}) {
    const Offer two{"", {{"a", subnet}, {"b", subnet}}};
    const Offer four{"", {{"a", subnet}, {"b", subnet}, {"c", subnet}, {"d", subnet}}};
    EXPECT_EQ(straight_pairs(two, four), (Pairs{{0, 0}, {0, 2}, {1, 1}, {1, 3}}));
  }
}

TEST(RdmaPairing, TakesLoopbackOnlyWithinOneNamespaceAndThenNothingElse) {
  const Offer offer{"", {{"eth0", "10.0.0.1/24"}, {"lo", "127.0.0.1/8"}}};
  EXPECT_EQ(straight_pairs(offer, offer, true), (Pairs{{1, 1}}));
  EXPECT_EQ(straight_pairs(offer, offer, false), (Pairs{{0, 0}}));
}

TEST(RdmaPairing, APortThatIsDownShiftsNoOtherPairOnAnyKindOfNetwork) {
  const std::function<std::string(int side, int port)> networks[] = {
      [](int, int) { return std::string(); },
      [](int side, int port) { return fmt::format("10.0.{}.{}/16", port, side + 1); },
      [](int side, int port) { return fmt::format("10.0.{}.{}/24", port, side + 1); },
      [](int side, int port) { return fmt::format("10.{}.{}.1/31", side, port); }};
  for (const auto& subnet : networks) {
    for (int down = 0; down < 8; down++) {
      std::array<Offer, 2> offers;
      for (int i = 0; i < 8; i++)
        offers[i / 4].ports.push_back({"p", i == down ? "" : subnet(i / 4, i % 4), "Ethernet", i != down});
      EXPECT_EQ(straight_pairs(offers[0], offers[1]), (Pairs{{0, 0}, {1, 1}, {2, 2}, {3, 3}})) << subnet(0, 0) << down;
    }
  }
}

TEST(RdmaPairing, DifferentLinkLayersDoNotPairAndAGuessHasASecondTry) {
  const Offer infiniband{"", {{"a", "", "InfiniBand"}, {"b", "", "InfiniBand"}}};
  EXPECT_THAT(pair_offers(infiniband, {"", {{"a", "10.0.0.1/24", "Ethernet"}}}, false), ::testing::IsEmpty());
  EXPECT_THAT(pair_offers(infiniband, infiniband, false),
              ::testing::ElementsAre(PortPair{0, 0}, PortPair{1, 1}, PortPair{0, 1, PortPair::Kind::spare, true},
                                     PortPair{1, 0, PortPair::Kind::spare, true}));
}

// One machine of the corpus, as an engine with one GPU would offer it.
class RealMachine {
 public:
  explicit RealMachine(Machine described) : machine(std::move(described)) {
    for (railyard::Nic& nic : machine.nics) {
      if (nic.kind == NicKind::rdma && nic.ports.empty()) nic.ports.push_back({.device = nic.id});
    }
    surveyed_ = choose_ports(machine, {});
    for (const SurveyedPort& port : surveyed_) {
      if (port.left_out.empty()) ports.push_back(&port);
    }
  }

  Offer offer(const Gpu& gpu) const {
    const GpuPlace place = place_gpu(machine, gpu.id, ports);
    Offer made{.gpus = {{0, place.near, place.direct, place.has_headroom}}};
    for (const SurveyedPort* port : ports) made.ports.push_back({port->name, "", "InfiniBand", port->active()});
    return made;
  }

  bool is_nearest(const Gpu& gpu, std::size_t port) const {
    const auto distance = [&](const SurveyedPort* one) {
      return distance_between(gpu, *topology::find_by_id(machine.nics, one->nic_id)).value_or(Distance::sys);
    };
    return std::ranges::none_of(
        ports, [&](const auto* other) { return other->active() && distance(other) < distance(ports[port]); });
  }

  Machine machine;
  std::vector<const SurveyedPort*> ports;

 private:
  std::vector<SurveyedPort> surveyed_;
};

std::vector<PortPair> best_pairs(const Offer& from, const Offer& to, bool isolated) {
  std::map<int, std::vector<PortPair>> by_distance;
  for (const PortPair& pair : pair_offers(from, to, false)) {
    if (isolated && pair.first != pair.second) continue;
    const schedule::Reach reach = weigh_pair(from, to, pair, {.local_device = 0, .remote_device = 0}, 0);
    EXPECT_NE(reach.spill, schedule::Spill::by_default);
    by_distance[reach.distance].push_back(pair);
  }
  return by_distance.begin()->second;
}

void check_every_pair_of_gpus(const RealMachine& real) {
  std::vector<double> queue_pair_shares(real.ports.size());
  for (const Gpu& source : real.machine.gpus) {
    const Offer from = real.offer(source);
    const GpuPlace place = place_gpu(real.machine, source.id, real.ports);
    for (std::size_t i = 0; i < real.ports.size(); i++) {
      queue_pair_shares[i] +=
          basic_queue_pair_share(real.machine) + (has_port(place.near, i) ? near_queue_pair_share(place, i) : 0);
    }
    for (const Gpu& destination : real.machine.gpus) {
      SCOPED_TRACE(source.id + " to " + destination.id);
      const Offer to = real.offer(destination);
      std::array<PortSet, 2> used{};
      for (const PortPair& pair : best_pairs(from, to, false)) {
        EXPECT_TRUE(real.is_nearest(source, pair.first) && real.is_nearest(destination, pair.second));
        used = {used[0] | only_port(pair.first), used[1] | only_port(pair.second)};
      }
      EXPECT_EQ(used, (std::array{from.gpus[0].near, to.gpus[0].near}));
      for (const PortPair& pair : best_pairs(from, to, true)) EXPECT_TRUE(real.is_nearest(source, pair.first));
    }
  }
  for (const double share : queue_pair_shares) EXPECT_LE(share, 0.7501);
}

TEST(RdmaPairing, OnRealMachinesEveryPairOfGpusGetsTheNicsNearestToBoth) {
  namespace fs = std::filesystem;
  const fs::path corpus =
      env("TOPOLOGY_CORPUS").value_or(fs::canonical("/proc/self/exe").parent_path() / "../../../../shared/topologies");
  if (!fs::exists(corpus)) GTEST_SKIP() << "there is no folder of real machines: set TOPOLOGY_CORPUS";
  std::map<std::string, int> near_ports;
  for (const auto& file : fs::recursive_directory_iterator(corpus)) {
    if (file.path().extension() != ".xml" && file.path().extension() != ".txt") continue;
    SCOPED_TRACE(file.path().string());
    const RealMachine real(must(Machine::load(file.path())));
    if (real.ports.empty() || real.machine.gpus.empty()) continue;
    check_every_pair_of_gpus(real);
    near_ports[file.path().stem()] = std::popcount(real.offer(real.machine.gpus[0]).gpus[0].near);
  }
  std::printf("%zu machines have GPUs and RDMA ports\n", near_ports.size());
  using ::testing::Pair;
  EXPECT_THAT(near_ports, ::testing::IsSupersetOf({Pair("aws-p5", 4), Pair("aws-p5en", 2), Pair("azure-ndv5", 1),
                                                   Pair("nvidia-dgx-a100", 1)}));
}

}  // namespace
}  // namespace railyard::transport::rdma
