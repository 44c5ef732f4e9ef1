// What the verbs transport asks of its NICs, counted: registrations, posts, completions and queue pairs.
#include <numeric>
#include <random>

#include "transport/rdma/on_verbs.h"

namespace railyard::test {
namespace {

using VerbsCalls = OnVerbs;

// A cache of 16 layers, each an allocation of its own.
TEST_F(VerbsCalls, AThousandLeasedRequestsRegisterNothingAfterTheFirst) {
  constexpr std::size_t kLayers = 16;
  constexpr std::size_t kBlockBytes = 16 * kKiB;
  EnginePair& pair = start({.nics = 1});
  std::vector<const Block*> blocks;
  std::array<std::vector<Buffer>, 2> layers;
  for (std::size_t i = 0; i < 2 * kLayers; i++) {
    layers[i / kLayers].push_back(blocks.emplace_back(&pair.block(0, pattern(2 * kBlockBytes, i)))->buffer());
  }
  const Region local = must(pair.a.register_memory(layers[0]));
  const Region remote = must(pair.b.register_memory(layers[1]));
  const auto request = [&] {
    const Lease lease = must(remote.lease());
    finish(pair.to_b.write(local, lease.descriptor(),
                           {{0, kBlockBytes, kBlockBytes, kLayers, 2 * kBlockBytes, 2 * kBlockBytes}}));
    lease.revoke();
  };
  request();
  const std::uint64_t after_the_first = counts().registrations;
  for (int i = 1; i < 1000; i++) request();

  EXPECT_EQ(counts().registrations, after_the_first);
  EXPECT_GE(counts().nics[0].to_gpu_bytes, 1000 * kLayers * kBlockBytes);
  for (std::size_t i = 0; i < kLayers; i++) {
    EXPECT_EQ(verbs().registrations_at(layers[1][i].data), 1);
    EXPECT_TRUE(same_bytes(blocks[kLayers + i]->load().substr(kBlockBytes), pattern(kBlockBytes, i)));
  }
  remote.close();
  EXPECT_EQ(verbs().registrations_at(layers[1][0].data), 0);
}

TEST_F(VerbsCalls, AHundredThousandBlocksTakeAPostAndACompletionForEachChunk) {
  constexpr std::uint64_t kBlocks = 100'000;
  constexpr std::uint64_t kBlockBytes = 32 * kKiB;
  EnginePair& pair = start({.nics = 1, .moves_payloads = false});
  memory::Device& gpu = *must(gpus.open(0));
  const memory::Allocation cache = must(gpu.allocate(2 * kBlocks * kBlockBytes));
  const Buffer whole{cache.get(), 2 * kBlocks * kBlockBytes, 0};
  const Region local = must(pair.a.register_memory(whole));
  const Region remote = must(pair.b.register_memory(whole));
  finish(pair.to_b.write(local, remote.descriptor(), {{0, 0, kBlockBytes, kBlocks, 2 * kBlockBytes, 2 * kBlockBytes}}));

  // A chunk holds up to 32 of these blocks. A rail that is slow, as here under a sanitizer, gets shorter ones, which
  // may also end within a block.
  const VerbsDouble::Counts seen = counts();
  std::printf("%zu work requests, %zu posts, %zu completions\n", seen.work_requests, seen.posts, seen.completions);
  EXPECT_GE(seen.work_requests, kBlocks);
  EXPECT_LE(seen.work_requests, kBlocks + seen.completions);
  EXPECT_LE(seen.completions, kBlocks / 4);
  EXPECT_LE(seen.posts, seen.completions);
  EXPECT_EQ(seen.queue_pairs_used, 2U);
  EXPECT_EQ(seen.strictly_ordered_bytes, 0U);
}

TEST_F(VerbsCalls, SmallBlocksAreGatheredAndScatteredInTheGpusOwnMemory) {
  constexpr std::size_t kBlocks = 1024;
  constexpr std::size_t kBlockBytes = 4 * kKiB;
  EnginePair& pair = start({.nics = 1});
  const Regions regions(pair, 2 * kBlocks * kBlockBytes, 0);
  std::vector<std::uint64_t> places(kBlocks);
  std::iota(places.begin(), places.end(), 0);
  std::shuffle(places.begin(), places.end(), std::minstd_rand(5));
  std::vector<Span> spans;
  std::string expected = regions.there.load();
  const std::string source = regions.here.load();
  for (std::size_t i = 0; i < kBlocks; i++) {
    const Span& span = spans.emplace_back(Span{2 * i * kBlockBytes, 2 * places[i] * kBlockBytes, kBlockBytes});
    expected.replace(span.remote_offset, kBlockBytes, source, span.local_offset, kBlockBytes);
  }
  finish(pair.to_b.write(regions.local, regions.remote.descriptor(), spans));

  EXPECT_TRUE(same_bytes(regions.there.load(), expected));
  const VerbsDouble::Counts seen = counts();
  EXPECT_LT(seen.work_requests, kBlocks / 3);
  EXPECT_EQ(seen.nics[0].from_gpu_bytes, kBlocks * kBlockBytes);
  // Chunks of up to 64 KiB land on the host, and how many there are depends on the measured rate.
  EXPECT_GT(seen.nics[0].to_gpu_bytes, 0U);
}

void exchange(EnginePair& pair, const Block& from, const Block& into) {
  const auto received = pair.to_a.recv(into.buffer());
  finish(pair.to_b.send(from.buffer()));
  finish(received);
  EXPECT_TRUE(same_bytes(into.load(), from.load()));
}

TEST_F(VerbsCalls, RepeatedSendsOfATensorReuseItsRegistration) {
  EnginePair& pair = start({.nics = 1});
  const Block& from = pair.block(0, pattern(3 * kMiB, 1));
  const Block& into = pair.block(0, pattern(3 * kMiB, 2));
  exchange(pair, from, into);
  const std::uint64_t after_the_first = counts().gpu_registrations;
  for (int i = 3; i < 8; i++) {
    from.store(pattern(3 * kMiB, i));
    exchange(pair, from, into);
  }
  EXPECT_EQ(counts().gpu_registrations, after_the_first);
  EXPECT_EQ(counts().nics[0].from_gpu_bytes, 6 * (3 * kMiB));
  EXPECT_EQ(verbs().registrations_at(from.memory().get()), 1);
  EXPECT_EQ(verbs().registrations_at(into.memory().get()), 1);
  EXPECT_THAT(warnings(), IsEmpty());
}

// The double's allocator gives the same addresses again, as CUDA's does.
TEST_F(VerbsCalls, ARegistrationEndsWithItsAllocationAndServesNoOtherAtThatAddress) {
  EnginePair& pair = start({.nics = 1});
  std::set<const void*> addresses;
  constexpr std::size_t kRounds = 12;
  for (std::size_t i = 0; i < kRounds; i++) {
    const Block from(0, pattern(kMiB, 2 * i));
    const Block into(0, pattern(kMiB, 2 * i + 1));
    exchange(pair, from, into);
    EXPECT_GT(verbs().registrations_at(from.memory().get()), 0);
    addresses.insert({from.memory().get(), into.memory().get()});
  }
  EXPECT_LT(addresses.size(), 2 * kRounds);
  EXPECT_TRUE(eventually([&] {
    return std::ranges::all_of(addresses, [&](const void* address) { return verbs().registrations_at(address) == 0; });
  }));
}

TEST_F(VerbsCalls, SmallGpuMessagesRegisterNothing) {
  EnginePair& pair = start({.nics = 1});
  const auto message = [&](std::size_t bytes) {
    exchange(pair, pair.block(0, pattern(bytes, 1)), pair.block(0, pattern(bytes, 2)));
  };
  message(64 * kKiB);
  const std::uint64_t after_the_first = counts().registrations;
  for (const std::size_t bytes : {8, 4096, 30'000, 65'536}) message(bytes);
  EXPECT_EQ(counts().registrations, after_the_first);
}

TEST_F(VerbsCalls, AMessageArrivesWhileTheDriverIsBlockedBehindItsOwnHeldStream) {
  EnginePair& pair = start({.nics = 1});
  const Block& from = pair.block(kHost, pattern(kMiB, 1));
  const Block& into = pair.block(0, pattern(kMiB, 2));
  const Stream stream = gpus.make_stream();
  const Transfer received = must(pair.to_a.recv(into.buffer()));
  must(received.hold_stream(0, stream));
  std::thread program([&] { gpus.block_driver(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  finish(pair.to_b.send(from.buffer()));
  program.join();
  finish(received);
  EXPECT_TRUE(same_bytes(into.load(), pattern(kMiB, 1)));
}

TEST_F(VerbsCalls, AGpuWithoutSlotsOfItsOwnSaysThatSmallBlocksAreStaged) {
  EnginePair& pair = start({.nics = 1, .lockable_bytes = 16 * kMiB});
  const Regions regions(pair, kMiB, 0);
  finish(pair.to_b.write(regions.local, regions.remote.descriptor(), {{0, 0, 1024, 512, 2048, 1024}}));
  EXPECT_TRUE(same_bytes(regions.there.load().substr(1024, 1024), pattern(kMiB, 1).substr(2048, 1024)));
  EXPECT_THAT(warnings(), Contains(HasSubstr("small blocks are gathered in slots on the GPU")));
}

TEST_F(VerbsCalls, GpuMemoryIsADmabufOrElseGoesByItsAddress) {
  EnginePair& pair = start({.nics = 1, .gpu = VerbsDouble::Gpu::by_address});
  const Regions regions(pair, kMiB, 0);
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kMiB, 1)));
  EXPECT_EQ(counts().nics[0].to_gpu_bytes, kMiB);
  EXPECT_EQ(counts().dmabufs, 0U);
  EXPECT_THAT(warnings(), IsEmpty());
}

// Each rank has one GPU, and exchanges a block with every peer, as prefill and decode nodes do. The NICs have as few
// queue pairs as an EFA device.
class VerbsScale : public OnVerbs {
 protected:
  struct Rank {
    explicit Rank(int gpu)
        : block(gpu, pattern(4096, gpu)),
          engine(make_engine("rank", {.transport = "verbs"})),
          region(must(engine.register_memory(block.buffer()))) {}
    Block block;
    Engine engine;
    Region region;
  };

