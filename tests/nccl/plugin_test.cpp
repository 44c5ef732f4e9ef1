// The plugin on loopback, called as NCCL calls it.
#include <dlfcn.h>
#include <netinet/in.h>

#include <future>
#include <numeric>
#include <set>

#include "nccl/ranks.h"

namespace railyard::test::nccl {
namespace {

using abi::Outcome;
using ::testing::Each;
using ::testing::HasSubstr;

constexpr std::size_t kLarge = 512 << 10;

std::size_t entries_in(const char* path) {
  return std::distance(std::filesystem::directory_iterator(path), std::filesystem::directory_iterator());
}

void test_until_done(Endpoint& end, void* request) {
  until([&] { return end.test(request).has_value(); });
}

class EachVersion : public Ranks, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Nccl, EachVersion, ::testing::Range(8, 13), ::testing::PrintToStringParamName());

TEST_P(EachVersion, ShowsDistinctDevicesForHostMemoryAndLogsItsRails) {
  Net& net = new_rank(GetParam());
  EXPECT_EQ(net.name, "railyard");
  std::set<std::string> names;
  std::set<std::uint64_t> guids;
  for (const NetDevice& device : net.devices()) {
    EXPECT_EQ(device.memory_kinds, abi::kHostMemory);
    EXPECT_EQ(device.max_grouped_receives, 1);
    EXPECT_EQ(device.mbits_per_s, 10000);
    names.insert(device.name);
    guids.insert(device.guid);
  }
  EXPECT_THAT(names, ::testing::Contains("lo"));
  EXPECT_EQ(names.size(), net.devices().size());
  EXPECT_EQ(guids.size(), names.size());
  EXPECT_THAT(logged_lines(), HasSubstr("over TCP on the rails lo\n"));
}

TEST_P(EachVersion, MovesEverySizeUnderEachProtocolWithAProxyThreadForEachRank) {
  Net& first = new_rank(GetParam());
  Communicator both(first, new_rank(GetParam()), GetParam());
  auto other = std::async(std::launch::async, [&] { until([&] { return both.b.progress(72); }); });
  until([&] { return both.a.progress(72); });
  other.get();
  EXPECT_EQ(both.a.receiving.back().done(), 72U);
}

// Version 8 cannot mark a receive as polled, so there every one must be taken for that.
TEST_P(EachVersion, NothingReachesAPolledBufferUntilTheWholeMessageHasBeenChecked) {
  Net& first = new_rank(GetParam());
  Pipe pipe(first, new_rank(GetParam()));
  pipe.move(kLarge);  // From now on a receive is offered as it is posted, and its send needs no further call.
  std::ranges::fill(pipe.out->words(), 7);
  void* const receive = pipe.in->post(0, 2 * kLarge, true);
  test_until_done(*pipe.out, pipe.out->post(0, kLarge));
  EXPECT_THAT(pipe.in->words(), Each(0U));
  EXPECT_EQ(pipe.in->test(receive), kLarge);
  EXPECT_EQ(std::ranges::count(pipe.in->words(), 7U), kLarge / 8);
}

using NcclPlugin = Ranks;

TEST_F(NcclPlugin, WithEncryptionAndAKeyNoSecretGoesThroughNccl) {
  variables.set("RAILYARD_ENCRYPT", "1");
  variables.set("RAILYARD_COMPRESS", "on");
  variables.set("RAILYARD_KEY", "a key");
  Net& first = new_rank();
  Communicator(first, new_rank()).move(36);
  EXPECT_THAT(logged_lines(), HasSubstr("over encrypted TCP"));

  abi::Handle handle;
  void* const listener = first.listen(handle);
  variables.set("RAILYARD_KEY", std::nullopt);
  Net& keyless = new_rank();
  EXPECT_ANY_THROW(until([&] { return keyless.connect(handle) != nullptr; }));
  EXPECT_THAT(logged_lines(), HasSubstr("the other rank has RAILYARD_KEY"));
  first.close_listen(listener);
}

TEST_F(NcclPlugin, WithEncryptionAndAKeyARankDialsNobodyWhoLacksTheKey) {
  variables.set("RAILYARD_KEY", std::nullopt);
  Net& stranger = new_rank();
  abi::Handle handle;
  void* const listener = stranger.listen(handle);
  variables.set("RAILYARD_ENCRYPT", "1");
  variables.set("RAILYARD_KEY", "a key");
  Net& rank = new_rank();
  EXPECT_THROW(until([&] { return rank.connect(handle) != nullptr; }), NetError);
  EXPECT_THAT(logged_lines(), HasSubstr("another secret"));
  stranger.close_listen(listener);
}

// NCCL passes over a plugin whose `init` fails, or that cannot describe a device, and goes on in the clear.
TEST_F(NcclPlugin, OneThatMustEncryptAndCannotStartLeavesNcclNoOtherNetwork) {
  variables.set("RAILYARD_ENCRYPT", "1");
  variables.set("NCCL_SOCKET_IFNAME", "=nosuch0");
  Net& net = new_rank();
  EXPECT_FALSE(net.devices().empty());
  abi::Handle handle;
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "before its init had succeeded", [&] { net.listen(handle); }));
}

