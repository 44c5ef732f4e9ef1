#include "tools/doctor/doctor.h"

#include <gmock/gmock.h>

#include "diagnose/files_root.h"
#include "support/results.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

/// A sound machine with a GPU, a RoCE card, an InfiniBand card and an Ethernet card. Each test breaks one thing.
class Doctor : public ::testing::Test {
 protected:
  static std::string place(const std::string& bus) { return "pci0000:00/0000:" + bus + ":00.0"; }
  static std::string pci(const std::string& bus) { return "/sys/devices/" + place(bus); }

  Doctor() {
    root.add_node(0, "0-7");
    root.add_node(1, "8-15");
    root.add_gpu(place("1b"), 0);
    root.add_hca("mlx5_1", place("1a"), 0, "Ethernet");
    root.add_gid("mlx5_1", 7, "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2");
    root.add_hca("mlx5_10", place("1c"), 0);
    root.add_interface("eth1", place("1a"), 0);
    root.add_interface("eth2", place("1d"), 0);
    root.fill("/sys/class/net", {{"eth1/mtu", "9000"}, {"eth2/mtu", "9000"}});
    for (const char* bus : {"1a", "1b", "1c", "1d"}) {
      root.fill(pci(bus), {{"current_link_speed", "32.0 GT/s PCIe"},
                           {"max_link_speed", "32.0 GT/s PCIe"},
                           {"current_link_width", "16"},
                           {"max_link_width", "16"}});
    }
    root.fill("/proc", {{"driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu"},
                        {"sys/kernel/osrelease", "6.1.0-59-amd64"},
                        {"sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"},
                        {"sys/net/ipv4/tcp_wmem", "4096\t16384\t4194304"},
                        {"sys/net/ipv4/conf/all/rp_filter", "0"},
                        {"self/limits", "Max locked memory         unlimited            unlimited            bytes"},
                        {"self/status", "CapEff:\t0000000000000000\nCpus_allowed_list:\t0-15"}});
    root.fill("/sys/module/nvidia_peermem", {{"version", "570"}});
  }

  /// A line for each check of at least that gravity.
  std::string found(const Variables& variables = {}, Health least = Health::warning) {
    SystemInfo system = test::must(SystemInfo::collect(root.path(), variables));
    system.ucx_names = {"UCX_TLS", "UCX_NET_DEVICES", "UCX_MAX_RMA_RAILS", "UCX_RNDV_SCHEME", "UCX_IB_NUM_PATHS"};
    system.gpu_health = health;
    for (Gpu& gpu : system.machine.gpus) {
      if (const auto* told = topology::find_by_id(health, gpu.id)) gpu.nvlinks = told->nvlinks.up;
    }
    system.statistics = statistics;
    std::string lines;
    for (const Check& check : examine(system)) {
      EXPECT_NE(check.evidence, "") << check.name;
      EXPECT_TRUE(check.health < Health::warning || !check.remedy.empty()) << check.name;
      if (check.health < least) continue;
      lines += std::string(to_string(check.health)) + " " + check.name + " " + check.subject + ": " + check.evidence +
               " -> " + check.remedy + "\n";
    }
    return lines;
  }

  /// Puts a GPU and an InfiniBand HCA on a switch of their own. Returns the folder of its upstream port.
  std::string add_switch(int bus, const std::string& hca) {
    root.add_gpu(test::Sysroot::on_switch(bus, 0), 0);
    root.add_hca(hca, test::Sysroot::on_switch(bus, 1), 0);
    const std::string port = fmt::format("pci0000:{0:02x}/0000:{0:02x}:01.0", bus);
    const std::string upstream = fmt::format("{}/0000:{:02x}:00.0", port, bus + 1);
    for (const std::string& bridge : {port, upstream, fmt::format("{}/0000:{:02x}:00.0", upstream, bus + 2),
                                      fmt::format("{}/0000:{:02x}:01.0", upstream, bus + 2)}) {
      root.add_function(bridge, 0, "0x1000", "0x060400");
      root.fill("/sys/devices/" + bridge, {{"current_link_speed", "32.0 GT/s PCIe"},
                                           {"max_link_speed", "32.0 GT/s PCIe"},
                                           {"current_link_width", "16"},
                                           {"max_link_width", "16"},
                                           {"config", std::string(63, '\0')}});
    }
    return "/sys/devices/" + upstream;
  }

