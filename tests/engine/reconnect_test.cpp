// The ways to learn that nothing more lands from a connection: closing it, or making a new one.
#include <future>

#include "doubles/fake_devices.h"
#include "support/engines.h"

namespace railyard::test {
namespace {

// A write from a to b, whose copy into b's GPU has been submitted and does not finish until copies are resumed.
struct StuckWrite {
  FakeDevices gpus;
  EnginePair pair;
  const Region local = must(pair.a.register_memory(pair.block(kHost, "late").buffer()));
  const Region remote = must(pair.b.register_memory(pair.block(0, "----").buffer()));
  const Result<Transfer> written = start();

  Result<Transfer> start() {
    finish(pair.to_b.write(local, remote.descriptor()));
    gpus.pause_copies();
    const auto submitted = gpus.submitted_batches();
    auto transfer = pair.to_b.write(local, remote.descriptor());
    EXPECT_TRUE(eventually([&] { return gpus.submitted_batches() > submitted; }));
    return transfer;
  }
};

TEST(Reconnecting, WaitsForTheCopiesOfTheOldConnection) {
  for (const bool target_dials : {false, true}) {
    StuckWrite stuck;
    EnginePair& pair = stuck.pair;
    pair.to_b.close();
    EXPECT_TRUE(outcome(stuck.written).error().unfenced);
    EXPECT_TRUE(eventually([&] { return !pair.to_a.status().ok(); }));

    const Peer again = must(target_dials ? pair.b.connect_async(pair.a.address(), kPatience)
                                         : pair.a.connect_async(pair.b.address(), kPatience));
    EXPECT_TRUE(fails(again.wait_connected(Seconds(0.3)), Code::timeout));
    stuck.gpus.resume_copies();
    must(again.wait_connected(kPatience));
  }
}

TEST(ClosingAPeer, WaitsForTheCopiesThatAreUnderWay) {
  StuckWrite stuck;
  auto closed = std::async(std::launch::async, [&] { stuck.pair.to_a.close(); });
  EXPECT_EQ(closed.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  stuck.gpus.resume_copies();
  closed.get();
}

TEST(AReadOfNoParts, SucceedsOnlyWhileThePeerHoldsTheConnection) {
  EnginePair pair;
  finish(pair.to_a.read(std::vector<Part>()));
  pair.to_b.close();
  EXPECT_TRUE(fails(outcome(pair.to_a.read(std::vector<Part>())), Code::peer_lost));
}

}  // namespace
}  // namespace railyard::test
