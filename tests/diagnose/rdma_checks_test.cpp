#include "tools/doctor/rdma_checks.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "transport/rdma/on_verbs.h"

namespace railyard::diagnose {
namespace {

using ::testing::ElementsAre;
using Path = RdmaPortUse::Gpu;

RdmaPortUse used(std::string name, std::vector<Path> gpus = {}) {
  return {std::move(name), true, "verbs", "", false, std::move(gpus)};
}

RdmaPortUse unused(std::string name, std::string reason, bool by_design = false, bool active = true) {
  return {std::move(name), active, "", std::move(reason), by_design, {}};
}

std::vector<std::string> lines_of(const Checks& checks) {
  std::vector<std::string> lines;
  for (const Check& check : checks) {
    EXPECT_TRUE(check.health < Health::warning || !check.remedy.empty()) << check.title();
    lines.push_back(fmt::format("{} {}: {}", to_string(check.health), check.title(), check.evidence));
  }
  return lines;
}

std::vector<std::string> judged(const std::vector<RdmaPortUse>& ports) {
  Checks checks;
  judge_rdma_ports(ports, checks);
  return lines_of(checks);
}

/// A real engine, with eight GPUs in software and the double of libibverbs.
class RdmaCheck : public test::OnVerbs {
 protected:
  static std::vector<std::string> checked() {
    SystemInfo system;
    system.machine.nics.emplace_back().ports.emplace_back();
    Checks checks;
    check_rdma(system, checks);
    return lines_of(checks);
  }
};

TEST_F(RdmaCheck, EachGpuIsDirectOverItsOwnPort) {
  install({.nics = 8, .placed = true});
  const std::vector<std::string> lines = checked();
  ASSERT_EQ(lines.size(), 9);
  EXPECT_THAT(lines[0], ::testing::StartsWith("ok rdma: 8 of 8"));
  for (int gpu = 0; gpu < 8; ++gpu)
    EXPECT_EQ(lines[gpu + 1], fmt::format("ok gpudirect GPU {0}: direct over ibp{0}", gpu));
}

TEST_F(RdmaCheck, GpuMemoryThatTheNicsRefuseIsStagedWithTheCause) {
  install({.nics = 8, .placed = true, .gpu = test::VerbsDouble::Gpu::not_at_all});
  EXPECT_THAT(checked().back(), ::testing::ContainsRegex("^warning gpudirect GPU 7: staged .* over ibp7: .*peermem"));
}

TEST(RdmaPorts, OneThatIsLeftOutOnPurposeOrIsDownIsNoFaultHere) {
  EXPECT_THAT(judged({used("a"), used("b"), unused("c", "front end", true), unused("d", "down", false, false)}),
              ElementsAre("ok rdma: 2 of 4 RDMA ports are used, by verbs: a, b; 1 is not active",
                          "info rdma c: it is left out: front end"));
}

TEST(RdmaPorts, AnActiveOneThatIsUnusedWarnsWithItsCauseAndFailsIfNoneIsLeft) {
  EXPECT_THAT(judged({used("a"), unused("b", "no GID")}),
              ElementsAre("warning rdma: 1 of 2 RDMA ports are used, by verbs: a",
                          "warning rdma b: it is active and unused: no GID"));
  EXPECT_EQ(judged({unused("a", "no libibverbs")}).front(), "failed rdma: 0 of 1 RDMA ports are used");
}

TEST(RdmaPorts, AGpuIsJudgedByItsNearPortsAndIsNeverOkIfOneOfThemStages) {
  const auto direct = [](int ordinal) { return Path{ordinal, true, true, ""}; };
  const auto refused = [](int ordinal) { return Path{ordinal, false, true, "refused"}; };
  const auto far = [](int ordinal) { return Path{ordinal, false, false, "far"}; };
  EXPECT_THAT(
      judged({used("a", {direct(0), far(1), direct(2), far(3)}), used("b", {far(0), refused(1), refused(2), far(3)})}),
      ElementsAre(::testing::StartsWith("ok rdma"), "ok gpudirect GPU 0: direct over a",
                  "warning gpudirect GPU 1: staged through host memory over b: refused",
                  "warning gpudirect GPU 2: direct over a, but staged through host memory over b: refused",
                  "warning gpudirect GPU 3: staged through host memory over a, b: far"));
}

}  // namespace
}  // namespace railyard::diagnose
