// Two connected engines in one process, on loopback.
#pragma once

#include <deque>
#include <functional>
#include <thread>

#include "base/clock.h"
#include "railyard/railyard.h"
#include "support/memory.h"

namespace railyard::test {

/// Only a hang takes this long.
inline constexpr Seconds kPatience(60);

inline Status outcome(const Result<Transfer>& transfer) {
  return transfer ? transfer->wait(kPatience) : transfer.error();
}
inline void finish(const Result<Transfer>& transfer) { must(outcome(transfer)); }

inline bool eventually(const std::function<bool()>& holds) {
  for (const Time end = Clock::now() + to_duration(kPatience); Clock::now() < end;) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

inline Engine make_engine(const std::string& name, Config config = {}) {
  config.name = name;
  if (!config.listen) config.listen = "127.0.0.1:0";
  if (!config.transport) config.transport = "tcp";
  return must(Engine::create(config));
}

struct EnginePair {
  explicit EnginePair(const Config& config = {}) : EnginePair(config, config) {}
  EnginePair(const Config& first, const Config& second)
      : a(make_engine("a", first)),
        b(make_engine("b", second)),
        to_b(must(a.connect(b.address(), kPatience))),
        to_a(must(b.accept(kPatience))) {}

  /// It outlives the engines.
  const Block& block(int device, const std::string& contents) { return blocks.emplace_back(device, contents); }

  std::deque<Block> blocks;
  Engine a;
  Engine b;
  Peer to_b;
  Peer to_a;
};

/// A region on each engine, with different contents.
struct Regions {
  Regions(EnginePair& pair, std::size_t bytes, int device = kHost)
      : here(pair.block(device, pattern(bytes, 1))),
        there(pair.block(device, pattern(bytes, 2))),
        local(must(pair.a.register_memory(here.buffer()))),
        remote(must(pair.b.register_memory(there.buffer()))) {}

  const Block& here;
  const Block& there;
  Region local;
  Region remote;
};

}  // namespace railyard::test
