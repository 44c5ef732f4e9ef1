// The engine on the host-backed double of a GPU, which can stall and fail on demand.
#include "datapath/staging.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <set>

#include "base/units.h"
#include "doubles/fake_devices.h"
#include "doubles/test_gpu.h"
#include "memory/driver_gate.h"
#include "memory/queue_support.h"
#include "support/engines.h"

namespace railyard::test {
namespace {

constexpr std::size_t kStagedBytes = 4 * kMiB;

struct GpuPair : EnginePair {
  GpuPair(int device_a, int device_b, const Config& config = {})
      : EnginePair(config),
        there(block(device_b, pattern(kStagedBytes, 2))),
        local(must(a.register_memory(block(device_a, pattern(kStagedBytes, 1)).buffer()))),
        remote(must(b.register_memory(there.buffer()))) {}

  const Block& there;
  Region local;
  Region remote;
};

TEST(Staging, OnlyTheGpusInUseAreOpenedAndPinnedMemoryIsBounded) {
  FakeDevices gpus(4);
  GpuPair pair(1, 3);
  const std::size_t pinned = gpus.pinned_bytes(1);
  std::jthread([&] {
    finish(pair.to_b.write(pair.local, pair.remote.descriptor(), {{0, 0, kStagedBytes, 20}}));
  }).join();
  EXPECT_TRUE(same_bytes(pair.there.load(), pattern(kStagedBytes, 1)));
  EXPECT_EQ(gpus.opened(), (std::vector{1, 3}));
  EXPECT_EQ(gpus.pinned_bytes(1), pinned);
  EXPECT_EQ(pair.a.stats().pinned_bytes, pinned);
  EXPECT_LE(pinned, 256 * kMiB);
  pair.a.close();
  EXPECT_EQ(gpus.pinned_bytes(1), 0U);
}

TEST(Staging, ManySmallBlocksTakeFewLaunches) {
  FakeDevices gpus;
  GpuPair pair(0, 0);
  std::vector<Span> spans;
  for (std::uint64_t at = 0; at < kStagedBytes; at += 512) spans.push_back({at, kStagedBytes - 512 - at, 512});
  finish(pair.to_b.write(pair.local, pair.remote.descriptor(), spans));
  EXPECT_LE(gpus.submitted_batches(), 2 * kStagedBytes / (16 * kKiB));
}

TEST(Staging, ATransferIsNotDoneWhileItsBytesAreInTheReceiversSlots) {
  FakeDevices gpus;
  GpuPair pair(kHost, 0);
  gpus.pause_copies();
  const Transfer write = must(pair.to_b.write(pair.local, pair.remote.descriptor(), {{0, 0, 100}}, {.notify = "n"}));
  // Longer than a channel may show no life: a busy GPU is not a dead rail.
  EXPECT_TRUE(fails(write.wait(Seconds(2.5)), Code::timeout));
  EXPECT_TRUE(must(pair.b.notifications()).empty());
  gpus.resume_copies();
  finish(write);
  EXPECT_EQ(pair.to_b.stats().rails.at(0).failures, 0U);
}

TEST(Staging, APeerWhoseGpuHasStalledFailsTheWriteAsUnfenced) {
  FakeDevices gpus;
  GpuPair pair(kHost, 0, {.peer_timeout = Seconds(1)});
  gpus.pause_copies();
  const Status status = outcome(pair.to_b.write(pair.local, pair.remote.descriptor()));
  gpus.resume_copies();
  ASSERT_TRUE(fails(status, Code::deadline, "unfenced"));
  EXPECT_TRUE(status.error().unfenced);
}

TEST(Staging, AFailedCopyFailsItsTransferOnEitherSide) {
  for (const bool at_source : {true, false}) {
    FakeDevices gpus;
    GpuPair pair(at_source ? 0 : kHost, at_source ? kHost : 0);
    gpus.fail_copies();
    EXPECT_TRUE(fails(outcome(pair.to_b.write(pair.local, pair.remote.descriptor())), Code::device));
    finish(pair.to_b.notify("the peer is still there"));
  }
}

TEST(Staging, ATransferThatWaitsForItsStreamHoldsUpNoOtherAndCanBeCancelled) {
  FakeDevices gpus;
  GpuPair pair(0, 0);
  const Stream stream = gpus.make_stream();
  auto hold = must(hold_on(*must(gpus.open(0)), stream));
  const Transfer waiting = must(pair.to_b.write(pair.local, pair.remote.descriptor(), {.stream = stream}));
  finish(pair.to_b.write(pair.local, pair.remote.descriptor(), {.stream = gpus.make_stream()}));
  EXPECT_FALSE(waiting.done());
  waiting.cancel();
  EXPECT_TRUE(fails(waiting.wait(kPatience), Code::cancelled));
}

TEST(Staging, HostMemoryCalledGpuMemoryIsRefused) {
  FakeDevices gpus;
  EnginePair pair;
  Buffer mislabelled = pair.block(kHost, "host").buffer();
  mislabelled.device = 0;
  EXPECT_FALSE(pair.a.register_memory(mislabelled).ok());
  mislabelled.device = 5;
  EXPECT_FALSE(pair.to_b.send(mislabelled).ok());
}

TEST(SlotPool, SecretsGetOnlySlotsThatNoSocketHasEverHad) {
  const Block memory(kHost, std::string(30, '.'));
  engine::SlotPool pool(memory.memory(), kHost, 30, 1, /*sending=*/true);
  engine::SlotCount held = 0;
  std::vector<engine::SlotPool::Slot> slots;
  std::set<const std::byte*> lent;
  for (int round = 0; round < 3; round++, slots.clear()) {
    while (auto slot = pool.take(held)) {
      if (engine::SlotPool::mark_zero_copy(slot)) lent.insert(slot.get());
      slots.push_back(std::move(slot));
    }
  }
  while (auto slot = pool.take(held, true)) EXPECT_FALSE(lent.contains(slots.emplace_back(std::move(slot)).get()));
  EXPECT_EQ(slots.size(), 8U);
}

TEST(SlotPool, NeitherOnePeerNorLendingTakesEverySlot) {
  const Block memory(kHost, std::string(30, '.'));
  engine::SlotPool pool(memory.memory(), kHost, 30, 1, /*sending=*/true);
  engine::SlotCount greedy = 0;
  engine::SlotCount other = 0;
  std::vector<engine::SlotPool::Slot> slots;
  std::size_t lent = 0;
  while (auto slot = pool.take(greedy))
    lent += engine::SlotPool::mark_zero_copy(slots.emplace_back(std::move(slot))) ? 1 : 0;
  EXPECT_EQ(slots.size(), 24U);
  EXPECT_EQ(lent, 20U);
  EXPECT_TRUE(pool.take(other));

  const std::byte* retired = slots.front().get();
  engine::SlotPool::retire(std::move(slots.front()));
  slots.clear();
  for (std::size_t left = 29; left > 0; left--) {
    greedy = 0;
    EXPECT_NE(slots.emplace_back(pool.take(greedy)).get(), retired);
  }
  EXPECT_FALSE(pool.take(other));
}

// Takes every free slot, as a stalled peer's chunks would.
std::vector<engine::SlotPool::Slot> take_all(engine::SlotPool& pool, engine::SlotCount& held) {
  std::vector<engine::SlotPool::Slot> slots;
  for (held = 0; auto slot = pool.take(held); held = 0) slots.push_back(std::move(slot));
  return slots;
}

// Retires every slot that may be lent. Returns how many those were.
std::size_t lose_a_peer(engine::SlotPool& pool) {
  engine::SlotCount held = 0;
  std::size_t lent = 0;
  for (auto& slot : take_all(pool, held)) {
    if (!engine::SlotPool::mark_zero_copy(slot)) continue;
    engine::SlotPool::retire(std::move(slot));
    lent++;
  }
  return lent;
}

TEST(SlotPool, LostPeersCostNoPlainSlotsInTheEnd) {
  std::atomic<int> revoked = 0;
  engine::Staging staging(kMiB, {}, 0);
  staging.on_revoked([&](const memory::Grant& grant) { revoked += grant.revoked() ? 1 : 0; });
  engine::SlotPool& pool = *must(staging.pool(kHost, -1, /*sending=*/true));
  for (int peers = 1; peers <= 6; peers++) {
    EXPECT_EQ(lose_a_peer(pool), 74U);
    ASSERT_TRUE(eventually([&] { return revoked == peers; }));
  }
}

TEST(SlotPool, PinnedMemoryIsRenewedFourTimesAndUnpinnedOnlyAtTheEnd) {
  FakeDevices gpus;
  engine::Staging staging(kMiB, {}, 0);
  const std::size_t unused = gpus.pinned_bytes(0);
  must(staging.prepare(0));
  const std::size_t pinned = staging.pinned_bytes();
  engine::SlotPool& pool = *must(staging.pool(0, -1, /*sending=*/true));
  for (std::size_t peers = 1; peers <= 4; peers++) {
    EXPECT_EQ(lose_a_peer(pool), 74U);
    ASSERT_TRUE(eventually([&] { return staging.pinned_bytes() == pinned + peers * pool.bytes(); }));
  }
  lose_a_peer(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(gpus.pinned_bytes(0), pinned + 4 * pool.bytes());
  staging.close();
  EXPECT_EQ(gpus.pinned_bytes(0), unused);
}

class RenewedSlots : public GpuTest {};
RY_TEST_ON_EACH_GPU(RenewedSlots);

TEST_P(RenewedSlots, AreReachedByTheGpu) {
  engine::Staging staging(kMiB, {}, 0);
  must(staging.prepare(0));
  engine::SlotPool& pool = *must(staging.pool(0, -1, /*sending=*/true));
  const auto old = pool.grant();
  lose_a_peer(pool);
  ASSERT_TRUE(eventually([&] { return pool.grant() != old; }));

  const std::string bytes = pattern(kMiB, 1);
  const auto on_gpu = must(device().allocate(kMiB));
  must(device().copy(on_gpu.get(), bytes.data(), kMiB));
  engine::SlotCount held = 0;
  const auto slot = pool.take(held);
  run_batch(*must(device().make_queue()), {{slot.get(), on_gpu.get(), kMiB}});
  EXPECT_TRUE(same_bytes(std::string(reinterpret_cast<const char*>(slot.get()), kMiB), bytes));
}

TEST(SlotPool, NewPinnedMemoryWaitsForHeldStreams) {
  const FakeDevices gpus;
  engine::Staging staging(kMiB, {}, 0);
  must(staging.prepare(0));
  engine::SlotPool& pool = *must(staging.pool(0, -1, /*sending=*/true));
  const auto old = pool.grant();
  auto hold = memory::DriverGate::instance().begin_hold();
  lose_a_peer(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(pool.grant(), old);
  hold.reset();
  EXPECT_TRUE(eventually([&] { return pool.grant() != old; }));
}

TEST(SlotPool, OldMemoryWaitsForItsChunks) {
  engine::Staging staging(kMiB, {}, 0);
  engine::SlotPool& pool = *must(staging.pool(kHost, -1, /*sending=*/true));
  const auto old = pool.grant();
  engine::SlotCount held = 0;
  std::optional on_its_way(pool.take(held));
  lose_a_peer(pool);
  ASSERT_TRUE(eventually([&] { return pool.grant() != old; }));
  on_its_way->reset();  // sent, but without a verdict
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_FALSE(old->revoked());
  on_its_way.reset();
  EXPECT_TRUE(eventually([&] { return old->layout().released(); }));
}

TEST(SlotPool, PagesThatTheKernelHoldsKeepTheirBytesWhenThePoolIsRenewed) {
  engine::Staging staging(kMiB, {}, 0);
  engine::SlotPool& pool = *must(staging.pool(kHost, -1, /*sending=*/true));
  const auto old = pool.grant();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Fd outlet(ends[0]);
  const Fd inlet(ends[1]);
  engine::SlotCount held = 0;
  {
    auto slot = pool.take(held);
    *slot = std::byte{'a'};
    const iovec lent{slot.get(), 1};
    ASSERT_EQ(vmsplice(inlet.get(), &lent, 1, 0), 1);
    ASSERT_TRUE(engine::SlotPool::mark_zero_copy(slot));
    engine::SlotPool::retire(std::move(slot));
  }
  lose_a_peer(pool);
  ASSERT_TRUE(eventually([&] { return old->layout().released(); }));
  const auto slots = take_all(pool, held);
  EXPECT_EQ(slots.size(), 112U);
  *slots.front() = std::byte{'b'};
  char seen = 0;
  ASSERT_EQ(read(outlet.get(), &seen, 1), 1);
  EXPECT_EQ(seen, 'a');
}

}  // namespace
}  // namespace railyard::test
