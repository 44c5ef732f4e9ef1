// What the fabric transport registers, with which rights and for how long, and what it does when it cannot.
#include <rdma/fabric.h>
#include <sys/mman.h>

#include "transport/fabric/on_efa.h"

namespace railyard::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::size_t kSomeBytes = 6 * kMiB;

using FabricMemory = OnEfa;

// Its pages cost nothing until they are used.
Buffer sparse_buffer(std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) throw std::runtime_error("cannot map a sparse buffer");
  return {.data = data, .bytes = bytes, .owner = {data, [bytes](void* start) { munmap(start, bytes); }}};
}

void write_and_read_back(EnginePair& pair, const Regions& regions) {
  finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
  EXPECT_TRUE(same_bytes(regions.there.load(), pattern(kSomeBytes, 1)));
  regions.there.store(pattern(kSomeBytes, 3));
  finish(pair.to_b.read(regions.local, regions.remote.descriptor()));
  EXPECT_TRUE(same_bytes(regions.here.load(), pattern(kSomeBytes, 3)));
}

TEST_F(FabricMemory, ReadsAreOneSidedAndBothNicsCarryDataOutOfOrder) {
  EnginePair& pair = start();
  const Regions regions(pair, kSomeBytes);
  write_and_read_back(pair, regions);
  EXPECT_EQ(shim().counters().read_bytes, kSomeBytes);
  EXPECT_GT(shim().counters().overtakings, 0U);
  EXPECT_TRUE(eventually([&] {
    finish(pair.to_b.write(regions.local, regions.remote.descriptor()));
    const auto rails = pair.to_b.stats().rails;
    return rails.size() == 2 && rails[0].name == "efa0" && rails[0].bytes_sent > 0 && rails[1].bytes_sent > 0;
  }));
}

