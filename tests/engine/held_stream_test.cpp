// A held stream's transfer must end although the program blocks the GPU's driver until that stream is released.
#include <future>

#include "base/units.h"
#include "doubles/fake_devices.h"
#include "support/engines.h"

namespace railyard::test {
namespace {

// Long enough, on all but a very slow machine, for the driver to be blocked by then. The tests pass either way.
constexpr std::chrono::milliseconds kUntilBlocked(100);
constexpr std::size_t kHeldBytes = 3 * kMiB + 5;

class HeldStream : public GpuTest {
 protected:
  void connect(const std::string& transport) {
    pair.emplace(Config{.transport = transport});
    stream = gpu().make_stream();
  }
  void TearDown() override {
    pair.reset();
    blocker = {};
  }

  /// Holds `stream` for the transfer, and has another thread block the driver behind it.
  void hold_and_block(const Transfer& transfer) {
    must(transfer.hold_stream(0, stream));
    blocker = std::async(std::launch::async, [this] { gpu().block_driver(); });
    std::this_thread::sleep_for(kUntilBlocked / 2);
  }

  /// Queues a slow kernel, and then one that fills the block.
  void fill_late(Stream on, const Block& block, char value) {
    gpu().delay(on, kUntilBlocked);
    gpu().fill(on, block.buffer().data, value, block.buffer().bytes);
  }

  const Block& blank(int device, std::size_t bytes = kHeldBytes) {
    return pair->block(device, std::string(bytes, '.'));
  }

