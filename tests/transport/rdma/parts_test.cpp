// The parts of the RDMA transports that need no NIC.
#include <gtest/gtest.h>

#include <random>

#include "transport/rdma/ring.h"
#include "transport/rdma/windows.h"

namespace railyard::transport::rdma {
namespace {

TEST(RdmaRing, NeverGivesAByteTwiceAndAlwaysHasRoomWhenEmpty) {
  constexpr std::size_t kBytes = 100;
  std::minstd_rand random(7);
  Ring ring(kBytes);
  std::deque<std::pair<std::size_t, std::size_t>> held;
  std::size_t wraps = 0;
  for (int step = 0; step < 20000; step++) {
    const std::size_t bytes = 1 + random() % (step % 50 == 0 ? kBytes : 30);
    const auto start = ring.take(bytes);
    ASSERT_TRUE(start || !held.empty());
    if (start) {
      ASSERT_LE(*start + bytes, kBytes);
      for (const auto& [from, to] : held) ASSERT_TRUE(*start >= to || *start + bytes <= from);
      wraps += *start == 0 && !held.empty() ? 1 : 0;
      held.emplace_back(*start, *start + bytes);
    }
    if (start && random() % 3 != 0) continue;
    ring.give_back_oldest();
    held.pop_front();
  }
  EXPECT_GT(wraps, 100U);
}

TEST(RdmaWindows, ServeOnlyTheirOwnKeyDirectionAndRange) {
  const memory::Key key{7, {1}};
  Windows windows;
  windows.learn(key, false, {.windows = {{0, 100, 5000, 11}, {100, 50, 9000, 12}}});
  std::vector<RemoteStretch> found;
  ASSERT_TRUE(windows.locate({key, 20, {{90, 20}}}, false, found));
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(std::tuple(found[0].address, found[0].key, found[0].bytes), std::tuple(5090U, 11U, 10U));
  EXPECT_EQ(std::tuple(found[1].address, found[1].key, found[1].bytes), std::tuple(9000U, 12U, 10U));

  EXPECT_FALSE(windows.locate({key, 20, {{131, 20}}}, false, found));
  EXPECT_FALSE(windows.locate({key, 20, {{90, 20}}}, true, found));
  EXPECT_FALSE(windows.locate({memory::Key{7, {2}}, 20, {{90, 20}}}, false, found));
  windows.forget(key.id);
  EXPECT_FALSE(windows.locate({key, 20, {{90, 20}}}, false, found));
}

}  // namespace
}  // namespace railyard::transport::rdma
