// What the verbs transport costs in CPU time, against a NIC that is a test double and completes everything at once. A
// paged cache is written in shuffled blocks of 32 KiB, under a new lease for each request. Both engines, the double and
// this program share one core.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/cpus.h"
#include "base/units.h"
#include "doubles/fake_devices.h"
#include "doubles/verbs/verbs_double.h"
#include "support/engines.h"

namespace {

using namespace railyard;
using test::must;

constexpr std::size_t kLayers = 64;
constexpr std::size_t kBlockBytes = 32 * kKiB;
constexpr std::size_t kLayerBlocks = 4096;
constexpr std::size_t kRequestBlocks = 256;  // of each layer
constexpr int kRequests = 200;
constexpr int kRounds = 5;

Region make_cache(const Engine& engine) {
  std::vector<Buffer> layers;
  for (std::size_t i = 0; i < kLayers; i++) {
    const memory::Allocation layer = must(must(memory::devices().open(0))->allocate(kLayerBlocks * kBlockBytes));
    layers.push_back({.data = layer.get(), .bytes = kLayerBlocks * kBlockBytes, .device = 0, .owner = layer});
  }
  return must(engine.register_memory(std::move(layers)));
}

std::vector<Span> shuffled_blocks() {
  std::minstd_rand random(1);
  std::array<std::vector<std::size_t>, 2> places;
  for (auto& side : places) {
    side.resize(kLayerBlocks);
    std::iota(side.begin(), side.end(), 0);
    std::shuffle(side.begin(), side.end(), random);
  }
  std::vector<Span> spans;
  for (std::size_t first = 0; first < kLayers * kLayerBlocks; first += kLayerBlocks) {
    for (std::size_t i = 0; i < kRequestBlocks; i++) {
      spans.push_back({(first + places[0][i]) * kBlockBytes, (first + places[1][i]) * kBlockBytes, kBlockBytes});
    }
  }
  return spans;
}

}  // namespace

int main() try {
  must(bind_thread({allowed_cpus().front()}));
  const test::FakeDevices gpus;
  const test::VerbsDouble verbs({.nics = 1, .moves_payloads = false});
  const test::EnginePair pair({.transport = "verbs"});
  const Region local = make_cache(pair.a);
  const Region remote = make_cache(pair.b);
  const std::vector<Span> spans = shuffled_blocks();
  const auto request = [&] {
    const Lease lease = must(remote.lease());
    test::finish(pair.to_b.write(local, lease.descriptor(), spans));
  };
  request();

  const test::VerbsDouble::Counts before = verbs.counts();
  std::vector<double> rates;
  for (int round = 0; round < kRounds; round++) {
    const Time start = Clock::now();
    for (int i = 0; i < kRequests; i++) request();
    rates.push_back(8e-9 * static_cast<double>(kRequests * spans.size() * kBlockBytes) /
                    to_seconds(Clock::now() - start));
  }
  std::ranges::sort(rates);
  const test::VerbsDouble::Counts after = verbs.counts();
  fmt::print("one core feeds {:.0f} Gb/s (median of {}; {:.0f} to {:.0f}), which is {:.1f} times 400 Gb/s\n",
             rates[kRounds / 2], kRounds, rates.front(), rates.back(), rates[kRounds / 2] / 400);
  fmt::print("{} requests with new leases: {} registrations, {} work requests, {} posts, {} completions\n",
             kRounds * kRequests, after.registrations - before.registrations,
             after.work_requests - before.work_requests, after.posts - before.posts,
             after.completions - before.completions);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
