// Which ports become rails, how they are addressed, and what is said of the others.
#include "transport/rdma/ports.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "transport/rdma/on_verbs.h"
#include "transport/verbs/settings.h"

namespace railyard::test {
namespace {

class VerbsPorts : public OnVerbs {
 protected:
  VerbsDouble::Path path_of_a_write() {
    EnginePair& pair = connect();
    const Regions regions(pair, kMiB);
    finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
    return verbs().latest_path();
  }

  static std::vector<std::string> uses(const char* transport = "auto") {
    std::vector<std::string> lines;
    for (const RdmaPortUse& port : make_engine("a", {.transport = transport}).rdma_ports()) {
      lines.push_back(
          fmt::format("{} {}{}{}", port.name, port.transport, port.by_design ? "by design: " : "", port.reason));
    }
    return lines;
  }
};

// Gives this thread a network of only loopback, and a boot ID that differs at each reading. So each engine that it
// makes takes the others for other machines.
bool isolate_this_thread() {
  if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    return false;
  ifreq loopback{};
  std::ranges::copy(std::string_view("lo"), loopback.ifr_name);
  loopback.ifr_flags = IFF_UP;
  return ioctl(Fd(socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &loopback) == 0 &&
         mount("/proc/sys/kernel/random/uuid", "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr) == 0;
}

TEST_F(VerbsPorts, AnotherMachineThatRdmaCannotReachIsWarnedOfOnceForEachReason) {
  install();
  static constexpr const char* kKey = "a key that the engines of this test share";
  const auto meet = [](const Engine& engine, const char* name, const char* transport) {
    const Engine other = make_engine(name, {.key = kKey, .transport = transport});
    finish(must(engine.connect(fmt::format("127.0.0.1:{}", other.port()), kPatience)).notify("hello"));
  };
  meet(make_engine("a", {.key = kKey, .transport = "auto"}), "neighbour", "tcp");
  EXPECT_THAT(warnings(), IsEmpty());

  bool isolated = false;
  std::jthread([&] {
    isolated = isolate_this_thread();
    if (!isolated) return;
    const Engine engine = make_engine("a", {.key = kKey, .transport = "auto"});
    meet(engine, "with-rdma", "auto");
    meet(engine, "without-rdma", "tcp");
    meet(engine, "likewise", "tcp");
  }).join();
  if (!isolated) GTEST_SKIP() << "making namespaces needs root";
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("carry nothing to without-rdma, since the verbs transport cannot be "
                                                "used: the peer does not offer it")));
}

TEST_F(VerbsPorts, RoceGoesByItsRoutableGid) {
  install({.roce = true});
  EXPECT_EQ(path_of_a_write().gid_index, 3);
}

TEST_F(VerbsPorts, InfiniBandNeedsNoGid) {
  install();
  EXPECT_EQ(path_of_a_write().gid_index, -1);
}

TEST_F(VerbsPorts, NcclsSettingsAreFollowed) {
  install({.roce = true});
  environment.set("NCCL_IB_GID_INDEX", "1");
  environment.set("NCCL_IB_TC", "0x6a");
  environment.set("NCCL_IB_SL", "5");
  environment.set("NCCL_IB_PKEY", "2");
  environment.set("NCCL_IB_PCI_RELAXED_ORDERING", "0");
  environment.set("NCCL_IB_HCA", "=ibp1:1:0:0");
  const VerbsDouble::Path path = path_of_a_write();
  EXPECT_EQ(std::tuple(path.gid_index, path.traffic_class, path.service_level, path.partition_index),
            std::tuple(1, 106, 5, 2));
  EXPECT_EQ(counts().nics[0].written_bytes, 0U);
  EXPECT_EQ(counts().strictly_ordered_bytes, kMiB);
  EXPECT_THAT(uses(), ElementsAre("ibp0 by design: NCCL_IB_HCA==ibp1:1:0:0 leaves it out", "ibp1 verbs"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(VerbsPorts, AWrongSettingIsNamed) {
  install({.roce = true});
  for (const auto& [name, value] : {std::pair("NCCL_IB_TC", "256"),
                                    {"NCCL_IB_SL", "fast"},
                                    {"NCCL_IB_GID_INDEX", "9"},
                                    {"NCCL_IB_PKEY", "0x8001"},
                                    {"NCCL_IB_ADDR_RANGE", "ten"},
                                    {"NCCL_IB_HCA", "mlx5"}}) {
    environment.set(name, value);
    const auto forced = Engine::create({.listen = "127.0.0.1:0", .transport = "verbs"});
    ASSERT_FALSE(forced) << name;
    EXPECT_THAT(forced.error().message, HasSubstr(name));
    const std::size_t before = warnings().size();
    EXPECT_THAT(uses(), Contains(::testing::AllOf(HasSubstr(name), ::testing::Not(HasSubstr("by design")))));
    ASSERT_EQ(warnings().size(), before + 1) << name;
    EXPECT_THAT(warnings().back(), HasSubstr(name));
    environment.set(name, {});
  }
}

TEST_F(VerbsPorts, AnActivePortWithoutADriverIsNamedOnce) {
  install().machine().add_hca("bnxt_re0", Sysroot::on_switch(0x80, 0), 0);
  EXPECT_THAT(uses(), ElementsAre("ibp0 verbs", "ibp1 verbs", HasSubstr("bnxt_re0 libibverbs has no driver for it")));
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("bnxt_re0 goes unused: libibverbs has no driver")));
}

TEST_F(VerbsPorts, APortThatCannotBeOpenedKeepsItsPlace) {
  install({.nics = 3});
  const Engine whole = make_engine("whole", {.transport = "verbs"});
  verbs().hide_device(0);
  const Engine lame = make_engine("lame", {.transport = "verbs"});
  std::vector<std::string> pairs;
  for (const RailStats& rail : must(lame.connect(whole.address(), kPatience)).stats().rails)
    pairs.push_back(rail.name + " " + rail.remote);
  EXPECT_THAT(pairs, ElementsAre("ibp1 ibp1", "ibp2 ibp2"));
}

TEST_F(VerbsPorts, AVirtualMachinesNarrowSwitchPortDoesNotMakeAnHcaAManagerOfNvswitches) {
  Sysroot& machine = install({.placed = true}).machine();
  for (const auto& [file, lanes] : {std::pair("ibp0/device", "16"), {"ibp0/device/..", "1"}, {"ibp1/device", "2"}}) {
    machine.write(fmt::format("/sys/class/infiniband/{}/max_link_width", file), lanes);
    machine.write(fmt::format("/sys/class/infiniband/{}/max_link_speed", file), "16.0 GT/s PCIe");
  }
  EXPECT_THAT(uses(), ElementsAre("ibp0 verbs", HasSubstr("ibp1 by design: it only manages the NVSwitches")));
}

TEST_F(VerbsPorts, FrontEndsAndTheHcasOfNvswitchesAreNoRails) {
  Sysroot& machine = install({.nics = 4, .placed = true}).machine();
  machine.add_hca("mlx5_front", Sysroot::on_switch(0x80, 0), 0);
  machine.add_hca("mlx5_switch", Sysroot::on_switch(0x90, 0), 0);
  machine.write("/sys/class/infiniband/mlx5_switch/device/vpd", "SMDL=SW_MNG");
  machine.add_hca("rxe0", "", 0, "Ethernet");
  EXPECT_THAT(uses(),
              ::testing::UnorderedElementsAre("ibp0 verbs", "ibp1 verbs", "ibp2 verbs", "ibp3 verbs",
                                              HasSubstr("mlx5_front by design: no GPU is near it"),
                                              HasSubstr("mlx5_switch by design: it only manages the NVSwitches"),
                                              HasSubstr("rxe0 by design: it is RDMA in software")));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(VerbsPorts, DevicesThatAPodWasNotGivenAreNoFaultUnlessItWasGivenNone) {
  Sysroot& machine = install().machine();
  machine.remove("/dev/infiniband/uverbs0");
  EXPECT_THAT(uses(), ElementsAre(HasSubstr("ibp0 by design: ibp0 cannot be opened"), "ibp1 verbs"));
  EXPECT_THAT(warnings(), IsEmpty());
  machine.remove("/dev/infiniband/uverbs1");
  EXPECT_THAT(uses(), ElementsAre(HasSubstr("ibp0 ibp0 cannot be opened"), HasSubstr("ibp1 ibp1 cannot be opened")));
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("/dev/infiniband/uverbs0 is missing")));
}

TEST_F(VerbsPorts, AskingForTheFabricOnInfiniBandGivesVerbs) {
  install();
  EXPECT_THAT(uses("fabric"), ElementsAre("ibp0 fabric", "ibp1 fabric"));
  EXPECT_THAT(uses("tcp"), ElementsAre("ibp0 by design: tcp was asked for", "ibp1 by design: tcp was asked for"));
}

TEST(VerbsGids, TheRoutableOneOfTheWantedKindWinsAndALinkLocalOneWillDo) {
  using transport::verbs::choose_gid;
  std::vector<Gid> gids{{0, "fe80::1", "IB/RoCE v1"}, {1, "fe80::1", "RoCE v2"},  {2, "10.0.0.1", "IB/RoCE v1"},
                        {3, "fd00::1", "RoCE v2"},    {4, "10.0.0.1", "RoCE v2"}, {5, "10.9.0.1", "RoCE v2"}};
  EXPECT_EQ(must(choose_gid(gids, {})).index, 4);
  EXPECT_EQ(must(choose_gid(gids, {.prefers_ipv6 = true})).index, 3);
  EXPECT_EQ(must(choose_gid(gids, {.roce_v1 = true})).index, 2);
  EXPECT_EQ(must(choose_gid(gids, {.address_range = topology::Subnet::parse("10.9.0.0/16")})).index, 5);
  gids.resize(2);
  EXPECT_EQ(must(choose_gid(gids, {})).index, 1);
  EXPECT_TRUE(fails(choose_gid({}, {}), Code::unreachable, "no GID"));
}

}  // namespace
}  // namespace railyard::test
