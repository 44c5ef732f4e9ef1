#include "conformance/conformance.h"
#include "datapath/workers.h"

namespace railyard::test {

std::vector<Way> on_each_memory(const Way& way, bool mixed) {
  std::vector<Way> ways{way};
  ways[0].name += "Host";
  for (const GpuKind kind : {GpuKind::fake, GpuKind::cuda}) {
    ways.push_back({way.name + to_string(kind), way.config, way.prepare, kind, 0, 0, way.workers});
    if (mixed)
      ways.push_back({way.name + to_string(kind) + "ToHost", way.config, way.prepare, kind, 0, kHost, way.workers});
  }
  return ways;
}

void Conformance::SetUp() {
  const Way& way = GetParam();
  if (way.gpu) {
    if (*way.gpu == GpuKind::cuda && !memory::devices().count())
      GTEST_SKIP() << "this machine has no GPU that CUDA can use";
    gpu_ = must(make_test_gpu(*way.gpu, 1 + std::max({0, way.device_a, way.device_b})));
  }
  if (way.prepare) {
    auto prepared = way.prepare();
    if (!prepared && prepared.error().code == Code::unavailable) GTEST_SKIP() << prepared.error().message;
    prepared_ = must(std::move(prepared));
  }
#ifdef __SANITIZE_THREAD__
  engine::Workers::override_limit(4);  // On two cores there would be one, and no race between workers to find.
#else
  engine::Workers::override_limit(way.workers);
#endif
  pair_.emplace(way.config);
}

TEST_P(Conformance, TheStatisticsNameTheTransportAndCountTheBytes) {
  constexpr std::size_t kBytes = 3'000'001;
  const Region from = must(a().register_memory(on_a(pattern(kBytes, 1)).buffer()));
  const Region to = must(b().register_memory(on_b(pattern(kBytes, 2)).buffer()));
  finish(to_b().write(from, to.descriptor()));

  const PeerStats stats = to_b().stats();
  EXPECT_EQ(stats.transport, GetParam().config.transport);
  EXPECT_FALSE(stats.reason.empty());
  EXPECT_EQ(stats.bytes_sent, kBytes);
  EXPECT_EQ(stats.wire_bytes_sent < kBytes, GetParam().config.compress == "on");
  EXPECT_EQ(stats.encrypted, GetParam().config.encrypt.value_or(false));
  EXPECT_EQ(stats.transfers_completed, 1U);
  for (const RailStats& rail : stats.rails) {
    EXPECT_TRUE(rail.transport == stats.transport || rail.bytes_sent == 0) << rail.name;
    EXPECT_EQ(rail.failures, 0U) << rail.name;
    EXPECT_EQ(rail.bad_chunks, 0U) << rail.name;
  }
}

}  // namespace railyard::test