  test::FilesRoot root;
  std::vector<topology::GpuHealth> health;
  std::map<std::string, DriverStatistics> statistics;
};

using ::testing::ContainsRegex;

TEST_F(Doctor, ASoundMachineWithSoundSettingsGetsNoComplaint) {
  EXPECT_EQ(found({{"NCCL_IB_HCA", "=mlx5_1:1,mlx5_10:1"},
                   {"NCCL_SOCKET_IFNAME", "eth"},
                   {"NCCL_NET_GDR_LEVEL", "PHB"},
                   {"NCCL_IB_TC", "106"},
                   {"NCCL_IB_GID_INDEX", "7"},
                   {"NCCL_P2P_DISABLE", "0"},
                   {"UCX_TLS", "rc,cuda_copy"},
                   {"UCX_NET_DEVICES", "mlx5_1:1,eth2"},
                   {"UCX_IB_NUM_PATHS", "2"},
                   {"RAILYARD_RAILS", "^eth2"}}),
            "");
  EXPECT_THAT(found({}, Health::ok), ContainsRegex("ok gpu : 1 x NVIDIA H100, driver 570.86.15"));
}

TEST_F(Doctor, AGpuWithoutItsDriverFails) {
  root.remove("/proc/driver");
  EXPECT_THAT(found(), ContainsRegex("failed gpu .*driver"));
}

TEST_F(Doctor, PortsThatAreDownOrCannotBeOpenedAreNamed) {
  root.fill("/sys/class/infiniband/mlx5_10/ports/1", {{"state", "2: INIT"}});
  EXPECT_THAT(found(), ContainsRegex("^warning ports mlx5_10:1: its state is INIT -> .*subnet manager"));
  root.remove("/dev/infiniband/uverbs0");
  EXPECT_THAT(found(), ContainsRegex("^failed ports rdma.*warning ports mlx5_1:1: .*uverbs0"));
}

TEST_F(Doctor, APortThatIsDownFailsIfItHasAnAddressIsNamedOrIsAllThatAGpuHas) {
  add_switch(0x20, "mlx5_2");
  root.fill("/sys/class/net/eth2", {{"operstate", "down"}});
  EXPECT_EQ(found(), "");
  EXPECT_THAT(found({{"RAILYARD_RAILS", "eth"}}), ContainsRegex("^failed ports eth2: it is named"));
  root.fill("/sys/class/infiniband", {{"mlx5_1/ports/1/state", "1: DOWN"}, {"mlx5_2/ports/1/state", "1: DOWN"}});
  EXPECT_THAT(found(), ContainsRegex("^failed ports mlx5_1:1: .*failed ports mlx5_2:1: "));
  EXPECT_EQ(found({{"RAILYARD_RAILS", "=mlx5_10"}}), "");
}

TEST_F(Doctor, TheMembersOfABondThatIsUpAreExaminedToo) {
  root.add_interface("eth3", place("1e"), 0);
  root.fill("/sys/class/net", {{"bond0/operstate", "up"},
                               {"bond0/bonding/slaves", "eth2 eth3"},
                               {"eth2/master", ""},
                               {"eth3/master", ""},
                               {"eth3/mtu", "9000"}});
  EXPECT_EQ(found(), "");
  root.fill("/sys/class/net", {{"eth2/statistics/rx_crc_errors", "900"}, {"eth3/operstate", "down"}});
  EXPECT_THAT(found(),
              ContainsRegex("^failed ports eth3: it is a member of bond0.*warning cable eth2: .*rx_crc_errors 900"));
}

TEST_F(Doctor, ASwitchPortThatRedirectsIsNamedAndWithoutRootNothingIsClaimed) {
  const std::string upstream = add_switch(0x20, "mlx5_2");
  EXPECT_THAT(found({}, Health::skipped), ContainsRegex("skipped acs : it needs root"));
  const auto set_control = [&](char control) {
    std::string config(4095, '\0');
    config.replace(0x100, 4, "\x01\x00\x01\x14", 4);  // error reporting, and then the next at 0x140
    config.replace(0x140, 7, std::string("\x0d\x00\x01\x00\x5f\x00", 6) + control);
    root.fill(upstream,
              {{"config", std::string(4095, '\0')}, {"0000:22:00.0/config", config}, {"0000:22:01.0/config", config}});
  };
  set_control('\x1d');
  EXPECT_THAT(found(), ContainsRegex("^warning acs : .* ports 0000:22:00.0, 0000:22:01.0 -> .*setpci"));
  set_control('\x5d');
  EXPECT_THAT(found({}, Health::info), ContainsRegex("info acs : .*ATS"));
  set_control('\0');
  EXPECT_THAT(found({}, Health::ok), ContainsRegex("ok acs"));
}