TEST_F(NcclPlugin, ASimpleReceiveIsWrittenInPlaceUnlessNcclHasStoppedMarkingThePolledOnes) {
  for (const bool marks : {true, false}) {
    variables.set("NCCL_NET_OPTIONAL_RECV_COMPLETION", marks ? std::nullopt : std::optional("0"));
    Net& net = new_rank();
    Pipe pipe(net, net);
    pipe.move(kLarge);
    std::ranges::fill(pipe.out->words(), 7);
    void* const receive = pipe.in->post(0, kLarge);
    test_until_done(*pipe.out, pipe.out->post(0, kLarge));
    EXPECT_EQ(pipe.in->words()[0], marks ? 7U : 0U);
    EXPECT_EQ(pipe.in->test(receive), kLarge);
  }
}

TEST_F(NcclPlugin, OddSizesAtOddAddressesArriveWhole) {
  Net& net = new_rank();
  Pipe pipe(net, net);
  std::iota(pipe.out->words().begin(), pipe.out->words().end(), 0x0102030405060708);
  for (const bool polled : {false, true}) {
    for (const std::size_t offset : {0, 3}) {
      for (const int size : {1, 131, 32769, 100003}) {
        std::ranges::fill(pipe.in->words(), 0);
        EXPECT_EQ(pipe.finish(pipe.out->post(1, size), pipe.in->post(offset, kLarge, polled)), size);
        EXPECT_TRUE(std::ranges::equal(pipe.out->bytes().subspan(1, size), pipe.in->bytes().subspan(offset, size)));
        EXPECT_EQ(pipe.in->bytes()[offset + size], std::byte{0});
      }
    }
  }
}

TEST_F(NcclPlugin, TheThirtyThirdRequestIsAskedToComeAgain) {
  Net& net = new_rank();
  Pipe pipe(net, net);
  std::vector<std::pair<void*, void*>> requests(32);
  for (auto& [send, receive] : requests) {
    send = pipe.out->post(0, 8);
    receive = pipe.in->post(0, 8);
    ASSERT_TRUE(send != nullptr && receive != nullptr);
  }
  EXPECT_EQ(pipe.out->post(0, 8), nullptr);
  EXPECT_EQ(pipe.in->post(0, 8), nullptr);
  for (auto& [send, receive] : requests) pipe.finish(send, receive);
  EXPECT_EQ(pipe.move(8), 8);
}

TEST_F(NcclPlugin, ASenderWaitsOnceItIsFarAheadOfItsReceives) {
  Net& first = new_rank();
  Net& second = new_rank();
  Pipe pipe(first, second);
  for (std::size_t i = 0; i < 64; i++) {
    pipe.out->words()[i] = i + 1;
    test_until_done(*pipe.out, pipe.out->post(8 * i, 8));
  }
  void* const held = pipe.out->post(0, 8);
  Pipe(first, second).move(8);  // Whatever had been sent before this has been acknowledged.
  EXPECT_EQ(pipe.out->test(held), std::nullopt);
  for (std::size_t i = 0; i < 64; i++) {
    test_until_done(*pipe.in, pipe.in->post(0, 8));
    ASSERT_EQ(pipe.in->words()[0], i + 1);
  }
  EXPECT_EQ(pipe.finish(held, pipe.in->post(0, 8)), 8);
}

