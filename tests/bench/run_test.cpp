// Whole runs against a server in this process, on GPUs made of host memory.
#include <gmock/gmock.h>

#include <future>

#include "doubles/fake_devices.h"
#include "support/results.h"
#include "tools/bench/client.h"
#include "tools/bench/server.h"
#include "tools/soak/ring.h"
#include "tools/soak/soak.h"

namespace railyard::bench {
namespace {

using test::fails;
using test::must;
using ::testing::ElementsAre;

class BenchRun : public ::testing::Test {
 protected:
  BenchRun() {
    options_.on_listening = [this](std::uint16_t port, bool) { port_.set_value(port); };
    served_ = std::async(std::launch::async, [this] { return serve(options_); });
    target_.address = "127.0.0.1:" + std::to_string(port_.get_future().get());
  }

  ~BenchRun() override {
    stop_ = true;
    EXPECT_TRUE(served_.get());
  }

  static Params small(Op op) {
    return {.size_bytes = 300'001, .iters = 5, .warmup = 1, .op = op, .engine = {.transport = "tcp"}};
  }

  /// Sends `bytes` as a first message, and returns the answer.
  Result<Message> greet(const std::string& bytes) const {
    const Engine engine = must(Engine::create({.listen = "127.0.0.1:0", .key = "test"}));
    Conversation conversation(engine, must(engine.connect(target_.address)));
    must(conversation.peer().notify(bytes));
    return conversation.receive(Seconds(30));
  }

  test::FakeDevices gpus_{3};
  std::atomic<bool> stop_ = false;
  ServerOptions options_{.host = "127.0.0.1", .port = 0, .key = "test", .max_bytes = 64 * kMiB, .stop = &stop_};
  std::promise<std::uint16_t> port_;
  std::future<Status> served_;
  Target target_{.key = "test", .dial_timeout = Seconds(30)};
};

TEST_F(BenchRun, EachOperationRunsOnAllGpusBothWays) {
  for (const Op op : {Op::write, Op::read, Op::send}) {
    Params params = small(op);
    params.mem = {true, true};
    params.gpus.all = true;
    params.both_ways = true;
    params.inflight = 2;
    const Measurement m = must(measure(target_, params));
    EXPECT_TRUE(m.verified) << m.mismatch;
    EXPECT_THAT(m.params.gpus.server, ElementsAre(0, 1, 2));
    EXPECT_EQ(m.transfers, 2 * 3 * 5);
    EXPECT_GT(m.client.pinned_bytes, 0);
  }
}

TEST_F(BenchRun, OnlyTheChosenGpuIsOpened) {
  Params params = small(Op::write);
  params.mem = must(parse_mem("host:cuda"));
  params.gpus = must(parse_gpus("0:2"));
  params.block_bytes = 1000;
  EXPECT_TRUE(must(measure(target_, params)).verified);
  EXPECT_THAT(gpus_.opened(), ElementsAre(2));
}

TEST_F(BenchRun, TheServerSaysWhyItRefusesAndGoesOn) {
  Params params = small(Op::write);
  params.size_bytes = 65 * kMiB;
  EXPECT_TRUE(fails(measure(target_, params), Code::limit, "--max-memory"));
  params = small(Op::write);
  params.mem = {false, true};
  params.gpus.server = {3};
  EXPECT_TRUE(fails(measure(target_, params), Code::invalid_argument, "no GPU 3"));
  EXPECT_TRUE(must(measure(target_, small(Op::read))).verified);
}

TEST_F(BenchRun, TheServerChecksParametersItself) {
  const Message request{.kind = Message::Kind::request, .params = {.inflight = 0}};
  EXPECT_TRUE(fails(greet(encode(request)), Code::limit, "--inflight"));
}

TEST_F(BenchRun, ASoakOnGpusPasses) {
  Params params{.size_bytes = 200'000, .seconds = 0.5, .mem = {true, true}, .inflight = 2};
  params.engine.transport = "tcp";
  const SoakReport report = must(soak(target_, params, 1));
  EXPECT_GT(report.client.transfers, 0);
  EXPECT_GT(report.server.transfers, 0);
}

TEST(SoakRing, AByteThatChangesWhileItsBufferRestsIsCaught) {
  const Engine engine = must(Engine::create({.listen = "127.0.0.1:0"}));
  Ring ring = must(Ring::make(engine, {.size_bytes = 10'000}, kHost, 1));
  must(ring.advance(5000));
  static_cast<std::byte*>(ring.in_use().data)[4999] ^= std::byte{1};
  for (std::size_t i = 1; i < Ring::kBuffers; ++i) must(ring.advance(10'000));
  EXPECT_TRUE(fails(ring.advance(1), Code::protocol, "landed after"));
}

TEST(BenchMessage, CarriesBinaryDescriptorsAndTuningButNoFileName) {
  Message sent{.kind = Message::Kind::ready, .token = UINT64_MAX, .descriptors = {std::string("\0\xff\x80", 3), ""}};
  sent.params.engine = {.channels = 3, .net_plugin = "/tmp/plugin.so", .peer_timeout = Seconds(2.5)};
  const Message got = must(decode(encode(sent)));
  EXPECT_EQ(got.token, sent.token);
  EXPECT_EQ(got.descriptors, sent.descriptors);
  EXPECT_EQ(got.params.engine.channels, 3);
  EXPECT_EQ(got.params.engine.peer_timeout, Seconds(2.5));
  EXPECT_FALSE(got.params.engine.net_plugin);
  EXPECT_FALSE(got.params.engine.window);
}

TEST(BenchMessage, AnythingElseIsRefused) {
  EXPECT_TRUE(fails(decode(R"({"version": 2})"), Code::version, "version 2"));
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  for (const std::string& bytes :
       std::vector<std::string>{"", "[]", "{}", "\xff", R"({"version": 1, "iters": "x"})", deep}) {
    EXPECT_TRUE(fails(decode(bytes), Code::protocol));
  }
}

}  // namespace
}  // namespace railyard::bench
