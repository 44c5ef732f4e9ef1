// The local transport in a process that has no file descriptor left.
#include <dlfcn.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "doubles/fake_devices.h"
#include "transport/local/apart.h"
#include "transport/local/ends.h"

namespace railyard::test {
namespace {

// Takes all but `spare` of this process's descriptors while it lives. The hard limit stays lowered for good.
class Shortage {
 public:
  explicit Shortage(std::size_t spare) {
    const rlimit limit{256, 256};
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) throw std::runtime_error("cannot lower the limit of open files");
    while (Fd taken{eventfd(0, EFD_CLOEXEC)}) taken_.push_back(std::move(taken));
    taken_.resize(taken_.size() - spare);
  }

 private:
  std::vector<Fd> taken_;
};

// Both ends of a channel, driven by one thread in place of the engine. An end that fails is stopped and destroyed.
class Ends final : transport::ChunkSource, transport::ChunkSink {
 public:
  explicit Ends(transport::local::EngineState& engine, bool gpus = false)
      : sender_(make_sender(engine, std::make_shared<transport::local::RailState>(gpus, false))),
        receiver_(make_receiver(engine, std::make_shared<transport::local::RailState>(gpus, false))) {}

  void pump() {
    const transport::Readiness always{.readable = true};
    turn(receiver_, to_receiver_, to_sender_, [&] { return receiver_->pump(*this, always); });
    turn(sender_, to_sender_, to_receiver_, [&] { return sender_->pump(*this, always); });
  }
  bool pump_until(const std::function<bool()>& holds) {
    return eventually([&] {
      pump();
      return holds();
    });
  }

  const transport::Outgoing* chunk = nullptr;
  bool open = false;
  bool fell_back = false;
  std::vector<Status> failures;

 private:
  using Notes = std::deque<std::string>;

  template <class End, class Pump>
  void turn(std::unique_ptr<End>& end, Notes& incoming, Notes& outgoing, const Pump& pump_end) {
    if (!end) return;
    outgoing_ = &outgoing;
    Status health;
    for (; health && !incoming.empty(); incoming.pop_front()) health = end->take_note(incoming.front());
    if (health) {
      const auto activity = pump_end();
      if (activity) return;
      health = activity.error();
    }
    failures.push_back(health);
    EXPECT_EQ(end->stop(), transport::Stopping::fenced);
    end.reset();
  }

  void send_note(std::string note) override { outgoing_->push_back(std::move(note)); }
  void opened() override { open = true; }
  const transport::Outgoing* next() override { return std::exchange(chunk, nullptr); }
  void sent() override {}
  void finished(wire::Verdict /*verdict*/) override {}
  void unreachable(std::string /*reason*/) override { fell_back = true; }
  void alive() override {}
  Result<const transport::Payload*> begin(const wire::ChunkHeader& /*header*/) override { return nullptr; }
  void end(wire::Verdict /*failure*/) override {}
  std::optional<wire::Verdict> take_verdict() override { return {}; }
  void landed(std::uint64_t /*bytes*/) override {}

  std::unique_ptr<transport::Sender> sender_;
  std::unique_ptr<transport::Receiver> receiver_;
  Notes to_sender_;
  Notes to_receiver_;
  Notes* outgoing_ = nullptr;
};

class LocalDescriptors : public ::testing::Test {
 protected:
  void SetUp() override {
    if (dlsym(RTLD_DEFAULT, "__ubsan_handle_dynamic_type_cache_miss") != nullptr) {
      GTEST_SKIP() << "UndefinedBehaviorSanitizer needs descriptors of its own to check a virtual call";
    }
  }

