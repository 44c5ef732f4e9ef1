#include <deque>

#include "base/log.h"
#include "doubles/fake_devices.h"
#include "doubles/netplugin/a3_machine.h"
#include "transport/netplugin/engines.h"

namespace railyard::test {
namespace {

using plugin::Mode;

class PluginTransferTest : public GpuTest {};

TEST_P(PluginTransferTest, EachVersionMovesEachKindOfMemory) {
  for (int version = 6; version <= 12; version++) {
    SCOPED_TRACE(version);
    const PluginPair pair(version);
    EXPECT_TRUE(pair.moves(0, 0, 3 * kMiB + 1));
    EXPECT_TRUE(pair.moves(kHost, 0, 700'001));
    EXPECT_TRUE(pair.moves(0, kHost, 700'001));
    EXPECT_TRUE(pair.moves(kHost, kHost, 1));
    EXPECT_GE(pair.plugin->received_bytes[0], 3 * kMiB + 1'400'000);
    EXPECT_EQ(pair.rail_failures(), 0U);
  }
}

TEST_P(PluginTransferTest, ScatteredUnalignedBlocksChangeExactlyTheirBytes) {
  for (const Mode mode : {Mode::unpack, Mode::direct, Mode::host}) {
    const PluginPair pair(12, {.mode = mode});
    const Tensor from(pair.a, 0, 8 * kMiB);
    const Tensor to(pair.b, 0, 8 * kMiB);
    std::mt19937 random(5);
    std::vector<Span> spans;
    Bytes expected = to.initial();
    for (std::size_t at = 3; at < 7 * kMiB; at += spans.back().count * spans.back().remote_stride) {
      const std::size_t bytes = 1 + random() % std::array{7, 300, 20'000}[random() % 3];
      const Span span{random() % (7 * kMiB), at, bytes, 1 + random() % 9, bytes + random() % 50, bytes + random() % 9};
      for (std::size_t i = 0; i < span.count; i++) {
        std::memcpy(&expected[at + i * span.remote_stride], &from.initial()[span.local_offset + i * span.local_stride],
                    bytes);
      }
      spans.push_back(span);
    }
    std::shuffle(spans.begin(), spans.end(), random);
    must(must(pair.peer.write(from.region(), to.region().descriptor(), spans)).wait(kPatience));
    EXPECT_TRUE(to.holds(expected));
  }
}

TEST_P(PluginTransferTest, AWindowWiderThanThePluginsDepthIsHeldToIt) {
  for (const auto& [version, depth] : {std::pair(6, 8U), std::pair(7, 16U)}) {
    const PluginPair pair(version, {}, {.transport = "netplugin", .channels = 1, .chunk_bytes = 4096, .window = 64});
    ASSERT_TRUE(pair.moves(0, 0, 1));
    const Tensor from(pair.a, 0, kMiB);
    const Tensor to(pair.b, 0, kMiB);
    pair.plugin->silent_nics = 1;
    const Transfer transfer = pair.start_write(from, to);
    EXPECT_TRUE(eventually([&, wanted = depth] { return pair.plugin->most_requests == wanted; }));
    pair.plugin->silent_nics = 0;
    must(transfer.wait(kPatience));
    EXPECT_TRUE(to.holds(from.initial()));
  }
}

RY_TEST_ON_EACH_GPU(PluginTransferTest);

class PluginTest : public ::testing::Test {
 protected:
  void SetUp() override {
    set_log_sink([this](LogLevel /*level*/, std::string_view line) {
      const std::lock_guard lock(mutex_);
      log_ += std::string(line) + '\n';
    });
  }
  void TearDown() override { set_log_sink({}); }

  std::string logged() {
    const std::lock_guard lock(mutex_);
    return log_;
  }

  FakeDevices gpus{8};

 private:
  std::mutex mutex_;
  std::string log_;
};

TEST_F(PluginTest, EachOfEightGpusReceivesOnItsOwnNicFromAnyGpu) {
  const A3Machine a3;
  const PluginPair pair(7, {.nics = a3.nics()}, {.transport = "netplugin", .channels = 2, .chunk_bytes = 64 * kKiB});
  const auto bytes_of = [](int gpu) { return (gpu + 1) * 64 * kKiB; };
  std::deque<std::pair<Tensor, Tensor>> tensors;
  std::vector<Transfer> transfers;
  for (int from = 0; from < 8; from++) {
    for (int to = 0; to < 8; to++) {
      tensors.emplace_back(Tensor(pair.a, from, bytes_of(to)), Tensor(pair.b, to, bytes_of(to)));
      transfers.push_back(pair.start_write(tensors.back().first, tensors.back().second));
    }
  }
  for (const Transfer& transfer : transfers) must(transfer.wait(kPatience));
  for (const auto& [from, to] : tensors) EXPECT_TRUE(to.holds(from.initial()));
  for (int nic = 0; nic < 4; nic++) {
    const std::size_t payload = 8 * (bytes_of(2 * nic) + bytes_of(2 * nic + 1));
    EXPECT_NEAR(pair.plugin->received_bytes[nic], payload, 64) << "tokens apart, on NIC " << nic;
  }
  EXPECT_EQ(logged(), "");
}

TEST_F(PluginTest, AProcessThatUsesOneGpuOpensNoOther) {
  const A3Machine a3;
  const PluginPair pair(7, {.nics = a3.nics()});
  EXPECT_THAT(gpus.opened(), ::testing::IsEmpty());
  EXPECT_TRUE(pair.moves(5, 5, 4 * kMiB));
  const Tensor near(pair.a, 5, kMiB);
  const Tensor far(pair.b, 5, kMiB);
  must(must(pair.peer.read(near.region(), far.region().descriptor())).wait(kPatience));
  EXPECT_TRUE(near.holds(far.initial()));
  EXPECT_THAT(gpus.opened(), ::testing::ElementsAre(5));
}

TEST_F(PluginTest, AGpuWhoseNicIsLeftOutIsRefusedAndNotGuessedAt) {
  const A3Machine a3;
  const PluginPair pair(7, {.nics = a3.nics()}, {.rails = "^eth3", .transport = "netplugin"});
  EXPECT_TRUE(pair.moves(4, 0, kMiB));
  const Tensor from(pair.a, 0, kMiB);
  const Tensor to(pair.b, 4, kMiB);
  const Result<Transfer> started = pair.peer.write(from.region(), to.region().descriptor());
  EXPECT_TRUE(fails(started ? started->wait(kPatience) : Status(started.error()), Code::unavailable));
  EXPECT_TRUE(to.holds(to.initial()));
}

TEST_F(PluginTest, AllChannelsOpenTogetherAtTheFirstTransferAndShareABuffer) {
  const PluginPair pair;
  const Tensor from(pair.a, 0, 100);
  const Tensor to(pair.b, 0, 100);
  pair.plugin->silent_nics = 1;
  const Transfer transfer = pair.start_write(from, to);
  EXPECT_TRUE(eventually([&] { return pair.plugin->accepts_under_way == 4; }));
  pair.plugin->silent_nics = 0;
  must(transfer.wait(kPatience));
  EXPECT_TRUE(eventually([&] { return pair.plugin->received_bytes[0] == 100 + 4 * 16; }));
  const std::lock_guard lock(pair.plugin->mutex);
  EXPECT_EQ(pair.plugin->registered_buffers.size(), 2U) << "one for each engine";
}

TEST_F(PluginTest, AnIdleEngineDoesNotPollThePlugin) {
  const PluginPair pair;
  EXPECT_TRUE(pair.moves(0, 0, 4 * kMiB));
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = pair.plugin->tests;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return pair.plugin->tests == before;
  }));
}

TEST_F(PluginTest, APluginThatBlocksInAcceptAndPushesBackWorksBothWays) {
  const PluginPair pair(6, {.mode = Mode::host, .accept_blocks = true});
  pair.plugin->pushes_back = true;
  const Tensor out(pair.a, kHost, 8 * kMiB);
  const Tensor in(pair.a, kHost, 8 * kMiB);
  const Tensor written(pair.b, kHost, 8 * kMiB);
  const Tensor fetched(pair.b, kHost, 8 * kMiB);
  const Transfer write = pair.start_write(out, written);
  must(must(pair.peer.read(in.region(), fetched.region().descriptor())).wait(kPatience));
  must(write.wait(kPatience));
  EXPECT_TRUE(written.holds(out.initial()));
  EXPECT_TRUE(in.holds(fetched.initial()));
  EXPECT_THAT(gpus.opened(), ::testing::IsEmpty());
}

TEST_F(PluginTest, GpuMemoryIsRegisteredAsADmaBufWhereThePluginTakesOne) {
  const PluginPair pair(9, {.mode = Mode::direct});
  EXPECT_TRUE(pair.moves(0, 1, kMiB));
  EXPECT_GE(pair.plugin->dmabuf_registrations, 2);
}

TEST_F(PluginTest, APluginThatRefusesGpuMemoryGetsPinnedMemoryAndTheUserAWarning) {
  const PluginPair pair(9, {.mode = Mode::direct, .refuses_gpu_memory = true});
  EXPECT_TRUE(pair.moves(0, 0, 2 * kMiB));
  EXPECT_THAT(logged(), ::testing::ContainsRegex("goes through the host.*cannot reach GPU memory"));
}

TEST_F(PluginTest, AnUnusablePluginIsAnErrorWhenAskedForAndAWarningUnderAuto) {
  const std::tuple<std::string, Code, const char*> cases[] = {
      {"absent", Code::invalid_argument, "libnccl-net-absent.so"},
      {built_plugin("unknown"), Code::version, "railyard knows 6 to 12"},
      {TestPlugin(7, {.unpack_version = 9}).path(), Code::version, "unpack version 9"},
      {TestPlugin(7, {.init_fails = true}).path(), Code::system, "init of the net plugin"},
  };
  for (const auto& [path, code, words] : cases) {
    EXPECT_TRUE(
        fails(Engine::create({.listen = "127.0.0.1", .transport = "netplugin", .net_plugin = path}), code, words));
    EXPECT_THAT(logged(), ::testing::Not(::testing::HasSubstr(words)));
    const Engine a = must(Engine::create({.listen = "127.0.0.1", .net_plugin = path}));
    const Engine b = must(Engine::create({.listen = "127.0.0.1", .net_plugin = path}));
    EXPECT_THAT(logged(), ::testing::HasSubstr(words));
    const Tensor from(a, kHost, kMiB);
    const Tensor to(b, kHost, kMiB);
    must(must(must(a.connect(b.address())).write(from.region(), to.region().descriptor())).wait(kPatience));
    EXPECT_TRUE(to.holds(from.initial()));
  }
}

// Faults.

const std::vector<plugin::Nic> kTwoNics{{"net0", "127.0.0.1"}, {"net1", "127.0.0.2"}};

TEST_F(PluginTest, ASilentNicsChunksGoElsewhereAndNeverLandLate) {
  const PluginPair pair(7, {.nics = kTwoNics});
  ASSERT_TRUE(eventually([&] { return pair.moves(0, 0, 4 * kMiB) && pair.plugin->received_bytes[1] > kMiB; }));
  const Tensor first(pair.a, 0, 16 * kMiB);
  const Tensor second(pair.a, 0, 16 * kMiB);
  const Tensor to(pair.b, 0, 16 * kMiB);
  pair.plugin->silent_nics = 0b10;
  ASSERT_TRUE(eventually([&] { return must(pair.start_write(first, to).wait(kPatience)), pair.rail_failures() > 0; }));
  EXPECT_TRUE(to.holds(first.initial()));

  must(pair.start_write(second, to).wait(kPatience));
  const std::uint64_t before = pair.plugin->received_bytes[1];
  pair.plugin->silent_nics = 0;
  EXPECT_TRUE(eventually([&] { return pair.moves(0, 0, 2 * kMiB) && pair.plugin->received_bytes[1] > before + kMiB; }))
      << "the NIC is taken back";
  EXPECT_TRUE(to.holds(second.initial()));
}

TEST_F(PluginTest, SocketsThatBreakWithoutAnErrorAreReplaced) {
  const PluginPair pair(7, {}, {.transport = "netplugin", .channels = 1});
  ASSERT_TRUE(pair.moves(0, 0, 4 * kMiB));
  pair.plugin->breaks[0]++;
  EXPECT_TRUE(pair.moves(0, 0, 8 * kMiB));
  EXPECT_GE(pair.rail_failures(), 1U);
  EXPECT_THAT(logged(), ::testing::HasSubstr("net plugin: a data socket failed: Broken pipe"));
}

TEST_F(PluginTest, ABadListOfFragmentsMovesNoByteAndItsChunkIsSentAgain) {
  using plugin::Corruption;
  for (const Corruption corruption : {Corruption::too_many, Corruption::overlap, Corruption::gap,
                                      Corruption::past_the_message, Corruption::past_the_bounce_buffer}) {
    const PluginPair pair(7, {}, {.transport = "netplugin", .channels = 1});
    ASSERT_TRUE(pair.moves(0, 0, 1));
    const Tensor from(pair.a, 0, 100'000);
    const Tensor to(pair.b, 0, 100'100);
    pair.plugin->corruption = corruption;
    must(pair.start_write(from, to).wait(kPatience));
    Bytes expected = to.initial();
    std::copy(from.initial().begin(), from.initial().end(), expected.begin());
    EXPECT_TRUE(to.holds(expected));
    EXPECT_EQ(pair.rail_failures(), 1U);
  }
}

TEST_F(PluginTest, AConnectionWithoutTheTokenCarriesNothingAndFailsNoRail) {
  const PluginPair pair(7, {}, {.transport = "netplugin", .channels = 1});
  pair.plugin->forges_first_message = true;
  EXPECT_TRUE(pair.moves(0, 0, kMiB));
  EXPECT_EQ(pair.plugin->received_bytes[0], 2 * 16 + kMiB);
  EXPECT_EQ(pair.rail_failures(), 0U);
}

TEST_F(PluginTest, ReceivesAreReleasedOnlyAfterTheirKernelAndASlowGpuFailsNoRail) {
  const PluginPair pair;
  ASSERT_TRUE(pair.moves(kHost, 0, 4 * kMiB));
  const Tensor from(pair.a, kHost, 4 * kMiB);
  const Tensor to(pair.b, 0, 4 * kMiB);
  gpus.pause_copies();
  const Transfer transfer = pair.start_write(from, to);
  EXPECT_TRUE(fails(transfer.wait(Seconds(2.5)), Code::timeout));
  gpus.resume_copies();
  must(transfer.wait(kPatience));
  EXPECT_TRUE(to.holds(from.initial()));
  EXPECT_EQ(pair.rail_failures(), 0U);
}

TEST_F(PluginTest, NothingLandsInARegionClosedWhileItsBytesAreInThePlugin) {
  for (const int device : {0, kHost}) {
    const PluginPair pair;
    ASSERT_TRUE(pair.moves(0, device, kMiB));
    const Tensor from(pair.a, 0, kMiB);
    const Tensor to(pair.b, device, kMiB);
    pair.plugin->silent_nics = 1;
    const Transfer transfer = pair.start_write(from, to);
    EXPECT_TRUE(fails(transfer.wait(Seconds(0.05)), Code::timeout));
    to.region().close();
    pair.plugin->silent_nics = 0;
    EXPECT_TRUE(fails(transfer.wait(kPatience), Code::revoked));
    EXPECT_TRUE(to.holds(to.initial()));
  }
}

TEST_F(PluginTest, AFailedUnpackFailsItsTransfer) {
  const PluginPair pair;
  ASSERT_TRUE(pair.moves(kHost, 0, kMiB));
  const Tensor from(pair.a, kHost, kMiB);
  const Tensor to(pair.b, 0, kMiB);
  gpus.fail_copies();
  EXPECT_TRUE(fails(pair.start_write(from, to).wait(kPatience), Code::device));
}

TEST_F(PluginTest, WithEveryNicSilentATransferFailsAndTheEngineCloses) {
  const PluginPair pair(7, {}, {.transport = "netplugin", .peer_timeout = Seconds(1.5)});
  pair.plugin->silent_nics = 1;
  const Tensor from(pair.a, 0, kMiB);
  const Tensor to(pair.b, 0, kMiB);
  EXPECT_TRUE(fails(pair.start_write(from, to).wait(kPatience), Code::deadline));
}

TEST(NetPluginAndEncryption, ItIsNotUsedOnceEitherSideAsks) {
  const TestPlugin plugin(7, {});
  const auto create = [&](Config config) {
    config.listen = "127.0.0.1";
    config.net_plugin = plugin.path();
    return must(Engine::create(config));
  };
  const Engine forced = create({.transport = "netplugin"});
  const Engine encrypting = create({.encrypt = true});
  const Peer peer = must(forced.connect(encrypting.address()));
  const Tensor from(forced, kHost, kMiB);
  const Tensor to(encrypting, kHost, kMiB);
  EXPECT_TRUE(fails(outcome(peer.write(from.region(), to.region().descriptor())), Code::unavailable,
                    "not netplugin: it cannot encrypt, which the peer asks for"));
  EXPECT_TRUE(to.holds(to.initial()));
}

}  // namespace
}  // namespace railyard::test