TEST_F(FabricMemory, ARegionPastTheNicsLargestRegistrationIsReachedToItsLastByte) {
  constexpr std::size_t kBytes = 5 * kGiB + 12345;
  constexpr std::size_t kSpanBytes = 300'000;
  EnginePair& pair = start({.max_registration_bytes = 2 * kGiB});
  const Buffer here = sparse_buffer(kBytes);
  const Buffer there = sparse_buffer(kBytes);
  const Region local = must(pair.a.register_memory(here));
  const Region remote = must(pair.b.register_memory(there));
  const auto at = [](const Buffer& buffer, std::size_t offset) { return static_cast<char*>(buffer.data) + offset; };

  const std::vector<Span> spans{{kGiB - 1000, 2 * kGiB - 70'000, kSpanBytes},
                                {kBytes - kSpanBytes, 4 * kGiB - 1, kSpanBytes},
                                {4 * kGiB - 5, kBytes - kSpanBytes, kSpanBytes}};
  for (const auto& [from, to] : {std::pair(0, 1), std::pair(1, 0)}) {
    const auto side = [&](int which, const Span& span) {
      return which == 0 ? at(here, span.local_offset) : at(there, span.remote_offset);
    };
    for (std::size_t i = 0; i < spans.size(); i++)
      pattern(kSpanBytes, 2 * i + from).copy(side(from, spans[i]), kSpanBytes);
    finish(from == 0 ? pair.to_b.write(local, remote.descriptor(), spans)
                     : pair.to_b.read(local, remote.descriptor(), spans));
    for (std::size_t i = 0; i < spans.size(); i++) {
      EXPECT_TRUE(same_bytes(std::string(side(to, spans[i]), kSpanBytes), pattern(kSpanBytes, 2 * i + from))) << i;
    }
  }
  EXPECT_EQ(shim().counters().read_bytes, 3 * kSpanBytes);
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(FabricMemory, ARegionIsRegisteredWithItsOwnRightsAndOnlyUntilItIsClosed) {
  EnginePair& pair = start();
  const Block& here = pair.block(kHost, pattern(kSomeBytes, 1));
  const Region local = must(pair.a.register_memory(here.buffer(), Access::none));
  for (const Access access : {Access::read, Access::write}) {
    const Block& there = pair.block(kHost, pattern(kSomeBytes, 2));
    const Region remote = must(pair.b.register_memory(there.buffer(), access));
    finish(access == Access::read ? pair.to_b.read(local, remote.descriptor())
                                  : pair.to_b.write(local, remote.descriptor()));
    EXPECT_EQ(shim().remote_rights(there.memory().get()), access == Access::read ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    remote.close();
    EXPECT_FALSE(shim().registered(there.memory().get()));
  }
  EXPECT_EQ(shim().remote_rights(here.memory().get()), 0U);
  local.close();
  EXPECT_FALSE(shim().registered(here.memory().get()));
}

TEST_F(FabricMemory, MemoryThatCannotBeRegisteredIsCopiedWithAWarning) {
  EnginePair& pair = start({.lockable_bytes = 5 * kMiB});
  write_and_read_back(pair, Regions(pair, kSomeBytes));
  EXPECT_THAT(warnings(), Contains(HasSubstr("cannot register 6 MiB of host memory")));
}

TEST_F(FabricMemory, SmallBlocksArePackedBothWays) {
  constexpr std::size_t kBlocks = 10'000;
  EnginePair& pair = start();
  const Regions regions(pair, kSomeBytes);
  const std::vector<Span> spans{{0, 0, 256, kBlocks, 256, 512}};
  finish(pair.to_b.write(regions.local, regions.remote.descriptor(), spans));
  regions.here.store(pattern(kSomeBytes, 3));
  finish(pair.to_b.read(regions.local, regions.remote.descriptor(), spans));
  EXPECT_TRUE(same_bytes(regions.here.load().substr(0, 256 * kBlocks), pattern(256 * kBlocks, 1)));
  EXPECT_LT(shim().counters().operations, kBlocks / 10);
}

TEST_F(FabricMemory, GpuMemoryIsReachedDirectlyWhereTheProviderCan) {
  EnginePair& pair = start({.gpu = EfaShim::Gpu::direct});
  write_and_read_back(pair, Regions(pair, kSomeBytes, 0));
  EXPECT_EQ(shim().counters().from_gpu_bytes, 2 * kSomeBytes);
  EXPECT_EQ(shim().counters().to_gpu_bytes, 2 * kSomeBytes);
  EXPECT_GT(shim().counters().dmabufs, 0U);
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(FabricMemory, GpuMemoryThatCannotBeRegisteredAfterAllIsStagedAndNoRailIsBlamed) {
  EnginePair& pair = start({.gpu = EfaShim::Gpu::direct, .lockable_bytes = 5 * kMiB});
  write_and_read_back(pair, Regions(pair, kSomeBytes, 0));
  EXPECT_THAT(warnings(), Contains(HasSubstr("MiB of GPU memory")));
  EXPECT_THAT(pair.to_b.stats().reason, HasSubstr("by copying some memory on its way"));
  for (const RailStats& rail : pair.to_b.stats().rails) EXPECT_EQ(rail.failures, 0U);
}

class FabricStaging : public OnEfa, public ::testing::WithParamInterface<EfaShim::Gpu> {};

TEST_P(FabricStaging, GpuMemoryIsStagedWithAWarningWhereTheProviderCannotReachIt) {
  EnginePair& pair = start({.gpu = GetParam()});
  write_and_read_back(pair, Regions(pair, kSomeBytes, 0));
  EXPECT_EQ(shim().counters().from_gpu_bytes + shim().counters().to_gpu_bytes, 0U);
  EXPECT_THAT(warnings(), Contains(HasSubstr("stages the memory of GPU 0")));
  EXPECT_THAT(pair.to_b.stats().reason, HasSubstr("by copying some memory on its way"));
}

INSTANTIATE_TEST_SUITE_P(Obstacles, FabricStaging,
                         ::testing::Values(EfaShim::Gpu::absent, EfaShim::Gpu::unregistrable,
                                           EfaShim::Gpu::blocking_copies));

}  // namespace
}  // namespace railyard::test
