#include "tools/bench/nic_checks.h"

#include <gmock/gmock.h>

namespace railyard::bench {
namespace {

using diagnose::Nic;
using diagnose::NicTraffic;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::uint64_t kGB = 1'000'000'000;

NicTraffic card(std::string name, std::uint64_t gigabytes, Nic::Kind kind = Nic::Kind::hardware) {
  return {{.name = std::move(name), .kind = kind, .up = true, .line_gbytes_per_s = 12.5}, gigabytes * kGB, 0};
}

/// What is said of `gigabytes` that the engine claims to have spread over `rails` in 10 s.
std::vector<std::string> findings(std::uint64_t gigabytes, const std::vector<std::string>& rails,
                                  std::vector<NicTraffic> nics, Measurement m = {.transport = "tcp", .seconds = 10},
                                  std::optional<double> gpu_limit = {}) {
  m.bytes = gigabytes * kGB;
  m.gbytes_per_s = static_cast<double>(gigabytes) / m.seconds;
  for (const auto& rail : rails) m.rails.push_back({rail, "", m.transport, "up", m.bytes / rails.size()});
  check_nics(m, {m.seconds, std::move(nics)}, gpu_limit);
  std::vector<std::string> said;
  said.reserve(m.findings.size());
  for (const Finding& finding : m.findings) said.push_back((finding.warning ? "! " : "") + finding.message);
  return said;
}

TEST(NicChecks, ASoundRunIsGivenAsAShareOfLineRate) {
  EXPECT_THAT(findings(230, {"eth1", "eth2"}, {card("eth1", 116), card("eth2", 116)}),
              ElementsAre(HasSubstr("2 NICs moved"), "92% of line rate, 25.0 GB/s (200 Gb/s)"));
}

TEST(NicChecks, CompressedBytesAreJudgedByWhatWasOnTheWire) {
  Measurement m{.transport = "tcp", .bytes = 300 * kGB, .seconds = 10, .gbytes_per_s = 30};
  m.rails = {{.name = "eth1", .transport = "tcp", .bytes = m.bytes, .saved_bytes = 200 * kGB}};
  check_nics(m, {m.seconds, {card("eth1", 101)}}, {});
  ASSERT_EQ(m.findings.size(), 2U);
  EXPECT_THAT(m.findings[0].message, HasSubstr("compressed to"));
  EXPECT_THAT(m.findings[1].message, HasSubstr("80% of line rate"));
}

TEST(NicChecks, BytesThatTheCountersDidNotSeeDidNotCrossANic) {
  EXPECT_THAT(findings(2850, {"eth1"}, {card("eth1", 0)}), ElementsAre(HasSubstr("! these bytes did not cross a NIC")));
}

TEST(NicChecks, LoopbackAndTheLocalTransportDoNotCrossANic) {
  const auto denied = ElementsAre(HasSubstr("! these bytes did not cross a NIC"));
  EXPECT_THAT(findings(100, {"lo"}, {card("lo", 100, Nic::Kind::loopback), card("eth1", 100)}), denied);
  EXPECT_THAT(findings(100, {"ipc"}, {card("eth1", 100)}, {.transport = "local", .seconds = 10}), denied);
}

TEST(NicChecks, AShortRunIsNotCondemnedByCountersThatLag) {
  EXPECT_THAT(findings(1, {"eth1"}, {card("eth1", 0)}, {.transport = "tcp", .seconds = 0.1}),
              ElementsAre(HasSubstr("--seconds 5")));
}

TEST(NicChecks, IdleNicsAreCountedWhetherOrNotTheyBecameRails) {
  const std::vector nics = {card("eth1", 100), card("eth2", 0), card("eth3", 0), card("eth4", 0)};
  const auto warned = Contains("! only 1 of 4 NICs carried traffic");
  EXPECT_THAT(findings(100, {"eth1", "eth2", "eth3", "eth4"}, nics), warned);
  EXPECT_THAT(findings(100, {"eth1"}, nics), warned);
  const Measurement chosen{.params = {.engine = {.rails = "eth1"}}, .transport = "tcp", .seconds = 10};
  EXPECT_THAT(findings(100, {"eth1"}, nics, chosen), Not(Contains(HasSubstr("only"))));
  const Measurement small{.params = {.size_bytes = 64 * kKiB}, .transport = "tcp", .seconds = 10};
  EXPECT_THAT(findings(100, {"eth1", "eth2"}, nics, small), Not(Contains(HasSubstr("only"))));
}

TEST(NicChecks, ARateAboveTheLineIsFlaggedUnlessItRanBothWays) {
  EXPECT_THAT(findings(200, {"eth1"}, {card("eth1", 200)}), Contains(HasSubstr("! this is more than the NICs'")));
  const Measurement both{.params = {.both_ways = true}, .transport = "tcp", .seconds = 10};
  EXPECT_THAT(findings(200, {"eth1"}, {card("eth1", 200)}, both), Contains("80% of line rate, 12.5 GB/s (100 Gb/s)"));
}

TEST(NicChecks, RdmaTrafficIsReadFromThePortAndNotItsInterface) {
  NicTraffic port = card("mlx5_0", 100, Nic::Kind::rdma);
  port.nic.netdev = "eth1";
  for (const char* rail : {"eth1", "mlx5_0", "mlx5_0-rdm"}) {
    EXPECT_THAT(findings(100, {rail}, {card("eth1", 0), port}), Contains("80% of line rate, 12.5 GB/s (100 Gb/s)"))
        << rail;
  }
}

TEST(NicChecks, AMissingCounterIsNotZero) {
  NicTraffic silent = card("rxe0", 0, Nic::Kind::rdma);
  silent.tx_bytes.reset();
  EXPECT_THAT(findings(100, {"rxe0"}, {silent}), ElementsAre(HasSubstr("rxe0 has no byte counters")));
}

TEST(NicChecks, PcieLimitsAreNamed) {
  NicTraffic narrow = card("eth1", 70);
  narrow.nic.pcie = diagnose::Pcie{.current = {8, 8}, .narrowest = {8, 8}};
  EXPECT_THAT(findings(70, {"eth1"}, {narrow}), Contains(HasSubstr("! the NICs' PCIe links carry only 7.88 GB/s")));
  EXPECT_THAT(findings(70, {"eth1"}, {narrow}, {.transport = "tcp", .seconds = 10}, 4),
              Contains(HasSubstr("! this is more than the GPUs' PCIe links")));
}

}  // namespace
}  // namespace railyard::bench
