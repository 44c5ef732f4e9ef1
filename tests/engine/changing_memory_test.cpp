// Memory that changes while a transfer uses it fails checksums, and that is no fault of the rail.
#include <atomic>
#include <thread>

#include "support/engines.h"

namespace railyard::test {
namespace {

__attribute__((no_sanitize("thread"))) void scribble(const Buffer& buffer, char value) {
  for (std::size_t at = 1; at < buffer.bytes; at += 4096) static_cast<volatile char*>(buffer.data)[at] = value;
}

void rewrite_the_source_meanwhile(const Config& config) {
  EnginePair pair(config);
  const Block& source = pair.block(kHost, shrinking_pattern(2 << 20, 1));
  const Region local = must(pair.a.register_memory(source.buffer()));
  const Region remote = must(pair.b.register_memory(pair.block(kHost, pattern(2 << 20, 2)).buffer()));
  const Buffer buffer = source.buffer();
  const std::jthread owner([&buffer](const std::stop_token& stop) {
    for (char value = 0; !stop.stop_requested(); value++) scribble(buffer, value);
  });
  for (int i = 0; i < 40; i++) finish(pair.to_b.write(local, remote.descriptor()));
  EXPECT_EQ(pair.to_b.stats().rails.at(0).failures, 0U);
}

TEST(ChangingMemory, ASourceThatItsOwnerRewritesTakesNoRailDown) {
  rewrite_the_source_meanwhile({});
  rewrite_the_source_meanwhile({.compress = "on"});
  rewrite_the_source_meanwhile({.encrypt = true});
}

TEST(ChangingMemory, SpansWhoseDestinationsOverlapStillLand) {
  EnginePair pair;
  const Block& destination = pair.block(kHost, std::string(4096, '-'));
  const Region local =
      must(pair.a.register_memory(pair.block(kHost, std::string(4096, 'a') + std::string(4096, 'b')).buffer()));
  const Region remote = must(pair.b.register_memory(destination.buffer()));
  finish(pair.to_b.write(local, remote.descriptor(), {{0, 0, 4096}, {4096, 0, 4096}}));
  EXPECT_EQ(destination.load().find('-'), std::string::npos);
  const RailStats rail = pair.to_b.stats().rails.at(0);
  EXPECT_LE(rail.bad_chunks, 1U);
  EXPECT_EQ(rail.failures, 0U);
}

}  // namespace
}  // namespace railyard::test
