// The real scheduler and protocol on machines that are not at hand, simulated: 8 GPUs with 32 TCP rails of 100 Gb/s,
// and 8 RDMA rails of 400 Gb/s.
#include <fmt/core.h>

#include "sim/user.h"

namespace railyard::sim {
namespace {

constexpr int kGpus = 8;
constexpr int kRails = 32;
constexpr double kRailBytesPerS = 12.5e9;

struct Totals {
  std::uint64_t bytes = 0;
  std::uint64_t chunks = 0;
  Duration deciding{};
};

Totals totals_of(const std::list<User>& users) {
  Totals totals;
  for (const User& user : users) {
    totals.bytes += user.pair[0].session().stats().bytes_sent;
    totals.chunks += user.pair[0].chunks_sent;
    totals.deciding += user.pair[0].stopwatch.value_or(Duration());
  }
  return totals;
}

// Each GPU writes 256 MiB at a time. With `engines` at 1 they share one session, and so one lock.
void measure(int engines) {
  World world;
  std::vector<WireSpec> specs(kRails, {.bytes_per_s = kRailBytesPerS, .latency = 10us});
  for (int i = 0; i < kRails; i++) specs[i].near_gpu = i * kGpus / kRails;
  std::list<User> users;
  for (int i = 0; i < engines; i++) {
    const std::vector<Wire*> wires = world.add_wires(specs);
    for (int rail = 0; rail < kRails; rail++) wires[rail]->lines = std::next(world.wires.begin(), rail)->lines;
    users.emplace_back(world, world.connect(world.add_process("a"), world.add_process("b"), wires, {.workers = 8}));
  }
  world.time.run_for(10ms);
  for (int gpu = 0; gpu < kGpus; gpu++) {
    std::next(users.begin(), gpu % engines)
        ->repeat({.bytes = 256 * kMiB, .hollow = true, .local_device = gpu, .remote_device = gpu});
  }
  world.time.run_for(100ms);
  const Totals before = totals_of(users);
  for (User& user : users) user.pair[0].stopwatch = Duration();
  constexpr Duration kMeasured = 400ms;
  world.time.run_for(kMeasured);
  const Totals after = totals_of(users);

  const auto bytes = static_cast<double>(after.bytes - before.bytes);
  const auto chunks = static_cast<double>(after.chunks - before.chunks);
  const double deciding = to_seconds(after.deciding);
  fmt::print("{:7}  {:6.1f}  {:9.1f}%  {:9.0f}  {:10.2f}  {:18.2f}\n", engines, bytes / to_seconds(kMeasured) / 1e9,
             100 * bytes / to_seconds(kMeasured) / (kRails * kRailBytesPerS), bytes / chunks / kKiB,
             1e6 * deciding / chunks, 400e9 * deciding / bytes);
}

// The rails stand idle for a round trip between two transfers, unless a second is in flight.
void measure_rdma(int in_flight) {
  constexpr int kRdmaRails = 8;
  constexpr double kRdmaBytesPerS = 50e9;
  constexpr Duration kMeasured = 200ms;
  World world;
  std::vector<WireSpec> specs(kRdmaRails, rdma_wire(kRdmaBytesPerS, 10us));
  specs.emplace_back();
  std::list<User> users;
  users.emplace_back(world, world.connect(specs));
  world.time.run_for(10ms);
  for (int i = 0; i < in_flight; i++) users.front().repeat({.bytes = 64 * kMiB, .hollow = true});
  world.time.run_for(100ms);
  const std::uint64_t before = totals_of(users).bytes;
  world.time.run_for(kMeasured);
  const double bytes_per_s = static_cast<double>(totals_of(users).bytes - before) / to_seconds(kMeasured);
  fmt::print("{:9}  {:6.1f}  {:9.1f}%\n", in_flight, bytes_per_s / 1e9,
             100 * bytes_per_s / (kRdmaRails * kRdmaBytesPerS));
}

}  // namespace
}  // namespace railyard::sim

int main() {
  fmt::print("engines    GB/s  of the sum  KiB/chunk  us/chunk    cores for 400 GB/s\n");
  for (const int engines : {1, railyard::sim::kGpus}) railyard::sim::measure(engines);
  fmt::print("\n8 RDMA rails of 400 Gb/s, a round trip of 10 us, transfers of 64 MiB\nin flight    GB/s  of the sum\n");
  for (const int in_flight : {1, 2}) railyard::sim::measure_rdma(in_flight);
}
