// The switch, on a made-up path whose rate with and without compression the test chooses.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "session/compression.h"

namespace railyard::engine {
namespace {

using Outcome = CompressionSwitch::Outcome;

struct SwitchedPath {
  /// Keeps eight chunks in flight for so long, and returns the rate in GB/s.
  double run(double seconds) {
    constexpr std::uint64_t kChunkBytes = 1 << 20;
    const Time start = now;
    const std::uint64_t before = meter.total_bytes();
    tried = chunks = 0;
    for (; now - start < Seconds(seconds); chunks++) {
      for (; flying.size() < 8; meter.sent(kChunkBytes, now)) flying.push_back(chooser.wants());
      const bool compressed = flying.front();
      flying.pop_front();
      tried += compressed ? 1 : 0;
      now += to_duration(Seconds(kChunkBytes / 1e9 / (compressed ? with : without)));
      if (std::bernoulli_distribution(pauses)(random)) now += std::chrono::milliseconds(10);
      meter.acknowledged(kChunkBytes, now);
      chooser.delivered(!compressed ? Outcome::not_tried
                        : shrinks   ? Outcome::shrank
                                    : Outcome::did_not_shrink,
                        meter, {}, other_trial);
    }
    return static_cast<double>(meter.total_bytes() - before) / 1e9 / to_seconds(now - start);
  }

  double with = 0;
  double without = 0;
  bool shrinks = true;
  bool other_trial = false;
  double pauses = 0;  ///< The chance that a thread is late after a chunk.
  std::mt19937 random{1};
  CompressionSwitch chooser = {};
  schedule::RateMeter meter = {};
  Time now = {};
  std::deque<bool> flying = {};
  std::size_t tried = 0;
  std::size_t chunks = 0;
};

TEST(CompressionSwitch, WhereTheWireIsTheLimitItCompressesFromTheFirstChunk) {
  SwitchedPath path{.with = 7, .without = 5};
  EXPECT_NEAR(path.run(0.04), 7, 0.01);
  EXPECT_GT(path.run(3), 0.985 * 7);
  EXPECT_GT(path.run(60), 0.995 * 7);
}

TEST(CompressionSwitch, WhereTheCodecIsTheLimitItStops) {
  for (const double with : {0.5, 10.0, 19.0}) {
    SwitchedPath path{.with = with, .without = 20};
    path.run(0.5);
    EXPECT_GT(path.run(60), 0.98 * 20) << with;
  }
}

TEST(CompressionSwitch, OneNarrowLossDoesNotTurnItOff) {
  SwitchedPath path{.with = 5, .without = 5.5};
  path.run(0.11);
  path.run(0.03);
  EXPECT_EQ(path.tried, path.chunks);
  path.run(0.2);
  path.run(1);
  EXPECT_LT(path.tried, path.chunks / 2);
}

TEST(CompressionSwitch, ItFollowsAPathThatChanges) {
  SwitchedPath path{.with = 7, .without = 5};
  path.run(20);
  path.with = 2;  // The GPU has become busy.
  path.run(1);
  EXPECT_GT(path.run(5), 0.97 * 5);
  path.with = 1.4;
  path.without = 1;  // The wire has become slow.
  path.run(1);
  EXPECT_GT(path.run(5), 0.97 * 1.4);
}

TEST(CompressionSwitch, DataThatDoesNotShrinkIsOnlyProbedAndAChangeIsSeenAtOnce) {
  SwitchedPath path{.with = 5, .without = 5, .shrinks = false};
  path.run(5);
  EXPECT_LT(path.tried, path.chunks / 12);
  path.shrinks = true;
  path.with = 7;
  EXPECT_GT(path.run(0.5), 0.93 * 7);
}

TEST(CompressionSwitch, ItBeginsNoTrialDuringAnotherAndReportsItsOwn) {
  SwitchedPath path{.with = 7, .without = 5, .other_trial = true};
  path.run(1);
  EXPECT_EQ(path.tried, path.chunks);
  EXPECT_FALSE(path.chooser.take_disturbed());
  path.other_trial = false;
  path.run(0.1);
  EXPECT_LT(path.tried, path.chunks);
  EXPECT_TRUE(path.chooser.take_disturbed());
}

TEST(CompressionSwitch, LateThreadsDoNotTurnItOffForLong) {
  for (unsigned seed = 0; seed < 20; seed++) {
    SwitchedPath path{.with = 7, .without = 5, .pauses = 0.001, .random = std::mt19937(seed)};
    path.run(20);
    EXPECT_GT(path.tried, path.chunks * 9 / 10) << seed;
  }
}

}  // namespace
}  // namespace railyard::engine