// In such an exchange the proxy threads take the link over from the engines, and hold their acknowledgements back.
TEST_F(NcclPlugin, ASendFinishesThoughItsReceiverStopsCallingAfterAQuickExchange) {
  Net& first = new_rank();
  Net& second = new_rank();
  Pipe there(first, second);
  Pipe back(second, first);
  for (int round = 0; round < 5; round++) {
    std::vector<std::pair<Pipe*, void*>> sends;
    for (std::uint64_t i = 1; i <= 40; i++) {
      Pipe& pipe = i % 2 == 0 ? there : back;
      pipe.out->words()[i] = i;
      sends.emplace_back(&pipe, pipe.out->post(8 * i, 8));
      test_until_done(*pipe.in, pipe.in->post(0, 8));
      ASSERT_EQ(pipe.in->words()[0], i);
    }
    for (; !sends.empty(); sends.pop_back()) test_until_done(*sends.back().first->out, sends.back().second);
  }
}

TEST_F(NcclPlugin, AMessageLargerThanItsReceiveFailsBothEndsAndWritesNothing) {
  Net& net = new_rank();
  for (const auto& sizes : {std::pair<std::size_t, std::size_t>{16, 8}, {kLarge, 8}, {2 * kLarge, kLarge}}) {
    Pipe pipe(net, net);
    std::ranges::fill(pipe.out->words(), 7);
    const std::string words = fmt::format("has {} bytes, and its receive has room for {}", sizes.first, sizes.second);
    void* const receive = pipe.in->post(0, sizes.second);
    EXPECT_TRUE(
        fails_with(Outcome::invalid_usage, words, [&] { pipe.finish(pipe.out->post(0, sizes.first), receive); }));
    if (sizes.first == 16) {
      EXPECT_TRUE(fails_with(Outcome::remote, words, [&] { test_until_done(*pipe.out, pipe.out->post(0, kLarge)); }));
    } else {
      EXPECT_TRUE(fails_with(Outcome::remote, words, [&] { test_until_done(*pipe.in, receive); }));
    }
    EXPECT_THAT(pipe.in->words(), Each(0U));
  }
}

TEST_F(NcclPlugin, ARankThatStoodAsideFailsTheFirstConnectWithTheRemedy) {
  Net& net = new_rank();
  // The handles of NCCL's verbs and sockets begin with the listener's address.
  const sockaddr_in listener{.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  abi::Handle foreign;
  std::memcpy(foreign.bytes.data(), &listener, sizeof listener);
  ::testing::internal::CaptureStderr();
  for (const char* words : {"stood aside", "NCCL_NET=railyard"})
    EXPECT_TRUE(fails_with(Outcome::invalid_argument, words, [&] { net.connect(foreign); }));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("NCCL_NET=railyard"));

  // NCCL refuses an address of an unknown family, so that rank fails at once on a handle of ours too.
  abi::Handle own;
  void* const listening = net.listen(own);
  sa_family_t family = 0;
  std::memcpy(&family, own.bytes.data(), sizeof family);
  EXPECT_GT(family, AF_MAX);
  own.bytes[3]++;
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "different release", [&] { net.connect(own); }));
  net.close_listen(listening);
}

TEST_F(NcclPlugin, WrongArgumentsAreRefusedByName) {
  Net& net = new_rank();
  const Connected ends = connect(net, net);
  Endpoint out(net, ends.sender, true, kLarge);
  Endpoint in(net, ends.receiver, false, kLarge);
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "host memory only",
                         [&] { net.register_memory(ends.sender, out.bytes(), abi::kCudaMemory); }));
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "outside the memory", [&] { out.post(8, kLarge); }));
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "outside the memory", [&] { in.post(8, kLarge); }));
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "at most 2147483647", [&] { out.post(0, std::size_t{1} << 31); }));
}

TEST_F(NcclPlugin, AHandleWithAnotherSecretConnectsNobody) {
  Net& listening = new_rank();
  Net& stranger = new_rank();
  abi::Handle handle;
  void* const listener = listening.listen(handle);
  handle.bytes[50] ^= 1;  // within the secret, however long the numbers before it are
  EXPECT_TRUE(fails_with(Outcome::system, "cannot connect", [&] { until([&] { return stranger.connect(handle); }); }));
  EXPECT_EQ(listening.accept(listener), nullptr);
  listening.close_listen(listener);
}

TEST_F(NcclPlugin, AnInterfaceListThatMatchesNothingFailsInit) {
  variables.set("NCCL_SOCKET_IFNAME", "nosuch");
  EXPECT_TRUE(fails_with(Outcome::invalid_argument, "NCCL_SOCKET_IFNAME=nosuch leaves no", [&] { new_rank(); }));
}

