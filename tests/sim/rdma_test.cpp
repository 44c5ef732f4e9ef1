// How the sessions treat rails that are NICs with queue pairs, measured in virtual time.
#include <gtest/gtest.h>

#include "sim/user.h"

namespace railyard::sim {
namespace {

constexpr double kNicBytesPerS = 50e9;

class Rdma : public ::testing::Test {
 protected:
  // TCP comes last, and carries the control messages.
  Pair& connect(std::vector<WireSpec> specs) {
    specs.emplace_back();
    Pair& made = user.emplace(world, world.connect(specs)).pair;
    time.run_for(10ms);
    return made;
  }

  double bytes_per_s(Duration during) {
    const std::uint64_t before = user->pair[0].session().stats().bytes_sent;
    time.run_for(during);
    return static_cast<double>(user->pair[0].session().stats().bytes_sent - before) / to_seconds(during);
  }

  // Rail n is near to GPU n, and GPU 0 writes for as long as the test lasts.
  Pair& stream_from_a_gpu(schedule::Spill spill) {
    std::vector<WireSpec> specs(2, rdma_wire(kNicBytesPerS / 40, 10us));
    for (const int rail : {0, 1}) {
      specs[rail].near_gpu = rail;
      specs[rail].spill = spill;
    }
    Pair& pair = connect(specs);
    user->repeat({.bytes = 64 * kMiB, .hollow = true, .local_device = 0});
    return pair;
  }

  World world;
  Timeline& time = world.time;
  std::optional<User> user;
};

TEST_F(Rdma, EightRailsOf400GigabitsAreFilled) {
  connect(std::vector(8, rdma_wire(kNicBytesPerS, 10us)));
  for (int i = 0; i < 2; i++) user->repeat({.bytes = 64 * kMiB, .hollow = true});
  time.run_for(10ms);
  EXPECT_GT(bytes_per_s(10ms), 0.95 * 8 * kNicBytesPerS);
}

TEST_F(Rdma, TheWindowFollowsTheRailsOwnRoundTrip) {
  connect({rdma_wire(kNicBytesPerS, 1ms)});
  for (int i = 0; i < 4; i++) user->repeat({.bytes = 256 * kMiB, .hollow = true});
  time.run_for(200ms);
  EXPECT_GT(bytes_per_s(50ms), 0.95 * kNicBytesPerS);
}

TEST_F(Rdma, AFarRailIsUsedOnlyOnceATrialHasShownAGain) {
  Pair& pair = stream_from_a_gpu(schedule::Spill::by_trial);
  time.run_for(100ms);
  EXPECT_EQ(pair[0].stats(pair.wire(1)).bytes_sent, 0U);
  time.run_for(2s);
  EXPECT_GT(bytes_per_s(1s), 1.8 * kNicBytesPerS / 40);
}

TEST_F(Rdma, AFarRailThatCouldGainNothingIsLeftForFailover) {
  Pair& pair = stream_from_a_gpu(schedule::Spill::never);
  time.run_for(3s);
  EXPECT_EQ(pair[0].stats(pair.wire(1)).channels, 0U);
  pair.wire(0).blackhole();
  time.run_for(3s);
  EXPECT_GT(bytes_per_s(500ms), 0.9 * kNicBytesPerS / 40);
}

TEST_F(Rdma, ChannelsAreKeptThroughALull) {
  Pair& pair = connect({rdma_wire(kNicBytesPerS, 10us)});
  const Transfer& transfer = user->start({.bytes = kMiB});
  time.run_for(600s);
  EXPECT_TRUE(transfer.succeeded());
  EXPECT_EQ(pair[0].stats(pair.wire(0)).channels, 1U);
}

}  // namespace
}  // namespace railyard::sim
