#include "memory/path_watch.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/units.h"

namespace railyard::memory {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr Time kChooserStart{std::chrono::hours(1)};

TEST(PathWatch, KernelsThatTakeAsLongAsTheirBytesWarrantAreKept) {
  PathWatch watch;
  for (int i = 0; i < 1000; i++) watch.batch_finished(512 * kKiB, microseconds(300), kChooserStart);
  watch.batch_finished(kGiB, milliseconds(100), kChooserStart);
  watch.batch_finished(512 * kKiB, milliseconds(2), kChooserStart);
  EXPECT_FALSE(watch.starved(kChooserStart));
}

TEST(PathWatch, OneLongWaitGivesARespiteInProportion) {
  PathWatch watch;
  watch.batch_finished(0, milliseconds(10), kChooserStart);
  watch.batch_finished(0, {}, kChooserStart);
  EXPECT_TRUE(watch.starved(kChooserStart + milliseconds(199)));
  EXPECT_FALSE(watch.starved(kChooserStart + milliseconds(201)));
}

TEST(PathWatch, RepeatedShortWaitsGiveOneToo) {
  PathWatch watch;
  for (int i = 0; i < 8; i++) watch.batch_finished(0, milliseconds(1), kChooserStart);
  EXPECT_TRUE(watch.starved(kChooserStart));
}

TEST(PathWatch, OnlyFewLargeBlocksSuitTheCopyEngines) {
  EXPECT_TRUE(plan_for_copy_engines(std::vector<Move>(1, {.bytes = 1})));
  EXPECT_TRUE(plan_for_copy_engines(std::vector<Move>(32, {.bytes = 32 * kKiB})));
  EXPECT_FALSE(plan_for_copy_engines(std::vector<Move>(67, {.bytes = 32 * kKiB})));
  EXPECT_FALSE(plan_for_copy_engines(std::vector<Move>(32, {.bytes = 256})));
  EXPECT_FALSE(plan_for_copy_engines(std::vector<Move>(34, {.bytes = kMiB, .count = 2})));
  EXPECT_FALSE(plan_for_copy_engines(std::vector<Move>(1, {.bytes = 256, .count = 32})));
}

TEST(PathWatch, TheCopyEnginesGetEachBlockOfAStridedMove) {
  std::vector<std::byte> memory(kMiB);
  std::byte* const start = memory.data();
  const std::vector<Move> moves{{start, start + 500 * kKiB, 32 * kKiB, 3, 100 * kKiB, 40 * kKiB}};
  const auto blocks = plan_for_copy_engines(moves).value_or(std::vector<Move>());
  ASSERT_EQ(blocks.size(), 3U);
  EXPECT_EQ(std::tuple(blocks[2].to - start, blocks[2].from - start, blocks[2].bytes, blocks[2].count),
            std::tuple(200 << 10, 580 << 10, 32 * kKiB, 1U));
}

}  // namespace
}  // namespace railyard::memory
