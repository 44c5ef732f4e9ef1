// Encryption and compression between two engines, and the stage that does them.
#include "datapath/stage.h"

#include "base/units.h"
#include "support/engines.h"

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
  const std::string revoked = lease.descriptor();
  lease.revoke();
  EXPECT_TRUE(fails(outcome(pair.to_b.write(local, revoked)), Code::revoked));
  finish(pair.to_b.write(local, remote.descriptor()));
  EXPECT_TRUE(same_bytes(there.load(), pattern(1000, 1)));
  EXPECT_EQ(pair.to_b.stats().rails.at(0).bad_chunks, 0U);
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
