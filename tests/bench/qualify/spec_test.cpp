#include "tools/expect/spec.h"

#include <gmock/gmock.h>

#include "support/results.h"
#include "support/sysroot.h"

namespace railyard::bench {
namespace {

TEST(AcceptanceSpec, AMistakeIsNamedWithItsLine) {
  const std::pair<const char*, const char*> wrong[] = {
      {"version = 2", "s.toml, line 1: this release reads acceptance specs of version 1"},
      {"[gpus]\ncont = 8", "line 2: there is no key 'cont'; the nearest is 'count'"},
      {"[gpu]\ncount = 8", "line 1: there is no key 'gpu'; the nearest is 'gpus'"},
      {"gpus = 8", "'gpus' must be written [gpus]"},
      {"rail_gbits_per_s = 8", "must be under [rates]"},
      {"[rates]\nnodes = 8", "must be above the first table"},
      {"[ports]\ncount = -1", "'count' must be a whole number"},
      {"[ports]\ngbits_per_s = '400G'", "a number of Gb/s"},
      {"[rates]\nrail_gbits_per_s = nan", "a number of Gb/s"},
      {"[ports]\nlink_layer = 'infinband'", "the nearest is 'infiniband'"},
      {"rails = 'a,^b'", "line 1: rails: "},
      {"[ports\n", "line 1: this is not TOML"},
  };
  for (const auto& [text, words] : wrong) {
    EXPECT_TRUE(test::fails(parse_spec(text, "s.toml"), Code::invalid_argument, words)) << text;
  }
}

TEST(AcceptanceSpec, OneWrittenFromAGoodNodeReadsBackPassesItAndFailsAWorseOne) {
  test::Sysroot root;
  root.add_reference_machine();
  const auto system = [&] {
    return test::must(diagnose::SystemInfo::collect(root.path(), {{"RAILYARD_RAILS", "^a'\"b\\"}}));
  };
  const Spec spec = spec_from(system(), PairRates{100, 25});
  EXPECT_EQ(test::must(parse_spec(format_spec(spec), "s.toml")), spec);
  EXPECT_EQ(spec.ports, 4);
  EXPECT_EQ(spec.rail_gbits_per_s, 150);

  const auto failures = [&] {
    diagnose::Checks checks;
    check_hardware(system(), spec, checks);
    std::string text;
    for (const diagnose::Check& check : checks)
      text += check.health == diagnose::Health::failed ? check.evidence + "\n" : "";
    return text;
  };
  EXPECT_EQ(failures(), "");
  root.remove("/dev/nvidia3");
  root.write("/sys/class/infiniband/mlx5_7/ports/1/rate", "100 Gb/sec (2X HDR)");
  EXPECT_EQ(
      failures(),
      "the spec asks for 4 NVIDIA H100 GPUs, and it has 3\n"
      "the spec asks for 4 InfiniBand RDMA ports of 200 Gb/s, and it has 3; these fall short: mlx5_7 (100 Gb/s)\n");
  root.remove("/sys/class/infiniband");
  EXPECT_THAT(failures(), ::testing::HasSubstr("RDMA ports of 200 Gb/s, and it has 0"));
}

}  // namespace
}  // namespace railyard::bench
