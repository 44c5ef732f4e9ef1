// NICs that fall silent, refuse or fail under the fabric transport.
#include "transport/fabric/on_efa.h"

namespace railyard::test {
namespace {

using Fault = EfaShim::Fault;

constexpr std::size_t kFaultBytes = 4 * kMiB;

void use_both_rails(EnginePair& pair, const Regions& regions, const std::string& descriptor) {
  ASSERT_TRUE(eventually([&] {
    const auto before = pair.to_b.stats().rails;
    finish(pair.to_b.write(regions.local, descriptor));
    const auto after = pair.to_b.stats().rails;
    return before.size() == 2 && after[0].bytes_sent > before[0].bytes_sent &&
           after[1].bytes_sent > before[1].bytes_sent;
  }));
}

// Ends the faults, so that whatever the NICs have held back may arrive.
void expect_no_late_write(const EfaShim& shim, const Block& block) {
  block.store(pattern(kFaultBytes, 9));
  for (const int nic : {0, 1}) shim.set_fault(nic, Fault::none);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_TRUE(same_bytes(block.load(), pattern(kFaultBytes, 9)));
}

class FabricFault : public OnEfa, public ::testing::WithParamInterface<Fault> {};

TEST_P(FabricFault, TheOtherRailFinishesAndNothingLandsLate) {
  EnginePair& pair = start();
  const Regions regions(pair, kFaultBytes);
  use_both_rails(pair, regions, regions.remote.descriptor());
  shim().set_fault(1, GetParam());
  std::uint64_t seed = 10;
  ASSERT_TRUE(eventually([&] {
    regions.here.store(pattern(kFaultBytes, ++seed));
    finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
    EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kFaultBytes, seed)));
    return pair.to_b.stats().rails[1].failures > 0;
  }));
  EXPECT_GT(pair.to_b.stats().rails[1].retries, 0U);
  expect_no_late_write(shim(), regions.there);
  use_both_rails(pair, regions, regions.remote.descriptor());
}

INSTANTIATE_TEST_SUITE_P(Faults, FabricFault, ::testing::Values(Fault::silent, Fault::refusing, Fault::failing));

using FabricFence = OnEfa;
using FabricRails = OnEfa;

TEST_F(FabricRails, ASmallWriteDoesNotWaitForEachDeadRailInTurn) {
  constexpr int kNics = 8;
  EnginePair& pair = start({.nics = kNics});
  const Regions regions(pair, 100);
  const Regions large(pair, kFaultBytes);
  ASSERT_TRUE(eventually([&] {
    finish(pair.to_b.write(large.local, large.remote.descriptor()));
    return pair.a.stats().channels >= kNics;
  }));
  for (int nic = 0; nic + 1 < kNics; nic++) shim().set_fault(nic, Fault::silent);
  regions.here.store(pattern(100, 3));
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  EXPECT_TRUE(same_bytes(regions.there.load(), pattern(100, 3)));
}

TEST_F(FabricRails, ARailThatBlocksWhileConnectingHoldsUpNoOther) {
  EnginePair& pair = start();
  shim().set_fault(0, Fault::blocking);
  const Regions regions(pair, kFaultBytes);
  const Status status = outcome(pair.to_b.write(regions.local, regions.remote.descriptor()));
  shim().set_fault(0, Fault::none);
  must(status);
  EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kFaultBytes, 1)));
}

TEST_F(FabricFence, RevokingReturnsThoughWritesAreStuckInTheNicAndTheyNeverLand) {
  EnginePair& pair = start();
  const Regions regions(pair, kFaultBytes);
  const Lease lease = must(regions.remote.lease());
  use_both_rails(pair, regions, lease.descriptor());
  for (const int nic : {0, 1}) shim().set_fault(nic, Fault::silent);
  const auto stuck = pair.to_b.write(regions.local, lease.descriptor());
  ASSERT_TRUE(fails(stuck->wait(Seconds(0.05)), Code::timeout));
  lease.revoke();
  expect_no_late_write(shim(), regions.there);
  EXPECT_TRUE(fails(outcome(stuck), Code::revoked));
  use_both_rails(pair, regions, regions.remote.descriptor());
}

TEST_F(FabricFence, AnotherPeerGoesOnWhileTheKeysOfALostOneAreRetired) {
  EnginePair& pair = start({.nics = 1});
  const Regions regions(pair, kFaultBytes);
  const Lease lease = must(regions.remote.lease());
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  for (std::uint64_t seed = 3; seed < 6; seed++) {
    const Engine visitor = make_engine("visitor", {.transport = "fabric"});
    finish(must(visitor.connect(pair.b.address(), kPatience))
               .write(must(visitor.register_memory(regions.here.buffer())), lease.descriptor()));
    regions.here.store(pattern(kFaultBytes, seed));
    const auto meanwhile = pair.to_b.write(regions.local, regions.remote.descriptor());
    visitor.close();
    finish(meanwhile);
    EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kFaultBytes, seed)));
  }
  EXPECT_EQ(pair.to_b.stats().rails[0].failures, 0U);
}

TEST_F(FabricFence, ClosingTheLocalRegionReturnsThoughReadsAreStuckAndTheyNeverLand) {
  EnginePair& pair = start();
  const Regions regions(pair, kFaultBytes);
  use_both_rails(pair, regions, regions.remote.descriptor());
  for (const int nic : {0, 1}) shim().set_fault(nic, Fault::silent);
  const auto stuck = pair.to_b.read(regions.local, regions.remote.descriptor());
  ASSERT_TRUE(fails(stuck->wait(Seconds(0.05)), Code::timeout));
  regions.local.close();
  expect_no_late_write(shim(), regions.here);
  EXPECT_TRUE(fails(outcome(stuck), Code::revoked));
}

TEST_F(FabricFence, ATransferFailsAsUnfencedIfAnEndpointWillNotClose) {
  EnginePair& pair = start({.nics = 1});
  const Regions regions(pair, kFaultBytes);
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  shim().set_fault(0, Fault::wedged);
  const Status status = outcome(pair.to_b.write(regions.local, regions.remote.descriptor()));
  ASSERT_TRUE(fails(status, Code::unreachable, "could not confirm"));
  EXPECT_TRUE(status.error().unfenced);
}

}  // namespace
}  // namespace railyard::test
