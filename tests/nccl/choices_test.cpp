// What the plugin decides before it moves a byte: whether to serve, on which interfaces, and what its handle says.
#include <gmock/gmock.h>

#include "base/scoped_environment.h"
#include "nccl/deferral.h"
#include "nccl/handle.h"
#include "nccl/interfaces.h"
#include "nccl/net.h"
#include "railyard/engine.h"
#include "support/results.h"
#include "support/sysroot.h"

namespace railyard::nccl {
namespace {

using test::must;
using ::testing::ElementsAre;
using ::testing::Field;

std::string path_deferred_to(const test::Sysroot& root, const Variables& variables = {}) {
  const auto deferral = find_deferral(must(Machine::detect(root.path())), variables, root.path());
  return deferral ? deferral->path : "none";
}

TEST(NcclDeferral, ItStandsAsideOnlyForAPortThatNcclWouldUse) {
  test::Sysroot root;
  root.add_interface("eth0", "pci0000:00/0000:01:00.0");
  root.add_hca("rxe0", "", -1, "Ethernet");
  EXPECT_EQ(path_deferred_to(root), "none");

  root.add_hca("mlx5_0", "pci0000:00/0000:02:00.0", 0);
  root.add_hca("mlx5_1", "pci0000:00/0000:03:00.0", 0, "Ethernet");
  EXPECT_EQ(path_deferred_to(root), "InfiniBand on mlx5_0");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_IB_DISABLE", "0"}}), "InfiniBand on mlx5_0");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_IB_HCA", "=mlx5_1:1"}}), "RoCE on mlx5_1");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_IB_HCA", "^mlx5"}}), "none");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_IB_DISABLE", "1"}}), "none");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_NET", "Railyard"}}), "none");

  root.write("/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
  EXPECT_EQ(path_deferred_to(root), "RoCE on mlx5_1");
  root.remove("/dev/infiniband/uverbs2");
  EXPECT_EQ(path_deferred_to(root), "none");
}

TEST(NcclDeferral, EfaAndTcpxCountWhateverIsSaidOfInfiniBand) {
  test::Sysroot root;
  root.add_hca("rdmap0", "pci0000:00/0000:02:00.0", 0, "Unspecified");
  root.write("/sys/devices/pci0000:00/0000:02:00.0/vendor", "0x1d0f");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_IB_DISABLE", "1"}}), "EFA on rdmap0");
  EXPECT_EQ(path_deferred_to(root, {{"NCCL_FASTRAK_IFNAME", "eth1"}}), "GPUDirect-TCPXO");
  EXPECT_EQ(path_deferred_to(root, {{"RAILYARD_ENCRYPT", "0"}}), "EFA on rdmap0");
  EXPECT_EQ(path_deferred_to(root, {{"RAILYARD_ENCRYPT", "1"}}), path_deferred_to(root, {{"NCCL_NET", "railyard"}}));
  root.write("/tmp/rx_rule_manager", "");
  EXPECT_EQ(path_deferred_to(root), "GPUDirect-TCPX");
}

TEST(NcclInterfaces, TheyFollowRailyardsListAndThenNccls) {
  const std::vector<std::string> present{"eth0", "eth1", "eth10", "docker0"};
  const auto chosen = [&](const Variables& variables) { return must(choose_interfaces(present, variables)); };
  EXPECT_THAT(chosen({}), ElementsAre("eth0", "eth1", "eth10"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "ib,eth1"}}), ElementsAre("eth1", "eth10"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "=eth1"}}), ElementsAre("eth1"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "^lo,eth1"}}), ElementsAre("eth0"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "lo"}}), ElementsAre("lo"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "eth0"}, {"RAILYARD_RAILS", "=eth10"}}), ElementsAre("eth10"));
  EXPECT_THAT(chosen({{"NCCL_SOCKET_IFNAME", "eth0"}, {"RAILYARD_RAILS", "mlx5_0"}}), ElementsAre("eth0"));
  EXPECT_TRUE(test::fails(choose_interfaces(present, {{"NCCL_SOCKET_IFNAME", "ib"}}), Code::invalid_argument, "eth10"));
}

TEST(NcclInterfaces, NcclIsToldWhereEachWorkingNicIsAndTheirMeanSpeed) {
  const auto devices = devices_for({{"eth0", "/near", 25000}, {"eth1", "/down", 1000, false}, {"eth2", "/far", 5000}});
  const auto at = [](const char* path) { return Field(&Device::pci_path, path); };
  EXPECT_THAT(devices, ElementsAre(at("/near"), at("/far"), at("/near"), at("/far")));
  EXPECT_THAT(devices, ::testing::Each(Field(&Device::mbits_per_s, 15000)));

  std::vector<Interface> many(32);
  for (std::size_t i = 0; i < many.size(); i++) many[i] = {fmt::format("eth{}", i), i < 16 ? "/near" : "/far", 1000};
  const auto sample = devices_for(many);
  EXPECT_EQ(sample.size(), 16U);
  EXPECT_EQ(std::ranges::count(sample, "/far", &Device::pci_path), 8);
  EXPECT_EQ(sample.back().mbits_per_s, 2000);
}

TEST(NcclHandle, ItKeepsTheSecretAndTheFirstAddressesOfAnyNumberOfNics) {
  for (const bool v6 : {false, true}) {
    wire::Ticket whole{{UINT64_MAX, UINT64_MAX - 1, 65535, "127.0.0.1"}};
    whole.secret.fill(0xab);
    std::vector<std::string> names;
    for (int i = 1; i <= 32; i++) {
      names.insert(names.begin(), fmt::format("eth{}", i));
      whole.endpoints.addresses.push_back({names[0], v6 ? fmt::format("fd77::{}", i) : fmt::format("10.0.0.{}", i), 8});
    }
    const Invitation invitation = must(parse_handle(make_handle(whole, names, UINT64_MAX - 2)));
    const wire::Ticket shortened = must(wire::parse_ticket(invitation.ticket));
    EXPECT_EQ(invitation.connection, UINT64_MAX - 2);
    EXPECT_EQ(shortened.secret, whole.secret);
    EXPECT_EQ(shortened.endpoints.incarnation, UINT64_MAX);
    EXPECT_EQ(shortened.endpoints.port, 65535);
    ASSERT_EQ(shortened.endpoints.addresses.size(), v6 ? 3U : 8U);
    EXPECT_EQ(shortened.endpoints.addresses[0].address, v6 ? "fd77::32" : "10.0.0.32");
  }
}

TEST(NcclPluginAsATransport, AnEngineRefusesIt) {
  ScopedEnvironment variables;
  variables.set("NCCL_NET", "railyard");
  variables.set("NCCL_NET_PLUGIN", test::nccl::built_library());
  EXPECT_TRUE(test::fails(Engine::create({.listen = "127.0.0.1", .transport = "netplugin"}), Code::unavailable,
                          "railyard's own plugin for NCCL"));
}

}  // namespace
}  // namespace railyard::nccl