  std::optional<EnginePair> pair;
  Stream stream = nullptr;
  std::future<void> blocker;
};

TEST_P(HeldStream, AReceiveOfAnySizeEndsAndTheStreamSeesItsBytes) {
  connect("tcp");
  for (const std::size_t bytes : {std::size_t{8}, kHeldBytes}) {
    const Block& into = blank(0, bytes);
    const Block& copy = blank(0, bytes);
    const Transfer received = must(pair->to_b.recv(into.buffer(), 0, {.stream = stream}));
    must(received.hold_stream(0, stream));
    gpu().copy(stream, copy.buffer().data, into.buffer().data, bytes);
    EXPECT_FALSE(gpu().idle(stream));
    hold_and_block(received);
    finish(pair->to_a.send(pair->block(kHost, pattern(bytes, 1)).buffer()));
    finish(received);
    blocker.get();
    gpu().synchronize(stream);
    EXPECT_TRUE(same_bytes(copy.load(), pattern(bytes, 1)));
  }
}

TEST_P(HeldStream, CompressedChunksGoBothWaysWhileNoKernelCanBeLaunched) {
  pair.emplace(Config{.compress = "on", .encrypt = true});
  stream = gpu().make_stream();
  const Block& from = pair->block(0, shrinking_pattern(kHeldBytes, 1));
  const Block& into = blank(0);
  const Stream idle = gpu().make_stream();
  const Region source = must(pair->b.register_memory(from.buffer()));
  const Region destination = must(pair->a.register_memory(into.buffer()));
  const Transfer gate = must(pair->to_b.recv(blank(kHost, 1).buffer()));
  gpu().delay(idle, kUntilBlocked);
  const Transfer read = must(pair->to_b.read(destination, source.descriptor(), {.stream = idle}));
  hold_and_block(gate);
  finish(read);
  finish(pair->to_a.send(blank(kHost, 1).buffer()));
  blocker.get();
  EXPECT_TRUE(same_bytes(into.load(), shrinking_pattern(kHeldBytes, 1)));
  EXPECT_LT(pair->to_b.stats().wire_bytes_received, kHeldBytes * 4 / 5);
}

TEST_P(HeldStream, ASendThatStillWaitsForItsStreamEnds) {
  connect("tcp");
  const Block& from = blank(0);
  const Block& into = blank(kHost);
  fill_late(stream, from, 's');
  const Transfer sent = must(pair->to_b.send(from.buffer(), 0, {.stream = stream}));
  hold_and_block(sent);
  finish(pair->to_a.recv(into.buffer()));
  finish(sent);
  EXPECT_TRUE(same_bytes(into.load(), std::string(kHeldBytes, 's')));
}

TEST_P(HeldStream, ScatteredWritesAndReadsEnd) {
  connect("tcp");
  const Block& here = blank(0, kMiB);
  const Block& there = blank(0, kMiB);
  const Region local = must(pair->a.register_memory(here.buffer()));
  const Region remote = must(pair->b.register_memory(there.buffer()));
  std::vector<Span> spans;
  for (std::uint64_t at = 0; at < kMiB; at += 512) spans.push_back({at, kMiB - 512 - at, 512});

  fill_late(stream, here, 'w');
  const Transfer written = must(pair->to_b.write(local, remote.descriptor(), spans, {.stream = stream}));
  hold_and_block(written);
  finish(written);
  blocker.get();
  EXPECT_TRUE(same_bytes(there.load(), std::string(kMiB, 'w')));

  fill_late(stream, here, 'x');
  const Transfer read = must(pair->to_b.read(local, remote.descriptor(), spans, {.stream = stream}));
  hold_and_block(read);
  finish(read);
  EXPECT_TRUE(same_bytes(here.load(), std::string(kMiB, 'w')));
}

TEST_P(HeldStream, ThePeersTransfersAreServedMeanwhile) {
  connect("tcp");
  const Region served = must(pair->a.register_memory(blank(0).buffer()));
  const Block& back = blank(kHost);
  const Region source = must(pair->b.register_memory(pair->block(kHost, pattern(kHeldBytes, 2)).buffer()));
  const Region target = must(pair->b.register_memory(back.buffer()));
  const Transfer received = must(pair->to_b.recv(blank(0, 1).buffer(), 0, {.stream = stream}));
  hold_and_block(received);
  finish(pair->to_a.write(source, served.descriptor()));
  finish(pair->to_a.read(target, served.descriptor()));
  EXPECT_TRUE(same_bytes(back.load(), pattern(kHeldBytes, 2)));
  EXPECT_FALSE(received.done());
}

TEST_P(HeldStream, GpuMemoryOfALocalPeerArrivesThoughItCannotBeMapped) {
  connect("local");
  const Block& from = blank(0);
  const Block& into = blank(0);
  const Stream other = gpu().make_stream();
  const Transfer received = must(pair->to_b.recv(into.buffer(), 0, {.stream = stream}));
  fill_late(other, from, 'g');
  const Transfer sent = must(pair->to_a.send(from.buffer(), 0, {.stream = other}));
  hold_and_block(received);
  finish(received);
  finish(sent);
  EXPECT_TRUE(same_bytes(into.load(), std::string(kHeldBytes, 'g')));
}

TEST_P(HeldStream, ABuffersDeleterMayFreeGpuMemory) {
  connect("tcp");
  std::atomic<bool> freed = false;
  Buffer buffer = blank(0).buffer();
  buffer.owner = {buffer.data, [&](void*) {
                    gpu().block_driver();
                    freed = true;
                  }};
  const Transfer received = must(pair->to_b.recv(std::move(buffer), 0, {.stream = stream}));
  must(received.hold_stream(0, stream));
  finish(pair->to_a.send(blank(kHost).buffer()));
  finish(received);
  pair->a.close();
  EXPECT_TRUE(freed);
}

TEST_P(HeldStream, CancellingOrClosingReleasesTheStream) {
  connect("tcp");
  const Transfer cancelled = must(pair->to_b.recv(blank(0).buffer(), 0, {.stream = stream}));
  hold_and_block(cancelled);
  cancelled.cancel();
  blocker.get();
  EXPECT_TRUE(fails(outcome(cancelled), Code::cancelled));

  const Transfer closed = must(pair->to_b.recv(blank(0).buffer(), 0, {.stream = stream}));
  hold_and_block(closed);
  pair->a.close();
  blocker.get();
  EXPECT_TRUE(fails(outcome(closed), Code::closed));
}

TEST_P(HeldStream, MoreStreamsThanHardwareQueuesMayWait) {
  constexpr std::size_t kStreams = 40;
  constexpr std::size_t kBytes = 100'000;
  connect("tcp");
  std::vector<std::array<const Block*, 2>> blocks;
  for (std::size_t i = 0; i < kStreams; i++) blocks.push_back({&blank(0, kBytes), &blank(0, kBytes)});
  std::vector<Stream> streams(kStreams);
  for (Stream& one : streams) one = gpu().make_stream();
  std::vector<Transfer> receives;
  for (std::size_t i = 0; i < kStreams; i++) {
    receives.push_back(must(pair->to_b.recv(blocks[i][0]->buffer(), i, {.stream = streams[i]})));
    must(receives.back().hold_stream(0, streams[i]));
    gpu().copy(streams[i], blocks[i][1]->buffer().data, blocks[i][0]->buffer().data, kBytes);
  }
  hold_and_block(receives.front());
  for (std::size_t i = kStreams; i-- > 0;) finish(pair->to_a.send(pair->block(kHost, pattern(kBytes, i)).buffer(), i));
  for (std::size_t i = 0; i < kStreams; i++) {
    gpu().synchronize(streams[i]);
    EXPECT_TRUE(same_bytes(blocks[i][1]->load(), pattern(kBytes, i))) << i;
  }
}

RY_TEST_ON_EACH_GPU(HeldStream);

TEST(UnheldStream, TheHostWaitsForSuccessOrFailureWhereTheStreamCannot) {
  FakeDevices gpus;
  gpus.refuse_holds();
  EnginePair pair;
  const Block& into = pair.block(0, "....");
  const Transfer received = must(pair.to_b.recv(into.buffer()));
  EXPECT_TRUE(fails(received.hold_stream(0, nullptr, Seconds(0.01)), Code::timeout));
  must(pair.to_a.send(pair.block(kHost, "abcd").buffer()));
  must(received.hold_stream(0, nullptr));
  EXPECT_EQ(into.load(), "abcd");

  const Transfer late = must(pair.to_b.recv(into.buffer(), 0, {.deadline = Seconds(0.05)}));
  must(late.hold_stream(0, nullptr));
  EXPECT_TRUE(fails(late.wait(Seconds(0)), Code::deadline));
}

}  // namespace
}  // namespace railyard::test
