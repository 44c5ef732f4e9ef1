// Encryption and compression between two engines, and the stage that does them.
#include "datapath/stage.h"

#include "base/units.h"
#include "doubles/fake_devices.h"
#include "support/engines.h"
#if RAILYARD_HAS_CUDA
#include "doubles/cuda/cuda_test_gpu.h"
#endif

namespace railyard::test {
namespace {

TEST(Encryption, IfEitherSideAsksBothDo) {
  for (const auto& [first, second] : {std::pair(true, false), {false, true}, {false, false}}) {
    EnginePair pair({.encrypt = first}, {.encrypt = second});
    const Block& here = pair.block(kHost, pattern(kMiB, 1));
    const Block& there = pair.block(kHost, pattern(kMiB, 2));
    const Region local = must(pair.a.register_memory(here.buffer()));
    const Region remote = must(pair.b.register_memory(there.buffer()));
    finish(pair.to_b.write(local, remote.descriptor()));
    EXPECT_TRUE(same_bytes(there.load(), pattern(kMiB, 1)));
    there.store(pattern(kMiB, 3));
    finish(pair.to_b.read(local, remote.descriptor()));
    EXPECT_TRUE(same_bytes(here.load(), pattern(kMiB, 3)));
    EXPECT_EQ(pair.to_b.stats().encrypted, first || second);
    EXPECT_EQ(pair.to_a.stats().encrypted, first || second);
  }
}

TEST(Encryption, ARefusedChunkLeavesTheNoncesInStep) {
  EnginePair pair({.channels = 1, .encrypt = true});
  const Block& there = pair.block(kHost, pattern(1000, 2));
  const Region local = must(pair.a.register_memory(pair.block(kHost, pattern(1000, 1)).buffer()));
  const Region remote = must(pair.b.register_memory(there.buffer()));
  const Lease lease = must(remote.lease());
  const std::string& revoked = lease.descriptor();
  lease.revoke();
  EXPECT_TRUE(fails(outcome(pair.to_b.write(local, revoked)), Code::revoked));
  finish(pair.to_b.write(local, remote.descriptor()));
  EXPECT_TRUE(same_bytes(there.load(), pattern(1000, 1)));
  EXPECT_EQ(pair.to_b.stats().rails.at(0).bad_chunks, 0U);
}

// Whether a write from the first engine to the second was compressed.
bool is_compressed(const Config& first, const Config& second, const std::string& data = shrinking_pattern(kMiB, 1)) {
  EnginePair pair(first, second);
  const Block& there = pair.block(kHost, std::string(data.size(), '.'));
  const Region remote = must(pair.b.register_memory(there.buffer()));
  finish(pair.to_b.write(must(pair.a.register_memory(pair.block(kHost, data).buffer())), remote.descriptor()));
  EXPECT_TRUE(same_bytes(there.load(), data));
  const PeerStats sender = pair.to_b.stats();
  EXPECT_EQ(sender.bytes_sent, data.size());
  EXPECT_EQ(sender.wire_bytes_sent, pair.to_a.stats().wire_bytes_received);
  return sender.wire_bytes_sent < sender.bytes_sent;
}

TEST(Compression, TheSenderDecidesUnlessTheReceiverRefuses) {
  EXPECT_TRUE(is_compressed({.compress = "on"}, {}));
  EXPECT_TRUE(is_compressed({.compress = "on"}, {.encrypt = true}));
  EXPECT_FALSE(is_compressed({.compress = "on"}, {.compress = "off"}));
  EXPECT_FALSE(is_compressed({.encrypt = true}, {.compress = "on"}));
  EXPECT_FALSE(is_compressed({}, {})) << "on loopback";
  EXPECT_FALSE(is_compressed({.compress = "on"}, {}, pattern(kMiB, 1)));
}

class CompressionOnGpus : public GpuTest {};
RY_TEST_ON_EACH_GPU(CompressionOnGpus);

TEST_P(CompressionOnGpus, PagedBlocksAtOddOffsetsGoBetweenAnyKindsOfMemory) {
  constexpr std::uint64_t kBlock = 32 * kKiB + 2;
  constexpr std::uint64_t kBlocks = 64;
  // Half of it shrinks, so that chunks of both kinds share the channel.
  const std::string data = shrinking_pattern(kBlock * kBlocks, 1) + pattern(kBlock * kBlocks + 1, 2);
  std::string expected(data.size() + 3, '.');
  std::vector<Span> spans;
  for (std::uint64_t block = 0; block < 2 * kBlocks; block++) {
    spans.push_back({1 + block * kBlock, 3 + block * 37 % (2 * kBlocks) * kBlock, kBlock});
    expected.replace(spans.back().remote_offset, kBlock, data, spans.back().local_offset, kBlock);
  }
  EnginePair pair({.compress = "on"});
  for (const auto& [from, to] : {std::pair(0, 0), {0, kHost}, {kHost, 0}, {kHost, kHost}}) {
    const Block& there = pair.block(to, std::string(expected.size(), '.'));
    const Region remote = must(pair.b.register_memory(there.buffer()));
    const std::uint64_t before = pair.to_b.stats().wire_bytes_sent;
    finish(pair.to_b.write(must(pair.a.register_memory(pair.block(from, data).buffer())), remote.descriptor(), spans));
    EXPECT_TRUE(same_bytes(there.load(), expected)) << from << " to " << to;
    EXPECT_LT(pair.to_b.stats().wire_bytes_sent - before, data.size() * 19 / 20);
  }
}

#if RAILYARD_HAS_CUDA
class CompressionOnARealGpu : public GpuTest {};
RY_TEST_ON_GPUS(CompressionOnARealGpu, GpuKind::cuda);

TEST_P(CompressionOnARealGpu, AKernelThatLeavesNoSmFreeHoldsUpNoTransferAndNothingLandsLate) {
  EnginePair pair({.compress = "on"});
  const Block& there = pair.block(0, pattern(8 * kMiB, 2));
  const Region local = must(pair.a.register_memory(pair.block(0, shrinking_pattern(8 * kMiB, 1)).buffer()));
  const Region remote = must(pair.b.register_memory(there.buffer()));
  const Region other = must(pair.a.register_memory(pair.block(kHost, pattern(8 * kMiB, 3)).buffer()));
  const TransferOptions options{.stream = gpu().make_stream()};
  const Stream busy = gpu().make_stream();
  static_cast<CudaTestGpu&>(gpu()).occupy(busy, std::chrono::seconds(3));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  finish(pair.to_b.write(local, remote.descriptor(), options));
  EXPECT_LT(pair.to_b.stats().wire_bytes_sent, 7 * kMiB);
  finish(pair.to_b.write(other, remote.descriptor()));
  EXPECT_FALSE(gpu().idle(busy));
  gpu().block_driver();  // by which time the withdrawn launches have run
  EXPECT_TRUE(same_bytes(there.load(), pattern(8 * kMiB, 3)));
  finish(pair.to_b.write(local, remote.descriptor(), options));
  EXPECT_TRUE(same_bytes(there.load(), shrinking_pattern(8 * kMiB, 1)));
}
#endif

TEST(Compression, AGpuThatFailsOrStallsInTheCodecEndsOnlyItsTransfer) {
  for (const bool at_source : {true, false}) {
    FakeDevices gpus;
    EnginePair pair({.compress = "on"});
    const Block& here = pair.block(at_source ? 0 : kHost, shrinking_pattern(4 * kMiB, 1));
    const Region local = must(pair.a.register_memory(here.buffer()));
    const Region remote =
        must(pair.b.register_memory(pair.block(at_source ? kHost : 0, pattern(4 * kMiB, 2)).buffer()));
    gpus.pause_copies();
    const Transfer stalled = must(pair.to_b.write(local, remote.descriptor()));
    EXPECT_TRUE(eventually([&] { return gpus.codec_jobs() > 0; }));
    stalled.cancel();
    EXPECT_TRUE(fails(stalled.wait(Seconds(0.2)), Code::timeout)) << "the GPU may still touch the memory";
    gpus.resume_copies();
    EXPECT_TRUE(fails(stalled.wait(kPatience), Code::cancelled));
    gpus.fail_copies();
    EXPECT_TRUE(fails(outcome(pair.to_b.write(local, remote.descriptor())), Code::device));
    finish(pair.to_b.notify("the peer is still there"));
  }
}

TEST(Unpacking, AHeaderWhoseSizesOrSealCannotBeRightIsRefused) {
  const wire::Sealer plain;
  const wire::Sealer encrypting = must(wire::Sealer::encrypting({wire::Cipher::Kind::chacha20_poly1305, {1}}));
  const auto check = [](const wire::ChunkHeader& header, const wire::Sealer& sealer, bool takes_compressed = true) {
    return engine::Unpacking::check(header, sealer, takes_compressed);
  };
  EXPECT_TRUE(fails(check({.bytes = 1000, .seal = wire::Seal(), .encoded_bytes = 800}, plain, false), Code::protocol));
  EXPECT_TRUE(check({.bytes = 1000}, plain).ok());
  EXPECT_TRUE(check({.bytes = 1000, .seal = wire::Seal(), .encoded_bytes = 800}, encrypting).ok());
  EXPECT_TRUE(fails(check({.bytes = 1000}, encrypting), Code::protocol, "seal"));
  EXPECT_TRUE(fails(check({.bytes = 1000, .encoded_bytes = 800}, plain), Code::protocol, "seal"));
  for (const std::uint32_t encoded : {1U, 1000U, UINT32_MAX})
    EXPECT_TRUE(fails(check({.bytes = 1000, .seal = wire::Seal(), .encoded_bytes = encoded}, plain), Code::protocol));
}

TEST(Unpacking, AChunkWithABrokenSealDoesNotTouchItsDestination) {
  const wire::Cipher connection(wire::Cipher::Kind::chacha20_poly1305, {1});
  engine::Worker worker(must(Poller::make()), {});
  engine::Staging staging(kMiB, {}, 0);
  for (const bool broken : {false, true}) {
    std::string slot = pattern(1000, 1);
    const auto bytes = std::as_writable_bytes(std::span(slot));
    const wire::ChunkHeader header{.bytes = 1000, .seal = must(wire::Sealer::encrypting(connection)).seal(bytes)};
    slot.back() ^= broken ? 1 : 0;
    const Block destination(kHost, pattern(1000, 2));
    const auto grant =
        std::make_shared<memory::Grant>(must(memory::Layout::make({destination.buffer()})), Access::write);
    wire::Sealer sealer = must(wire::Sealer::encrypting(connection));
    const Result<bool> done = engine::Unpacking({grant, {{destination.memory().get(), 1000}}}, bytes, header, 0)
                                  .advance(sealer, worker, staging);
    EXPECT_TRUE(broken ? fails(done, Code::corrupt) : testing::AssertionResult(must(done)));
    EXPECT_TRUE(same_bytes(destination.load(), pattern(1000, broken ? 2 : 1)));
  }
}

}  // namespace
}  // namespace railyard::test