  static void exchange_blocks(const Rank& one, const Rank& other) {
    for (const auto& [from, to] : {std::pair(&one, &other), std::pair(&other, &one)}) {
      finish(must(from->engine.connect(to->engine.address(), kPatience)).write(from->region, to->region.descriptor()));
    }
  }
};

TEST_F(VerbsScale, EightRanksWithSixtyFourPeersEachLeaveAQuarterOfTheQueuePairsAndKeepTheirOwn) {
  install({.nics = 8, .roce = true, .placed = true, .queue_pairs = 256});
  std::deque<Rank> ranks;
  std::deque<Rank> peers;
  for (int gpu = 0; gpu < 8; gpu++) ranks.emplace_back(gpu);
  for (int i = 0; i < 64; i++) {
    if (i % 8 == 0) verbs().next_machine();
    peers.emplace_back(i % 8);
  }
  std::array<std::uint64_t, 2> made{};
  for (std::uint64_t& so_far : made) {
    for (const Rank& peer : peers) {
      for (const Rank& rank : ranks) exchange_blocks(rank, peer);
    }
    so_far = counts().queue_pairs_made;
  }
  EXPECT_EQ(made[0], 8U * 64 * 2 * 2);
  EXPECT_EQ(made[1], made[0]);
  for (const VerbsDouble::NicCounts& nic : counts().nics) EXPECT_EQ(nic.most_queue_pairs, 128);
}

TEST_F(VerbsScale, PastItsShareOfQueuePairsAnEngineClosesIdleChannelsAndServesEveryPeer) {
  install({.nics = 1, .queue_pairs = 4});
  const Rank rank(kHost);
  std::deque<Rank> peers;
  for (int i = 0; i < 5; i++) {
    verbs().next_machine();
    exchange_blocks(rank, peers.emplace_back(kHost));
  }
  EXPECT_EQ(counts().nics[0].most_queue_pairs, 3);
}

}  // namespace
}  // namespace railyard::test
