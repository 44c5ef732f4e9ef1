#include "tools/doctor/remote/perftest.h"

#include "support/results.h"
#include "tools/diagnose/child.h"
#include "tools/suite/commands.h"

namespace railyard::bench {
namespace {

using test::fails;
using test::must;

Machine two_cards() {
  Machine machine;
  const std::vector<Gid> gids = {{0, "fe80::1", "RoCE v2"}, {3, "10.0.0.1", "RoCE v2"}};
  machine.nics.emplace_back().ports = {{"mlx5_0", 1, "ACTIVE", "InfiniBand"}, {"mlx5_0", 2, "ACTIVE", "InfiniBand"}};
  machine.nics.emplace_back().ports = {{"mlx5_1", 1, "ACTIVE", "Ethernet", 400, gids}};
  return machine;
}

Result<std::vector<std::string>> options_for(const std::string& port, const transport::verbs::Settings& settings = {}) {
  const std::vector<Case> cases = must(load_suite("hardware")).cases;
  Params work = must(perftest_work(cases.back()));
  work.engine.rails = port;
  return perftest_options(work, two_cards(), settings);
}

TEST(Perftest, ItTakesThePortAndTheRoceSettingsThatRailyardTakes) {
  using diagnose::shell_line;
  EXPECT_EQ(shell_line(must(options_for("mlx5_0:2"))), "-F -d mlx5_0 -i 2 -s 1048576 -t 16 -D 2");
  EXPECT_EQ(shell_line(must(options_for("mlx5_1"))), "-F -d mlx5_1 -i 1 -s 1048576 -t 16 -D 2 -x 3");
  EXPECT_EQ(shell_line(must(options_for("mlx5_1", {.gid_index = 0, .traffic_class = 106}))),
            "-F -d mlx5_1 -i 1 -s 1048576 -t 16 -D 2 -x 0 --tclass 106");
}

TEST(Perftest, ANameThatIsNoPortOfThisMachineNeverReachesItsCommandLine) {
  EXPECT_TRUE(fails(options_for("--out_json"), Code::invalid_argument, "no RDMA port"));
}

TEST(Perftest, WorkThatItCannotDoIsSkipped) {
  for (const char* setting : {"op=read", "mem=cuda", "block=4KiB"})
    EXPECT_TRUE(
        fails(perftest_work(must(load_suite("hardware", {setting})).cases.back()), Code::unavailable, "ib_write"));
}

TEST(Perftest, ItsAverageIsReadAsMebibytesAndZeroIsNoResult) {
  const auto printed = [](const std::string& unit, const std::string& row) {
    return " Max inline data : 0[B]\n 1 2 3 4 5\n-----\n #bytes     #iterations    BW peak[" + unit +
           "]    BW average[" + unit + "]   MsgRate[Mpps]\n" + row + "\n-----\n";
  };
  for (const char* unit : {"MB/sec", "MiB/sec"}) {
    const PerftestFigures figures =
        must(parse_perftest_figures(printed(unit, " 1048576    10       2000.00       1000.00\t\t   0.001000")));
    EXPECT_DOUBLE_EQ(figures.gbytes_per_s, 1.048576);
    EXPECT_EQ(figures.bytes, 10 * kMiB);
  }
  EXPECT_TRUE(fails(parse_perftest_figures(printed("MB/sec", " 1048576    51    0.000000    0.000000    0.000000")),
                    Code::unavailable, "could not time"));
  EXPECT_TRUE(fails(parse_perftest_figures(printed("Gb/sec", " 1048576 10 8 8 1")), Code::protocol, "no result"));
}

}  // namespace
}  // namespace railyard::bench