TEST_F(Doctor, AnIommuBetweenGpusIsAFaultWithoutRdmaToo) {
  add_switch(0x20, "mlx5_2");
  root.remove("/sys/class/infiniband");
  root.fill(pci("1b"), {{"iommu_group/type", "DMA-FQ"}});
  EXPECT_THAT(found(), ContainsRegex("^warning gpudirect 0000:1b:00.0: an IOMMU"));
  root.fill("/sys/class/iommu", {{"smmu3.0x05000000/uevent", ""}});
  EXPECT_EQ(found(), "");
}

TEST_F(Doctor, ANarrowOrSlowLinkAboveASwitchIsNamedOnce) {
  const std::string upstream = add_switch(0x20, "mlx5_2");
  EXPECT_EQ(found(), "");
  root.fill(upstream, {{"current_link_width", "8"}});
  EXPECT_THAT(found(),
              ContainsRegex("^warning pcie 0000:21:00.0: .*above 0000:23:00.0 and mlx5_2, .* x8 .* x16,[^\n]*\n$"));
  root.fill(upstream, {{"current_link_width", "16"}, {"current_link_speed", "16.0 GT/s PCIe"}});
  EXPECT_THAT(found(), ContainsRegex("^warning pcie 0000:21:00.0: .*16 GT/s x16"));
  root.fill(upstream, {{"../max_link_speed", "16.0 GT/s PCIe"}});
  EXPECT_EQ(found(), "") << "the processor's port can go no faster";
}

TEST_F(Doctor, AnHcaThatDiffersFromItsSiblingsIsNamed) {
  add_switch(0x20, "mlx5_2");
  add_switch(0x30, "mlx5_3");
  root.fill("/sys/class/infiniband",
            {{"mlx5_2/fw_ver", "28.1"}, {"mlx5_3/fw_ver", "28.2"}, {"mlx5_10/fw_ver", "28.1"}});
  EXPECT_THAT(found({}, Health::info), ContainsRegex("info firmware mlx5_3: it has firmware 28.2, .* 28.1"));
  root.fill("/sys/class/infiniband/mlx5_2/ports/1", {{"rate", "100 Gb/sec (2X HDR)"}});
  EXPECT_THAT(found(), ContainsRegex("^warning port_speed mlx5_2:1: it runs at 100 Gb/s, .* 200 Gb/s"));
  root.fill("/sys/class/infiniband/mlx5_3/ports/1", {{"link_layer", "Ethernet"}});
  EXPECT_THAT(found(), ContainsRegex("warning link_mode mlx5_3: it is in Ethernet mode.* GPU 2 has lost its HCA"));
}

TEST_F(Doctor, ManyErrorsOfACableAreAFaultAndAFewAreNot) {
  root.fill("/sys/class/infiniband/mlx5_10/ports/1/counters", {{"symbol_error", "3"}, {"link_downed", "1"}});
  EXPECT_EQ(found(), "");
  root.fill("/sys/class/infiniband/mlx5_10/ports/1/counters", {{"link_downed", "40"}});
  statistics["eth2"] = {{"rx_symbol_err_phy", 5000}};
  EXPECT_THAT(found(), ContainsRegex("^warning cable eth2: .*rx_symbol_err_phy 5000.*"
                                     "warning cable mlx5_10: .*symbol_error 3, link_downed 40"));
}

TEST_F(Doctor, RoceLossAndCongestionAreHeldAgainstTheTraffic) {
  const std::string port = "/sys/class/infiniband/mlx5_1/ports/1";
  root.fill(port, {{"hw_counters/out_of_sequence", "5000"}, {"counters/port_rcv_packets", "1000000"}});
  EXPECT_THAT(found(), ContainsRegex("^warning roce mlx5_1: .*out_of_sequence 5000 -> .*PFC and ECN"));
  root.fill(port, {{"counters/port_rcv_packets", "1000000000000"}, {"hw_counters/rp_cnp_handled", "5000"}});
  EXPECT_EQ(found(), "");
  root.fill(port, {{"hw_counters/rp_cnp_handled", "50000000000"}});
  EXPECT_THAT(found(), ContainsRegex("^warning roce mlx5_1: congestion"));
  root.fill(port, {{"hw_counters/roce_adp_retrans", "9000000"}});
  EXPECT_THAT(found(), ContainsRegex("^warning roce mlx5_1: it loses .*roce_adp_retrans 9000000"));
}

