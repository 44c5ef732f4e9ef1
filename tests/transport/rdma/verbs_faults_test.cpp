// NICs that fall silent, fail, lose their link or go away under the verbs transport.
#include "transport/rdma/on_verbs.h"

namespace railyard::test {
namespace {

using VerbsFaultKind = VerbsDouble::Fault;

constexpr std::size_t kFaultyBytes = 4 * kMiB;

bool both_rails_carry(EnginePair& pair, const Regions& regions, const std::string& descriptor) {
  return eventually([&] {
    const auto before = pair.to_b.stats().rails;
    finish(pair.to_b.write(regions.local, descriptor));
    const auto after = pair.to_b.stats().rails;
    return after[0].bytes_sent > before[0].bytes_sent && after[1].bytes_sent > before[1].bytes_sent;
  });
}

// Ends the faults, upon which whatever the NICs have held back arrives.
::testing::AssertionResult nothing_lands_late(const VerbsDouble& verbs, const Block& block) {
  block.store(pattern(kFaultyBytes, 9));
  for (const int nic : {0, 1}) verbs.set_fault(nic, VerbsFaultKind::none);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return same_bytes(block.load(), pattern(kFaultyBytes, 9));
}

class VerbsFault : public OnVerbs, public ::testing::WithParamInterface<std::pair<VerbsFaultKind, const char*>> {};

TEST_P(VerbsFault, TheOtherRailFinishesAndNothingLandsLate) {
  const auto [fault, cause] = GetParam();
  EnginePair& pair = start({.roce = true});
  const Regions regions(pair, kFaultyBytes, 0);
  ASSERT_TRUE(both_rails_carry(pair, regions, regions.remote.descriptor()));
  verbs().set_fault(1, fault);
  std::uint64_t seed = 10;
  ASSERT_TRUE(eventually([&] {
    regions.here.store(pattern(kFaultyBytes, ++seed));
    finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
    EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kFaultyBytes, seed)));
    return pair.to_b.stats().rails[1].failures > 0;
  }));
  EXPECT_THAT(pair.to_b.stats().rails[1].reason, ::testing::ContainsRegex(cause));
  EXPECT_TRUE(nothing_lands_late(verbs(), regions.there));
  if (fault == VerbsFaultKind::removed) return;
  EXPECT_TRUE(both_rails_carry(pair, regions, regions.remote.descriptor()));
}

INSTANTIATE_TEST_SUITE_P(Faults, VerbsFault,
                         ::testing::Values(std::pair(VerbsFaultKind::silent, "moved nothing"),
                                           std::pair(VerbsFaultKind::failing, "retry counter exceeded"),
                                           std::pair(VerbsFaultKind::link_down, "lost its link|port is down"),
                                           std::pair(VerbsFaultKind::removed, "has failed")),
                         [](const auto& instance) { return std::to_string(instance.index); });

using VerbsFence = OnVerbs;

TEST_F(VerbsFence, RevokingReturnsThoughWritesAreStuckInTheNicAndTheyNeverLand) {
  EnginePair& pair = start({.roce = true});
  const Regions regions(pair, kFaultyBytes);
  const Lease lease = must(regions.remote.lease());
  ASSERT_TRUE(both_rails_carry(pair, regions, lease.descriptor()));
  for (const int nic : {0, 1}) verbs().set_fault(nic, VerbsFaultKind::silent);
  const auto stuck = pair.to_b.write(regions.local, lease.descriptor());
  ASSERT_TRUE(fails(stuck->wait(Seconds(0.05)), Code::timeout));
  lease.revoke();
  EXPECT_TRUE(nothing_lands_late(verbs(), regions.there));
  EXPECT_TRUE(fails(outcome(stuck), Code::revoked));
}

TEST_F(VerbsFence, ACancelledReceiveIsLeftAloneThoughItsRegistrationLivesOn) {
  EnginePair& pair = start({.roce = true});
  const Block& from = pair.block(0, pattern(kFaultyBytes, 1));
  const Block& into = pair.block(0, pattern(kFaultyBytes, 2));
  for (int round = 0; round < 3; round++) {
    const std::uint64_t before = counts().work_requests;
    const Transfer received = must(pair.to_a.recv(into.buffer()));
    const auto sent = pair.to_b.send(from.buffer());
    ASSERT_TRUE(eventually([&] { return counts().work_requests > before; }));
    for (const int nic : {0, 1}) verbs().set_fault(nic, VerbsFaultKind::silent);
    received.cancel();
    ASSERT_TRUE(eventually([&] { return received.done(); }));
    EXPECT_TRUE(nothing_lands_late(verbs(), into));
    sent->cancel();
    ASSERT_TRUE(eventually([&] { return sent->done(); }));
  }
}

TEST_F(VerbsFence, WhenEveryRailOfAGpuFallsSilentTheLastOneIsFoundWithinThePeerTimeout) {
  EnginePair& pair = start({.nics = 8, .roce = true, .placed = true});
  const Regions regions(pair, kMiB, 0);
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  for (int nic = 0; nic < 7; nic++) verbs().set_fault(nic, VerbsFaultKind::silent);
  regions.here.store(pattern(kMiB, 3));
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kMiB, 3)));
}

}  // namespace
}  // namespace railyard::test
