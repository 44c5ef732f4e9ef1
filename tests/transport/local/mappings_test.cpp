// When GPU memory is mapped, given back, or sent another way: on the double, in one process.
#include <gmock/gmock.h>

#include "doubles/fake_devices.h"
#include "memory/driver_gate.h"
#include "transport/local/apart.h"
#include "transport/local/gpus.h"

namespace railyard::test {
namespace {

using ::testing::HasSubstr;

class LocalMappings : public ::testing::Test {
 protected:
  static constexpr std::size_t kBytes = 1 << 20;

  Region source_region(const Buffer& buffer) { return must(pair_.a.register_memory(buffer)); }
  ::testing::AssertionResult lands(const Region& source, const std::string& expected) {
    finish(pair_.to_b.write(source, target_region_.descriptor()));
    return same_bytes(target_.load().substr(0, expected.size()), expected);
  }

  void expect_staging_because(const std::string& reason) {
    const CaughtWarnings warnings;
    for (const int seed : {1, 2, 3}) {
      EXPECT_TRUE(lands(source_region(pair_.block(0, pattern(kBytes, seed)).buffer()), pattern(kBytes, seed)));
    }
    EXPECT_EQ(std::ssize(warnings.all()), 1);
    const PeerStats stats = pair_.to_b.stats();
    EXPECT_EQ(stats.transport, "local");
    EXPECT_THAT(stats.reason, HasSubstr(reason));
    EXPECT_EQ(stats.bytes_sent, 3 * kBytes);
    EXPECT_EQ(pair_.to_a.stats().bytes_received, 3 * kBytes);
  }

  FakeDevices devices_{2};
  EnginePair pair_{{.transport = "auto"}};
  const Block& target_ = pair_.block(1, pattern(kBytes, 0));
  const Region target_region_ = must(pair_.b.register_memory(target_.buffer()));
};

}  // namespace

TEST(LocalUnmapping, AStreamThatStaysHeldKeepsOnlySoMuchOfThePeersMemory) {
  constexpr std::size_t kBytes = 1 << 20;
  FakeDevices devices;
  transport::local::Gpus gpus(/*most_put_off_bytes=*/2 * kBytes);
  must(gpus.prepare(0));
  const auto map_and_drop = [&] {
    const Block block(0, std::string(kBytes, '.'));
    memory::Sharing& sharing = *must(gpus.sharing(0));
    memory::Share share = must(sharing.share(must(sharing.locate(block.memory().get())), std::nullopt));
    const auto mapping = gpus.map(0, std::move(share), kBytes, /*from_here=*/false).get();
    return mapping ? Status() : Status(mapping.error());
  };
  auto hold = memory::DriverGate::instance().begin_hold();
  for (int i = 0; i < 3; i++) EXPECT_TRUE(map_and_drop());
  EXPECT_TRUE(fails(map_and_drop(), Code::unavailable, "cannot be closed"));
  hold.reset();
  EXPECT_TRUE(map_and_drop());
  EXPECT_TRUE(eventually([&] { return devices.mapped_bytes() == 0; }));
}

TEST_F(LocalMappings, TensorsOfOneAllocationShareAMappingAndOutliveEachOther) {
  const std::string data = pattern(kBytes, 1);
  const Block& segment = pair_.block(0, data);
  const Region first = source_region(segment.part(512, 64));
  const Region second = source_region(segment.part(4096, 500'000));
  EXPECT_TRUE(lands(first, data.substr(512, 64)));
  EXPECT_TRUE(lands(second, data.substr(4096, 500'000)));
  EXPECT_EQ(devices_.mappings_made(), 1U);
  second.close();
  EXPECT_TRUE(eventually([&] { return devices_.mapped_bytes(1) == 0; }));
  EXPECT_TRUE(lands(first, data.substr(512, 64)));
  EXPECT_THAT(pair_.to_b.stats().reason, HasSubstr("by GPU copies"));
}

TEST_F(LocalMappings, AFreedBufferIsNeverReadInPlaceOfItsSuccessor) {
  for (int round = 1; round <= 10; round++) {
    const Block fresh(0, pattern(kBytes, round));
    const auto sent = pair_.to_b.send(fresh.buffer());
    finish(pair_.to_a.recv(target_.buffer()));
    finish(sent);
    ASSERT_TRUE(same_bytes(target_.load(), pattern(kBytes, round)));
  }
  EXPECT_TRUE(eventually([&] { return devices_.mapped_bytes(1) == 0; }));
}

TEST_F(LocalMappings, ScatteredBlocksTakeFewBatches) {
  const Region source = source_region(pair_.block(0, pattern(kBytes, 1)).buffer());
  std::vector<Span> spans;
  for (std::uint64_t i = 0; i < 8192; i++) spans.push_back({i * 128, (8191 - i) * 128, 128});
  finish(pair_.to_b.write(source, target_region_.descriptor(), spans));
  EXPECT_EQ(target_.load().substr(0, 128), pattern(kBytes, 1).substr(kBytes - 128));
  EXPECT_LE(devices_.submitted_batches(), 32U);
}

TEST_F(LocalMappings, MemoryThatCannotBeSharedIsStagedWithOneWarning) {
  devices_.refuse_sharing();
  expect_staging_because("the double shares no memory");
}

TEST_F(LocalMappings, MemoryThatCannotBeMappedIsStagedWithOneWarning) {
  devices_.refuse_mapping();
  expect_staging_because("the double maps no memory");
}

TEST_F(LocalMappings, AFailedCopyFailsOnlyItsTransfer) {
  const Region source = source_region(pair_.block(0, pattern(kBytes, 1)).buffer());
  devices_.fail_copies();
  EXPECT_TRUE(fails(outcome(pair_.to_b.write(source, target_region_.descriptor(), {{0, 0, 100}})), Code::device));
  devices_.fail_copies(false);
  EXPECT_TRUE(lands(source, pattern(kBytes, 1)));
}

TEST_F(LocalMappings, ABusyGpuIsNoFaultOfTheRail) {
  const Region source = source_region(pair_.block(0, pattern(kBytes, 1)).buffer());
  devices_.pause_copies();
  const Transfer transfer = must(pair_.to_b.write(source, target_region_.descriptor()));
  EXPECT_TRUE(fails(transfer.wait(Seconds(2.5)), Code::timeout));
  devices_.resume_copies();
  finish(transfer);
  for (const RailStats& rail : pair_.to_b.stats().rails) EXPECT_EQ(rail.failures, 0U) << rail.name;
}

}  // namespace railyard::test