TEST_F(Doctor, NvLinksThatAreDownAndAFabricManagerThatIsNotRunningAreFaults) {
  add_switch(0x20, "mlx5_2");
  health = {{.id = "0000:1b:00.0", .nvlinks = {18, 0, true}}, {.id = "0000:23:00.0", .nvlinks = {18, 0, true}}};
  EXPECT_EQ(found(), "");
  health[1].nvlinks = {16, 2, true};
  EXPECT_THAT(found(), ContainsRegex("^failed nvlink 0000:23:00.0: it has 16 NVLinks up, where other GPUs have 18"));
  health[0].nvlinks = health[1].nvlinks;
  EXPECT_THAT(found(), ContainsRegex("^warning nvlink 0000:1b:00.0: 2 of its 18"));

  health.clear();
  root.fill("/proc", {{"driver/nvidia-nvswitch/devices/0000:07:00.0/information", ""}, {"1/comm", "sh"}});
  EXPECT_EQ(found(), "") << "a container cannot tell";
  root.fill("/proc", {{"1/comm", "systemd"}});
  EXPECT_THAT(found(), ContainsRegex("^failed fabric_manager .*systemctl"));
  root.fill("/proc", {{"77/comm", "nv-fabricmanage"}});
  EXPECT_EQ(found(), "");
}

TEST_F(Doctor, TheHcaThatManagesTheNvSwitchesOfAB200ShowsThatFabricManagerIsNeeded) {
  root.fill("/proc", {{"1/comm", "systemd"}});
  EXPECT_EQ(found(), "");
  root.fill(pci("1c"), {{"vpd", "SMDL=SW_MNG"}});
  EXPECT_THAT(found(), ContainsRegex("^failed fabric_manager "));
}

TEST_F(Doctor, ALowLockedMemoryLimitFailsUnlessACapabilityLiftsIt) {
  root.fill("/proc/self", {{"limits", "Max locked memory         65536                65536                bytes"}});
  EXPECT_THAT(found(), ContainsRegex("failed memlock .*64 KiB.*ulimit -l unlimited"));
  root.fill("/proc/self", {{"status", "CapEff:\t0000000000004000"}, {"uid_map", "   0    0 4294967295"}});
  EXPECT_EQ(found(), "");
  root.fill("/proc/self", {{"uid_map", "   0    100000 65536"}});
  EXPECT_THAT(found(), ContainsRegex("failed memlock .*user namespace"));
}

TEST_F(Doctor, GpuDirectTakesAModuleOrDmaBuf) {
  root.remove("/sys/module");
  EXPECT_THAT(found(), ContainsRegex("warning gpudirect .*modprobe nvidia_peermem"));
  root.fill("/proc/driver/nvidia", {{"version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15"}});
  EXPECT_EQ(found(), "");
  root.fill("/proc/sys/kernel", {{"osrelease", "5.4.0"}});
  EXPECT_THAT(found(), ContainsRegex("warning gpudirect"));
}

TEST_F(Doctor, ANarrowLinkIsAFaultAndAnIdleGpusSlowOneIsNot) {
  root.fill(pci("1b"), {{"current_link_speed", "2.5 GT/s PCIe"}});
  EXPECT_EQ(found(), "");
  health = {{.id = "0000:1b:00.0", .slow_link = true}};
  EXPECT_THAT(found(), ContainsRegex("^warning pcie 0000:1b:00.0: its link runs at 2.5 GT/s"));
  root.fill(pci("1a"), {{"current_link_width", "8"}});
  EXPECT_THAT(found(), ContainsRegex("warning pcie eth1/mlx5_1: .*32 GT/s x8 .*32 GT/s x16"));
  root.fill(pci("1d"), {{"current_link_width", "4"}, {"max_link_width", "4"}});
  EXPECT_THAT(found(), ContainsRegex("warning pcie eth2: its wire carries 25.0 GB/s .200 Gb/s.* only 15.8"));
}