  static void in_child_process(const std::function<void()>& body) {
    fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      EXPECT_NO_THROW(body());
      fflush(nullptr);
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  static void expect_the_cause_to_be_named(const Ends& ends) {
    for (const Status& failure : ends.failures) EXPECT_TRUE(fails(failure, Code::limit, "no file descriptor"));
    EXPECT_FALSE(ends.fell_back);
  }

  // `refuse` makes the driver fail at one end, as it does when it can open no descriptor.
  static void expect_both_gpu_ends_to_fail(void (FakeDevices::*refuse)()) {
    in_child_process([&] {
      FakeDevices devices;
      (devices.*refuse)();
      const Block source(0, pattern(100, 1));
      const auto grant = std::make_shared<memory::Grant>(must(memory::Layout::make({source.buffer()})), Access::read);
      const transport::Outgoing chunk{.header = {.bytes = 100, .extents = {{0, 100}}},
                                      .payload = {grant, {{source.memory().get(), 100}}},
                                      .remote_device = 0};
      transport::local::EngineState engine;
      must(engine.gpus.prepare(0));
      Ends ends(engine, true);
      ASSERT_TRUE(ends.pump_until([&] { return ends.open; }));
      const Shortage shortage(0);
      ends.chunk = &chunk;
      EXPECT_TRUE(ends.pump_until([&] { return ends.failures.size() == 2 || ends.fell_back; }));
      expect_the_cause_to_be_named(ends);
    });
  }
};

}  // namespace

// Opening takes five: the listener, the sender's socket and shared memory, and the receiver's copies of those two.
TEST_F(LocalDescriptors, EachStepOfOpeningAChannelFailsWithLimitAndNoOtherError) {
  in_child_process([] {
    transport::local::EngineState engine;
    for (std::size_t spare = 0; spare <= 5; spare++) {
      SCOPED_TRACE(spare);
      const Shortage shortage(spare);
      Ends ends(engine);
      for (int round = 0; round < 5; round++) ends.pump();
      EXPECT_EQ(ends.open, spare == 5);
      EXPECT_EQ(ends.failures.empty(), spare == 5);
      expect_the_cause_to_be_named(ends);
    }
  });
}

TEST_F(LocalDescriptors, ASenderThatCannotShareGpuMemoryFailsBothEndsWithLimit) {
  expect_both_gpu_ends_to_fail(&FakeDevices::refuse_sharing);
}

TEST_F(LocalDescriptors, AReceiverThatCannotMapGpuMemoryFailsBothEndsWithLimit) {
  expect_both_gpu_ends_to_fail(&FakeDevices::refuse_mapping);
}

TEST_F(LocalDescriptors, AShortageWhileTheEngineStartsDoesNotSwitchTheTransportOff) {
  in_child_process([] {
    const memory::KeyTable keys;
    const Shortage shortage(0);
    EXPECT_TRUE(transport::local::open({.keys = keys}));
    EXPECT_TRUE(fails(transport::local::open({.keys = keys, .forced = true}), Code::limit, "no file descriptor"));
  });
}

TEST_F(LocalDescriptors, OnceTheShortageHasPassedTheRailWorksAndWasNeverBlamed) {
  static constexpr std::size_t kBytes = 100'000;
  const auto exchange = [](Party& party, std::optional<Shortage>& shortage, const Region& region,
                           const std::string& remote) {
    const Transfer early = must(party.peer().write(region, remote, {{0, kBytes, kBytes}}));
    std::ignore = early.wait(Seconds(0.25));  // long enough for the channel to be tried
    party.swap();
    shortage.reset();
    std::ignore = outcome(early);
    finish(party.peer().write(region, remote, {{0, kBytes, kBytes}}));
    party.swap();
    const PeerStats stats = party.peer().stats();
    EXPECT_EQ(stats.transport, "local");
    for (const RailStats& rail : stats.rails) EXPECT_EQ(rail.failures, 0U) << rail.name;
  };
  for (const std::size_t spare : {0, 2, 3, 4}) {
    const auto role = [&](Party& party) {
      const Block& block = party.block(pattern(2 * kBytes, 1));
      const Region region = party.region(block.buffer());
      std::optional<Shortage> shortage;
      if (party.peer().name() == "a") shortage.emplace(spare);
      exchange(party, shortage, region, party.swap(region.descriptor()));
      EXPECT_TRUE(same_bytes(block.load(), pattern(kBytes, 1) + pattern(kBytes, 1)));
    };
    Apart{}.run(role, role);
  }
}

}  // namespace railyard::test
