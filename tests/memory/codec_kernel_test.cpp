// The codec's kernels on a simulated warp, against the host's codec.
#if RAILYARD_HAS_CUDA

#include <gtest/gtest.h>

// clang-format off
#include "memory/simulated_warp.h"
#include "memory/cuda/codec_warp.h"
// clang-format on

#include "memory/cuda/codec_plan.h"
#include "support/codec_cases.h"

namespace railyard::memory::cuda {
namespace {

class SimulatedCodec : public testing::Test {
 protected:
  /// Launches one job that is not empty, and returns its tally.
  template <bool kEncoding>
  std::uint32_t launch(const std::vector<StridedRun>& message, test::Bytes& encoded) {
    CodecProgress progress{};
    CodecLaunch argument{board_.get(), &progress};
    KernelJob* const job = CodecPlan(argument).add(describe_runs(message));
    job->encoded = reinterpret_cast<std::uint8_t*>(encoded.data());
    job->encoded_bytes = encoded.size();
    TileWorkspace space;
    std::memset(&space, static_cast<int>(random_()), sizeof(space));
    using Order = warp::SimulatedWarp::Order;
    warp::SimulatedWarp::run(random_() % 2 == 0 ? Order::ascending : Order::descending,
                             [&] { warp::code_tiles<kEncoding>(argument, 0, 1, space); });
    return progress.tallies[0];
  }

  /// One warp writes the tiles in order, and so the very bytes that the host does.
  void compare_with_host(const test::Bytes& message, const test::Scattering& layout) {
    test::Bytes expected = test::encode_on_host(message);
    test::Bytes arena = layout.arena_with(message);
    test::Bytes encoded(expected.size(), std::byte{0xee});
    EXPECT_EQ(codec::index_bytes(message.size()) + launch<true>(layout.runs(arena.data()), encoded), expected.size());
    EXPECT_TRUE(encoded == expected);
    test::Bytes decoded = layout.blank_arena();
    EXPECT_EQ(launch<false>(layout.runs(decoded.data()), expected), 0U);
    EXPECT_TRUE(decoded == arena);
  }

  std::mt19937 random_{1};
  std::unique_ptr<CodecBoard> board_ = std::make_unique<CodecBoard>();
};

TEST_F(SimulatedCodec, AgreesWithTheHostAtAwkwardLengths) {
  for (int kind = 0; kind < test::kKindsOfContents; kind++) {
    for (const std::size_t bytes : test::kAwkwardLengths) {
      SCOPED_TRACE(testing::Message() << kind << ", " << bytes << " bytes");
      if (bytes == 0) continue;
      compare_with_host(test::make_contents(static_cast<test::Contents>(kind), bytes, bytes), {bytes, bytes % 5});
    }
  }
}

TEST_F(SimulatedCodec, AgreesWithTheHostOnScatteredMessages) {
  for (int round = 0; round < 60; round++) {
    SCOPED_TRACE(round);
    const std::size_t bytes = 1 + random_() % 20000;
    const auto kind = static_cast<test::Contents>(round % test::kKindsOfContents);
    compare_with_host(test::make_contents(kind, bytes, round), {bytes, random_});
  }
}

TEST_F(SimulatedCodec, AgreesWithTheHostOnDamagedEncodings) {
  for (int round = 0; round < 400; round++) {
    const std::size_t bytes = 1 + random_() % (round % 4 == 0 ? 9000 : 1500);
    const auto kind = static_cast<test::Contents>(round % test::kKindsOfContents);
    test::Bytes encoded = test::damage(test::encode_on_host(test::make_contents(kind, bytes, round)), bytes, random_);
    if (!codec::sizes_agree(encoded.size(), bytes)) continue;
    const test::Scattering layout(bytes, 0);
    test::Bytes by_host = layout.blank_arena();
    test::Bytes by_kernel = layout.blank_arena();
    const bool valid = codec::decode(encoded, layout.runs(by_host.data())).ok();
    ASSERT_EQ(launch<false>(layout.runs(by_kernel.data()), encoded) == 0, valid) << round;
    ASSERT_TRUE(!valid || by_kernel == by_host) << round;
  }
}

}  // namespace
}  // namespace railyard::memory::cuda

#endif