TEST_F(Doctor, KernelSettingsThatSlowOrDropTrafficAreNamed) {
  root.fill("/sys/class/net/eth2", {{"mtu", "1500"}});
  root.fill("/proc/sys/net/ipv4", {{"tcp_wmem", "4096 16384 212992"}, {"conf/eth2/rp_filter", "1"}});
  EXPECT_THAT(found(),
              ContainsRegex(
                  "warning mtu .*: eth2 1500 .*warning socket_buffers .*208 KiB.*warning rp_filter : strict on eth2,"));
  root.fill("/proc/sys/net/ipv4", {{"conf/all/rp_filter", "2"}});
  EXPECT_THAT(found(), ::testing::Not(ContainsRegex("rp_filter"))) << "the larger of the two settings counts";
}

TEST_F(Doctor, ABindingToTheOtherSocketIsAFaultAndFarInterruptsAreNot) {
  root.fill(pci("1a"), {{"msi_irqs/40", "msix"}, {"msi_irqs/41", "msix"}});
  root.fill("/proc/irq", {{"40/effective_affinity_list", "3"}, {"41/smp_affinity_list", "9"}});
  EXPECT_EQ(found(), "");
  EXPECT_THAT(found({}, Health::info), ContainsRegex("info interrupts eth1/mlx5_1: .*CPUs 3,9, 1 of them outside"));
  root.fill("/proc/self", {{"status", "Cpus_allowed_list:\t8-15"}});
  EXPECT_THAT(found(), ContainsRegex("warning cpu_binding .*8-15, and none is near a GPU"));
}

TEST_F(Doctor, TheTcpxDaemonMustBeWhereThePluginLooks) {
  EXPECT_THAT(found({{"NCCL_GPUDIRECTTCPX_CTRL_DEV", "eth2"}}), ContainsRegex("failed tcpx .*tcpgpudmarxd"));
  root.fill("/run/tcpx", {{"rx_rule_manager", ""}, {"get_gpu_fd_0000:1b:00.0", ""}});
  EXPECT_THAT(found(), ContainsRegex("failed tcpx .*PREFIX=/run/tcpx"));
  EXPECT_EQ(found({{"NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX", "/run/tcpx"}}), "");
}

TEST_F(Doctor, HarmfulAndInvalidSettingsAreExplained) {
  const std::string cases[][3] = {
      {"NCCL_IB_HCA", "mlx5_1:1", "warning .*also takes mlx5_10 -> .*NCCL_IB_HCA==mlx5_1:1"},
      {"NCCL_IB_HCA", "=mlx5_9", "failed .*matches mlx5_9 -> .*mlx5_1, mlx5_10"},
      {"NCCL_IB_HCA", "=mlx5_1,=mlx5_10", "failed "},
      {"NCCL_IB_HCA", "=mlx5_1, mlx5_10", "failed .*space"},
      {"NCCL_SOCKET_IFNAME", "eth1,bond", "warning .*matches bond"},
      {"NCCL_SOCKET_IFNAMES", "eth1", "did you mean NCCL_SOCKET_IFNAME"},
      {"NCCL_NET_GDR_LEVEL", "5", "across sockets"},
      {"NCCL_NET_GDR_LEVEL", "NODE", "silently ignores"},
      {"NCCL_P2P_LEVEL", "NVL", "PCIe peer-to-peer"},
      {"NCCL_IB_GID_INDEX", "3", "mlx5_1:1 is at index 7"},
      {"NCCL_IB_DISABLE", "1", "unused"},
      {"NCCL_GPUDIRECTTCPX_TX_BINDINGS", "eth1:1-2;eth2:5", "write 5 as 5-5"},
      {"UCX_RNDV_SCHEME", "put_rail", "failed .*put_zcopy"},
      {"UCX_SRD_MAX_NUM_EPS", "256", "lowers"},
      {"UCX_TLS", "srd", "add cuda_copy"},
      {"UCX_NET_DEVICES", "mlx5_1", "write mlx5_1:1"},
      {"UCX_MAX_RMA_RAIL", "4", "did you mean UCX_MAX_RMA_RAILS"},
      {"RAILYARD_CHUNK", "1M", "did you mean RAILYARD_CHUNK_BYTES"},
      {"RAILYARD_RAILS", "ib", "failed .*matches ib"},
  };
  for (const auto& [name, value, expected] : cases)
    EXPECT_THAT(found({{name, value}}), ContainsRegex(expected)) << name;
  EXPECT_THAT(found({{"RAILYARD_KEYS", "hunter2"}}), ::testing::Not(ContainsRegex("hunter2")));
}

}  // namespace
}  // namespace railyard::diagnose
