// Which NICs carry a GPU's bytes, and whether they are staged, between two engines whose GPUs each have a NIC.
#include "transport/rdma/on_verbs.h"

namespace railyard::test {
namespace {

class VerbsPlaces : public OnVerbs {
 protected:
  static constexpr std::size_t kBytes = 3 * kMiB;
  using Bytes = std::vector<std::uint64_t>;

  // Writes from one GPU to another, until a whole transfer has gone as expected. The first may start before the peer's
  // word of its GPU has come, or before a crossing rail has been judged.
  void expect_way(EnginePair& pair, int from, int to, const Bytes& sent, const Bytes& from_gpu, const Bytes& to_gpu) {
    const Block& here = pair.block(from, pattern(kBytes, 1));
    const Block& there = pair.block(to, pattern(kBytes, 2));
    const Region local = must(pair.a.register_memory(here.buffer()));
    const Region remote = must(pair.b.register_memory(there.buffer()));
    std::array<Bytes, 3> seen;
    const std::array<Bytes, 3> expected{sent, from_gpu, to_gpu};
    std::uint64_t seed = 2;
    eventually([&] {
      here.store(pattern(kBytes, ++seed));
      const VerbsDouble::Counts before = counts();
      finish(pair.to_b.write(local, remote.descriptor()));
      EXPECT_TRUE(same_bytes(there.load(), pattern(kBytes, seed)));
      const VerbsDouble::Counts after = counts();
      seen = {};
      for (std::size_t nic = 0; nic < after.nics.size(); nic++) {
        seen[0].push_back((after.nics[nic].written_bytes - before.nics[nic].written_bytes) / kBytes);
        seen[1].push_back((after.nics[nic].from_gpu_bytes - before.nics[nic].from_gpu_bytes) / kBytes);
        seen[2].push_back((after.nics[nic].to_gpu_bytes - before.nics[nic].to_gpu_bytes) / kBytes);
      }
      return seen == expected;
    });
    EXPECT_EQ(seen, expected);
  }
};

TEST_F(VerbsPlaces, TheSourcesNicWritesStraightToTheDestinations) {
  EnginePair& pair = start({.nics = 4, .placed = true});
  expect_way(pair, 0, 3, {1, 0, 0, 0}, {1, 0, 0, 0}, {0, 0, 0, 1});
  expect_way(pair, 2, 2, {0, 0, 1, 0}, {0, 0, 1, 0}, {0, 0, 1, 0});
  EXPECT_EQ(counts().dmabufs, counts().gpu_registrations);
}

TEST_F(VerbsPlaces, WhereRailsAreIsolatedTheFarSideStagesAndSaysSoOnce) {
  EnginePair& pair = start({.nics = 4, .placed = true, .isolated = true});
  expect_way(pair, 0, 3, {1, 0, 0, 0}, {1, 0, 0, 0}, {0, 0, 0, 0});
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("ibp0 is too far from GPU 3 for GPUDirect RDMA (SYS)")));
  for (const RailStats& rail : pair.to_b.stats().rails) EXPECT_EQ(rail.name, rail.remote);
}

TEST_F(VerbsPlaces, AFarNicTakesOverFromANearOneThatIsDownAndGivesWayWhenItHeals) {
  EnginePair& pair = start({.nics = 2, .placed = true});
  expect_way(pair, 0, 0, {1, 0}, {1, 0}, {1, 0});
  verbs().set_fault(0, VerbsDouble::Fault::link_down);
  expect_way(pair, 0, 0, {0, 1}, {0, 0}, {0, 0});
  verbs().set_fault(0, VerbsDouble::Fault::none);
  expect_way(pair, 0, 0, {1, 0}, {1, 0}, {1, 0});
}

TEST_F(VerbsPlaces, APortThatIsDownAtTheStartJoinsWhenItComesUp) {
  install({.nics = 2, .placed = true}).machine().write("/sys/class/infiniband/ibp1/ports/1/state", "1: DOWN");
  verbs().set_fault(1, VerbsDouble::Fault::link_down);
  EnginePair& pair = connect();
  expect_way(pair, 1, 1, {1, 0}, {0, 0}, {0, 0});
  EXPECT_EQ(pair.to_b.stats().rails.size(), 1U);
  verbs().set_fault(1, VerbsDouble::Fault::none);
  expect_way(pair, 1, 1, {0, 1}, {0, 1}, {0, 1});
}

TEST_F(VerbsPlaces, WithoutGpuDirectEachSideWarnsOnceWithBothRemedies) {
  EnginePair& pair = start({.nics = 2, .placed = true, .gpu = VerbsDouble::Gpu::not_at_all});
  expect_way(pair, 1, 1, {0, 1}, {0, 0}, {0, 0});
  const auto names_it = ::testing::AllOf(HasSubstr("stages the memory of GPU 1"), HasSubstr("open kernel modules"),
                                         HasSubstr("nvidia_peermem"));
  EXPECT_THAT(warnings(), ElementsAre(names_it, names_it));

  const RdmaPortUse near = pair.a.rdma_ports().at(1);
  EXPECT_EQ(std::tuple(near.name, near.active, near.transport), std::tuple("ibp1", true, "verbs"));
  ASSERT_EQ(near.gpus.size(), 1U);
  EXPECT_EQ(std::tuple(near.gpus[0].ordinal, near.gpus[0].near, near.gpus[0].direct), std::tuple(1, true, false));
  EXPECT_THAT(near.gpus[0].reason, HasSubstr("nvidia_peermem"));
}

}  // namespace
}  // namespace railyard::test