TEST_F(NcclPlugin, WhatWasSentBeforeItsSenderClosedIsStillReceived) {
  Net& first = new_rank();
  Pipe pipe(first, new_rank());
  pipe.out->words()[0] = 42;
  test_until_done(*pipe.out, pipe.out->post(0, 8));
  pipe.out.reset();
  test_until_done(*pipe.in, pipe.in->post(0, 8));
  EXPECT_EQ(pipe.in->words()[0], 42U);
  EXPECT_TRUE(
      fails_with(Outcome::remote, "destroyed or aborted", [&] { test_until_done(*pipe.in, pipe.in->post(0, 8)); }));
}

// Each end frees its memory with requests in flight, so the sanitizers see any late access.
TEST_F(NcclPlugin, AnAbortedCommunicatorFailsItsPeerAndSparesTheOthers) {
  Net& first = new_rank();
  Net& second = new_rank();
  Communicator bystander(first, second);
  for (std::uint64_t round = 0; round < 12; round++) {
    Communicator aborted(first, second, round);
    until([&] {
      aborted.a.progress(UINT64_MAX);
      aborted.b.progress(UINT64_MAX);
      return aborted.a.sending.front().done() >= 2 * round;
    });
    round % 2 == 0 ? aborted.a.sending.clear() : aborted.a.receiving.clear();
    EXPECT_TRUE(fails_with(Outcome::remote, "closed", [&] { until([&] { return aborted.b.progress(UINT64_MAX); }); }));
    bystander.move(4);
  }
}

TEST_F(NcclPlugin, HundredsOfCommunicatorsAndReloadsShareOneEngine) {
  variables.set("RAILYARD_CHANNELS", "1");  // so that the number of sockets and workers settles at once
  const std::string paths[] = {new_copy(), new_copy()};
  const auto one_communicator = [&](int version) {
    Net first(paths[0], version);
    Net second(paths[1], version);
    Pipe pipe(first, second, 64 << 10);
    EXPECT_EQ(pipe.move(8), 8);
    EXPECT_EQ(pipe.move(64 << 10), 64 << 10);
  };
  one_communicator(8);
  const std::size_t threads = entries_in("/proc/self/task");
  const std::size_t descriptors = entries_in("/proc/self/fd");
  for (int i = 0; i < 300; i++) one_communicator(8 + i % 5);
  EXPECT_LE(entries_in("/proc/self/task"), threads + 2);
  EXPECT_LE(entries_in("/proc/self/fd"), descriptors + 8);
}

TEST_F(NcclPlugin, SeveralProxyThreadsShareOneEngine) {
  Net& first = new_rank();
  Net& second = new_rank();
  const auto one_communicator = [&](std::uint64_t seed) {
    Communicator both(first, second, seed);
    both.move(24);
    return both.b.receiving.front().done();
  };
  std::vector<std::future<std::uint64_t>> proxies(3);
  for (std::size_t i = 0; i < proxies.size(); i++)
    proxies[i] = std::async(std::launch::async, one_communicator, 10 * i);
  for (auto& proxy : proxies) EXPECT_EQ(proxy.get(), 24U);
}

TEST_F(NcclPlugin, OnTcpxNcclFindsTheMachinesOwnPluginInItsPlaceUnlessItIsForced) {
  const std::string own = built_library("libnccl-net-test.so");
  folder.write("/rx_rule_manager", "");
  variables.set("NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX", folder.path());
  const auto found_through_railyard = [&](const std::string& others, const char* symbol) {
    const std::string path = new_copy();
    variables.set("NCCL_NET_PLUGIN", path + "," + others);
    return dlsym(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), symbol);
  };
  const auto name_in = [](void* table) { return table != nullptr ? *static_cast<const char**>(table) : "none"; };
  EXPECT_STREQ(name_in(found_through_railyard(own, "ncclNetPlugin_v11")), "railyard");
  EXPECT_STREQ(name_in(found_through_railyard(own, "ncclNetPlugin_v7")), "none");

  variables.set("NCCL_NET", std::nullopt);
  for (const char* symbol : {"ncclNetPlugin_v7", "ncclNetPlugin_v11"}) {
    void* const theirs = dlsym(dlopen(own.c_str(), RTLD_NOW | RTLD_LOCAL), symbol);
    ASSERT_NE(theirs, nullptr);
    EXPECT_EQ(found_through_railyard(own, symbol), theirs);
  }
}

}  // namespace
}  // namespace railyard::test::nccl
