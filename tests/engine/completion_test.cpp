// The ways in which a transfer's end can be learnt, what it holds until then, and the limits on what may be queued.
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <future>

#include "base/units.h"
#include "support/engines.h"

namespace railyard::test {
namespace {

bool polls_readable(int fd, int timeout_ms) {
  pollfd entry{fd, POLLIN};
  return poll(&entry, 1, timeout_ms) == 1;
}

// Address space that costs nothing until it is touched.
Buffer mapped(std::size_t bytes, int protection = PROT_READ | PROT_WRITE) {
  void* data = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT_NE(data, MAP_FAILED);
  return {.data = data, .bytes = bytes, .owner = {data, [bytes](void* start) { munmap(start, bytes); }}};
}

TEST(Completion, AWaitThatRunsOutDoesNotCancel) {
  EnginePair pair;
  const Transfer receive = must(pair.to_a.recv(pair.block(kHost, "....").buffer()));
  EXPECT_TRUE(fails(receive.wait(Seconds(0.01)), Code::timeout));
  EXPECT_FALSE(receive.done());
  finish(pair.to_b.send(pair.block(kHost, "ab").buffer()));
  finish(receive);
  receive.cancel();
  EXPECT_TRUE(receive.done() && receive.wait().ok());
}

TEST(Completion, ACancelledSendOrReceiveTakesNoMessage) {
  EnginePair pair;
  const Block& into = pair.block(kHost, pattern(50'000, 0));
  const Transfer unwanted_receive = must(pair.to_a.recv(into.buffer()));
  unwanted_receive.cancel();
  const auto unwanted_send =
      pair.to_b.send(pair.block(kHost, pattern(50'000, 1)).buffer(), 0, {.deadline = Seconds(0.01)});
  EXPECT_TRUE(fails(unwanted_receive.wait(), Code::cancelled));
  EXPECT_TRUE(fails(outcome(unwanted_send), Code::deadline));
  finish(pair.to_b.send(pair.block(kHost, "ok").buffer()));
  finish(pair.to_a.recv(into.buffer()));
  EXPECT_TRUE(same_bytes(into.load(), "ok" + pattern(50'000, 0).substr(2)));
}

TEST(Completion, ACallbackMayWaitForOtherTransfersAndCloseTheEngine) {
  std::promise<bool> called;
  EnginePair pair;
  const Transfer receive = must(pair.to_a.recv(pair.block(kHost, "x").buffer()));
  receive.on_done([&](const Status& status) {
    const bool answered = status.ok() && outcome(pair.to_a.notify("thanks")).ok();
    pair.b.close();
    called.set_value(answered);
  });
  finish(pair.to_b.send(pair.block(kHost, "y").buffer()));
  EXPECT_TRUE(called.get_future().get());
  bool at_once = false;
  receive.on_done([&](const Status&) { at_once = true; });
  EXPECT_TRUE(at_once);
}

TEST(Completion, TheDescriptorIsReadableWhileSomethingWaits) {
  EnginePair pair;
  EXPECT_FALSE(polls_readable(pair.b.event_fd(), 0));
  const Transfer receive = must(pair.to_a.recv(pair.block(kHost, "x").buffer(), 0, {.post_event = true}));
  finish(pair.to_b.send(pair.block(kHost, "y").buffer()));
  ASSERT_TRUE(polls_readable(pair.b.event_fd(), 60'000));
  finish(pair.to_b.notify("n"));
  EXPECT_EQ(must(pair.b.events()).at(0).transfer->id(), receive.id());
  EXPECT_TRUE(polls_readable(pair.b.event_fd(), 0));
  EXPECT_EQ(must(pair.b.notifications()).size(), 1U);
  EXPECT_FALSE(polls_readable(pair.b.event_fd(), 0));
}

TEST(Completion, ClosingTheEngineWakesItsWaiters) {
  const Engine engine = make_engine("e");
  auto accepting = std::async(std::launch::async, [&] { return engine.accept(); });
  auto listening = std::async(std::launch::async, [&] { return engine.notifications({}); });
  engine.close();
  EXPECT_TRUE(fails(accepting.get(), Code::closed));
  EXPECT_TRUE(fails(listening.get(), Code::closed));
}

TEST(Completion, ALongExchangeOfSmallMessagesKeepsItsOrderAndLeavesNoSendWaiting) {
  EnginePair pair;
  constexpr std::uint32_t kRounds = 2000;
  const auto play = [](const Peer& peer, bool serves) {
    for (std::uint32_t round = 0, ball = 0; round < kRounds; round++) {
      const Buffer buffer{&ball, sizeof ball};
      if (serves) ball = round;
      finish(serves ? peer.send(buffer) : peer.recv(buffer));
      finish(serves ? peer.recv(buffer) : peer.send(buffer));
      ASSERT_EQ(ball, round);
    }
  };
  const std::jthread other(play, pair.to_a, false);
  play(pair.to_b, true);
}

TEST(Completion, ASendThatWasAnsweredSucceedsThoughItsEngineClosesAtOnce) {
  constexpr int kRounds = 200;
  for (int attempt = 0; attempt < 5; attempt++) {
    EnginePair pair;
    const std::jthread echo([&pair] {
      char ball = 0;
      for (int round = 0; round < kRounds; round++) {
        finish(pair.to_a.recv({&ball, 1}));
        must(pair.to_a.send({&ball, 1}));
      }
    });
    char ball = 0;
    char answer = 0;
    std::vector<Transfer> sends;
    for (int round = 0; round < kRounds; round++) {
      sends.push_back(must(pair.to_b.send({&ball, 1})));
      finish(pair.to_b.recv({&answer, 1}));
    }
    pair.a.close();
    for (const Transfer& send : sends) must(send.wait(kPatience));
  }
}

TEST(Completion, TheBytesAreThereAtEachOfTenThousandCompletions) {
  constexpr std::size_t kLarge = 2'400'000;
  constexpr std::size_t kSmall = 16 * kKiB;
  EnginePair pair;
  const std::string data = pattern(kLarge + 10'000, 1);
  const Buffer target = mapped(kLarge);
  const Region local = must(pair.a.register_memory(pair.block(kHost, data).buffer()));
  const Region remote = must(pair.b.register_memory(target));
  for (std::size_t round = 0; round < 10'000; round++) {
    const std::size_t bytes = round % 100 == 0 ? kLarge : kSmall;
    finish(pair.to_b.write(local, remote.descriptor(), {{round, 0, bytes}}));
    ASSERT_EQ(std::memcmp(target.data, data.data() + round, bytes), 0) << round;
  }
}

TEST(Ownership, ABufferIsHeldUntilItsTransferEndsThoughEveryHandleIsDropped) {
  EnginePair pair;
  const Block& there = pair.block(kHost, pattern(4 * kMiB, 1));
  const Region remote = must(pair.b.register_memory(there.buffer()));
  Buffer zeros = mapped(4 * kMiB);
  const std::weak_ptr<void> alive = zeros.owner;
  must(pair.to_b.write(must(pair.a.register_memory(std::move(zeros))), remote.descriptor(), {.notify = ""}));
  ASSERT_EQ(must(pair.b.notifications(kPatience)).size(), 1U);
  EXPECT_TRUE(same_bytes(there.load(), std::string(4 * kMiB, '\0')));
  EXPECT_TRUE(eventually([&] { return alive.expired(); }));
}

TEST(Ownership, ABufferMayHoldTheLastReferenceToItsEngine) {
  const Engine other = make_engine("b");
  auto engine = std::make_shared<Engine>(make_engine("a"));
  const std::weak_ptr<Engine> watched = engine;
  const Peer peer = must(engine->connect(other.address(), kPatience));
  char byte = 0;
  const Transfer receive = must(peer.recv({.data = &byte, .bytes = 1, .owner = std::move(engine)}));
  peer.close();
  EXPECT_FALSE(receive.wait(kPatience));
  EXPECT_TRUE(watched.expired());
}

TEST(BadInput, IsRefusedAtOnceByName) {
  EnginePair pair;
  Buffer frozen = pair.block(kHost, "0123456789").buffer();
  frozen.read_only = true;
  const Region local = must(pair.a.register_memory(frozen, Access::read));
  const Region remote = must(pair.b.register_memory(pair.block(kHost, "abc").buffer(), Access::read));
  const Region writable = must(pair.b.register_memory(pair.block(kHost, "abc").buffer()));
  const Peer& peer = pair.to_b;
  EXPECT_TRUE(fails(pair.a.register_memory(frozen), Code::invalid_argument, "read-only"));
  EXPECT_TRUE(fails(peer.read(local, remote.descriptor()), Code::invalid_argument, "read-only"));
  EXPECT_TRUE(fails(peer.recv(frozen), Code::invalid_argument, "read-only"));
  EXPECT_TRUE(fails(peer.write(local, remote.descriptor()), Code::access_denied));
  EXPECT_TRUE(fails(peer.write(local, must(writable.lease(Access::read)).descriptor()), Code::access_denied));
  EXPECT_TRUE(fails(peer.write(local, writable.descriptor()), Code::out_of_range, "remote region of 3 bytes"));
  EXPECT_TRUE(fails(peer.write(local, "nonsense"), Code::invalid_argument, "descriptor"));
  EXPECT_TRUE(fails(peer.write(writable, writable.descriptor()), Code::invalid_argument, "another engine"));
  EXPECT_TRUE(fails(peer.send({nullptr, 4}), Code::invalid_argument, "null"));
  EXPECT_TRUE(fails(peer.send(frozen, 0, {.notify = "x"}), Code::invalid_argument, "notification"));
}

void fail_on_memory_that_is_not_there(const Config& config) {
  EnginePair pair(config);
  const Region here = must(pair.a.register_memory(mapped(kMiB)));
  const Region there = must(pair.b.register_memory(mapped(kMiB)));
  const Region hole_here = must(pair.a.register_memory(mapped(kMiB, PROT_NONE)));
  const Region hole_there = must(pair.b.register_memory(mapped(kMiB, PROT_NONE)));
  EXPECT_TRUE(fails(outcome(pair.to_b.write(hole_here, there.descriptor())), Code::invalid_argument, "local buffer"));
  EXPECT_TRUE(fails(outcome(pair.to_b.write(here, hole_there.descriptor())), Code::invalid_argument, "peer's buffer"));
  const Buffer torn = mapped(kMiB);
  ASSERT_EQ(mprotect(static_cast<char*>(torn.data) + kMiB - getpagesize(), getpagesize(), PROT_NONE), 0);
  EXPECT_TRUE(fails(outcome(pair.to_b.write(must(pair.a.register_memory(torn)), there.descriptor())),
                    Code::invalid_argument, "local buffer"));
  const Buffer weights = mapped(kMiB);
  std::memcpy(weights.data, shrinking_pattern(kMiB, 1).data(), kMiB);
  const Region shrinking = must(pair.a.register_memory(weights));
  const Region read_only_in_the_middle =
      must(pair.b.register_memory({mapped(40 * kKiB), mapped(4 * kKiB, PROT_READ), mapped(kMiB - 44 * kKiB)}));
  EXPECT_TRUE(fails(outcome(pair.to_b.write(shrinking, read_only_in_the_middle.descriptor())), Code::invalid_argument,
                    "peer's buffer"));
  ASSERT_EQ(mprotect(static_cast<char*>(weights.data) + 10 * getpagesize(), getpagesize(), PROT_NONE), 0);
  EXPECT_TRUE(fails(outcome(pair.to_b.write(shrinking, there.descriptor())), Code::invalid_argument, "local buffer"));
  const std::vector<Span> blocks{
      {.bytes = 4 * kKiB, .count = 128, .local_stride = 8 * kKiB, .remote_stride = 4 * kKiB}};
  EXPECT_TRUE(
      fails(outcome(pair.to_b.write(hole_here, there.descriptor(), blocks)), Code::invalid_argument, "local buffer"));
  // Thousands of small blocks are packed. They lie close together or pages apart, and one page among them is bad.
  for (const std::uint64_t stride : {128, 8192}) {
    constexpr std::uint64_t kBlocks = 2048;
    const auto with_a_page = [&](int protection) {
      Buffer buffer = mapped(kBlocks * stride);
      EXPECT_EQ(mprotect(static_cast<char*>(buffer.data) + 128 * kKiB, getpagesize(), protection), 0);
      return buffer;
    };
    const std::vector<Span> small{{.bytes = 64, .count = kBlocks, .local_stride = stride, .remote_stride = stride}};
    const Region gap = must(pair.a.register_memory(with_a_page(PROT_NONE)));
    const Region source = must(pair.a.register_memory(with_a_page(PROT_READ)));
    const Region whole = must(pair.b.register_memory(mapped(kBlocks * stride)));
    EXPECT_TRUE(
        fails(outcome(pair.to_b.write(gap, whole.descriptor(), small)), Code::invalid_argument, "local buffer"));
    std::vector<Span> uneven;
    for (std::uint64_t i = 0; i < kBlocks; i++) uneven.push_back({i * stride, i * stride, 40 + i % 7});
    EXPECT_TRUE(
        fails(outcome(pair.to_b.write(gap, whole.descriptor(), uneven)), Code::invalid_argument, "local buffer"));
    finish(pair.to_b.write(source, whole.descriptor(), small));
    // That a page could be read says nothing about writing it.
    EXPECT_TRUE(
        fails(outcome(pair.to_a.write(whole, source.descriptor(), small)), Code::invalid_argument, "peer's buffer"));
  }
  finish(pair.to_b.write(here, there.descriptor()));
  EXPECT_EQ(pair.to_b.stats().rails.at(0).failures, 0U);
}

TEST(BadInput, MemoryThatIsNotThereFailsItsTransferAndNoRail) {
  fail_on_memory_that_is_not_there({});
  fail_on_memory_that_is_not_there({.compress = "on"});
  fail_on_memory_that_is_not_there({.encrypt = true});
}

TEST(Limits, OffsetsBeyondFourGibibytesWork) {
  EnginePair pair;
  const Buffer wide = mapped(5 * kGiB);
  const Block& back = pair.block(kHost, "........");
  const Region remote = must(pair.b.register_memory(wide));
  const std::vector<Span> spans{{0, 4 * kGiB - 2, 4}, {4, 5 * kGiB - 4, 4}};
  finish(pair.to_b.write(must(pair.a.register_memory(pair.block(kHost, "abcdefgh").buffer())), remote.descriptor(),
                         spans));
  EXPECT_EQ(std::string(static_cast<const char*>(wide.data) + 5 * kGiB - 5, 5), std::string("\0efgh", 5));
  finish(pair.to_b.read(must(pair.a.register_memory(back.buffer())), remote.descriptor(), spans));
  EXPECT_EQ(back.load(), "abcdefgh");
}

TEST(Limits, AReadOfMoreSpansThanOneMessageHoldsArrivesWhole) {
  constexpr std::size_t kSpans = 40'000;
  EnginePair pair;
  const std::string data = pattern(kSpans, 1);
  const Block& here = pair.block(kHost, pattern(kSpans, 2));
  const Region remote = must(pair.b.register_memory(pair.block(kHost, data).buffer()));
  std::vector<Span> reversed;
  for (std::size_t i = 0; i < kSpans; i++) reversed.push_back({i, kSpans - 1 - i, 1});
  finish(pair.to_b.read(must(pair.a.register_memory(here.buffer())), remote.descriptor(), reversed));
  EXPECT_TRUE(same_bytes(here.load(), std::string(data.rbegin(), data.rend())));
}

TEST(Limits, NotificationsPastTheirsAreRefusedUntilThePeerTakesSome) {
  EnginePair pair;
  const std::string largest(limits::kNotificationBytes, 'n');
  constexpr std::size_t kFitting = limits::kQueuedNotificationBytes / limits::kNotificationBytes;
  EXPECT_TRUE(fails(pair.to_b.notify(largest + "n"), Code::limit, "1 MiB"));
  for (std::size_t i = 0; i < kFitting; i++) finish(pair.to_b.notify(largest));
  EXPECT_TRUE(fails(pair.to_b.notify("n"), Code::queue_full, "yet to take"));
  EXPECT_EQ(must(pair.b.notifications()).size(), kFitting);
  EXPECT_TRUE(eventually([&] { return pair.to_b.notify(largest).ok(); }));
}

TEST(Limits, PeersThatComeAndGoCannotPileUpNotificationsForEver) {
  const Engine idle = make_engine("idle");
  const Engine caller = make_engine("caller");
  const std::string message(limits::kNotificationBytes, 'x');
  Result<Peer> peer = caller.connect(idle.address(), kPatience);
  for (int visit = 0; peer && visit < 40; visit++) {
    for (int i = 0; i < 15; i++) finish(peer->notify(message));
    peer->close();
    peer = caller.connect(idle.address(), kPatience);
  }
  EXPECT_TRUE(fails(peer, Code::queue_full, "until it has taken its notifications"));
  EXPECT_GE(must(idle.notifications()).size(), 256U);
  EXPECT_TRUE(caller.connect(idle.address(), kPatience));
}

TEST(Limits, TransfersPastTheirsAreRefused) {
  EnginePair pair;
  const Buffer into = pair.block(kHost, "x").buffer();
  const Transfer first = must(pair.to_a.recv(into));
  for (std::size_t i = 1; i < limits::kTransfers; i++) must(pair.to_a.recv(into));
  EXPECT_TRUE(fails(pair.to_a.recv(into), Code::queue_full, "65536"));
  first.cancel();
  EXPECT_TRUE(pair.to_a.recv(into).ok());
}

TEST(Limits, SmallMessagesPastTheCreditWaitForTheirReceivesAndKeepTheirOrder) {
  EnginePair pair;
  std::vector<Transfer> sends;
  for (std::uint64_t i = 0; i < 200; i++)
    sends.push_back(must(pair.to_b.send(pair.block(kHost, pattern(30'000, i)).buffer())));
  finish(pair.to_b.notify("all are announced"));
  EXPECT_TRUE(sends.front().done() && !sends.back().done());
  const Block& into = pair.block(kHost, pattern(30'000, 999));
  for (std::uint64_t i = 0; i < sends.size(); i++) {
    finish(pair.to_a.recv(into.buffer()));
    ASSERT_TRUE(same_bytes(into.load(), pattern(30'000, i))) << i;
    finish(sends[i]);
  }
}

}  // namespace
}  // namespace railyard::test
