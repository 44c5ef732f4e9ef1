#include "tools/bench/payload.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <set>

#include "doubles/fake_devices.h"
#include "support/results.h"
#include "tools/bench/pattern.h"
#include "tools/bench/storage.h"

namespace railyard::bench {
namespace {

using test::must;
using ::testing::HasSubstr;

/// A payload's two buffers, and transfers between them by memcpy.
struct Copier {
  explicit Copier(const Params& given, std::uint64_t seed = 1)
      : params(given),
        payload(given, seed),
        source(must(allocate(Payload::source_bytes(given), kHost))),
        destination(must(allocate(Payload::destination_bytes(given), kHost))) {
    must(payload.fill_source(source));
    must(payload.fill_destination(destination));
  }

  std::byte* at(std::uint64_t offset) const { return static_cast<std::byte*>(destination.data) + offset; }
  std::string check(std::uint64_t transfers) const { return must(payload.check(destination, transfers)); }

  void copy(const std::vector<Span>& spans) const {
    for (Span span : spans) {
      if (params.op == Op::read) std::swap(span.local_offset, span.remote_offset);
      std::memcpy(at(span.remote_offset), static_cast<std::byte*>(source.data) + span.local_offset, span.bytes);
    }
  }

  Params params;
  Payload payload;
  Buffer source;
  Buffer destination;
};

TEST(Pattern, IsTheSameWhereverAReadingStartsAndEnds) {
  std::vector<std::byte> whole(64);
  generate_pattern(7, kPatternPage - 32, whole);
  for (std::size_t start = 0; start < 40; ++start) {
    std::vector<std::byte> part(start % 23);
    generate_pattern(7, kPatternPage - 32 + start, part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), whole.begin() + start)) << start;
  }
}

TEST(Pattern, DoesNotRepeatAcrossPagesSeedsOrFourGiB) {
  std::set<std::array<std::byte, 16>> seen;
  for (const std::uint64_t seed : {1, 2}) {
    for (const std::uint64_t offset : {std::uint64_t{0}, 4 * kPatternPage, kMiB, 4 * kGiB, 32 * kGiB}) {
      std::array<std::byte, 16> bytes{};
      generate_pattern(seed, offset, bytes);
      EXPECT_TRUE(seen.insert(bytes).second);
    }
  }
}

TEST(Payload, EveryTransferChangesEveryByteOfItsBufferAndPassesTheCheck) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Copier copier({.size_bytes = random_at(seed, 0) % (seed % 2 == 0 ? 20000 : 9),
                         .op = seed % 3 == 0 ? Op::read : Op::write,
                         .block_bytes = seed % 5 < 2 ? 0 : random_at(seed, 1) % 5000,
                         .inflight = 1 + seed % 4},
                        seed);
    EXPECT_EQ(copier.check(0), "");
    for (std::uint64_t n = 0; n < 9; ++n) {
      const std::byte* slot = copier.at(copier.payload.destination_offset(n));
      const std::vector<std::byte> before(slot, slot + copier.params.size_bytes);
      copier.copy(copier.payload.spans(n));
      EXPECT_TRUE(std::equal(before.begin(), before.end(), slot, std::not_equal_to())) << seed;
      EXPECT_EQ(copier.check(n + 1), "") << seed;
    }
  }
}

TEST(Payload, WeightsAndFilesPassTheCheckAndAStaleTransferDoesNot) {
  std::string file(kMinFileBytes + 8, '\0');
  generate_pattern(9, 0, std::as_writable_bytes(std::span(file)));
  for (const Data& data :
       {Data{Data::Kind::bf16}, {Data::Kind::file, file.size(), std::make_shared<std::string>(file)}}) {
    const Copier copier({.size_bytes = 200'001, .block_bytes = 999, .data = data});
    copier.copy(copier.payload.spans(0));
    EXPECT_EQ(copier.check(1), "");
    EXPECT_NE(copier.check(2), "");
  }
}

TEST(Pattern, Bf16HasTheSpreadOfWeights) {
  std::vector<std::uint16_t> values(100'000);
  generate_pattern(1, 0, std::as_writable_bytes(std::span(values)), {Data::Kind::bf16});
  double squares = 0;
  std::size_t within_one_deviation = 0;
  for (const std::uint32_t bits : values) {
    const double value = std::bit_cast<float>(bits << 16);
    squares += value * value;
    within_one_deviation += std::abs(value) < 0.02 ? 1 : 0;
  }
  EXPECT_NEAR(std::sqrt(squares / 100'000), 0.02, 0.0005);
  EXPECT_NEAR(within_one_deviation, 68'000, 1500);
}

TEST(Payload, OneWrongBitIsCaughtAnywhere) {
  const Copier copier({.size_bytes = 1000, .block_bytes = 96});
  copier.copy(copier.payload.spans(0));
  for (std::uint64_t offset = 0; offset < 1064; ++offset) {
    const auto bit = static_cast<std::byte>(1 << offset % 8);
    *copier.at(offset) ^= bit;
    EXPECT_THAT(copier.check(1), HasSubstr("byte " + std::to_string(offset) + (offset < 1000 ? " of" : " (past")));
    *copier.at(offset) ^= bit;
  }
}

TEST(Payload, AMissingOrMisplacedBlockOfTheLastTransferIsCaught) {
  for (const bool swapped : {false, true}) {
    const Copier copier({.size_bytes = 64 * kKiB, .block_bytes = 4 * kKiB});
    copier.copy(copier.payload.spans(0));
    std::vector<Span> spans = copier.payload.spans(1);
    if (swapped) {
      std::swap(spans[3].remote_offset, spans[4].remote_offset);
    } else {
      spans.pop_back();
    }
    copier.copy(spans);
    EXPECT_NE(copier.check(2), "");
  }
}

TEST(Payload, BlocksAreShuffledOnBothSides) {
  const auto spans = Payload({.size_bytes = kMiB, .block_bytes = kKiB}, 1).spans(0);
  ASSERT_EQ(spans.size(), 1024);
  std::size_t neighbours = 0;
  for (std::size_t i = 1; i < spans.size(); ++i) {
    if (spans[i].local_offset == spans[i - 1].local_offset + kKiB) ++neighbours;
    if (spans[i].remote_offset == spans[i - 1].remote_offset + kKiB) ++neighbours;
  }
  EXPECT_LT(neighbours, 20);
}

TEST(Payload, AWrongByteInGpuMemoryIsCaught) {
  const test::FakeDevices gpus;
  const Params params{.size_bytes = 5 * kMiB};
  const Payload payload(params, 1);
  const Buffer destination = must(allocate(Payload::destination_bytes(params), 0));
  must(payload.fill_destination(destination));
  EXPECT_EQ(must(payload.check(destination, 0)), "");
  gpus.host_view(destination.data, destination.bytes)[5'000'000] ^= std::byte{0x80};
  EXPECT_THAT(must(payload.check(destination, 0)), HasSubstr("byte 5000000 "));
}

}  // namespace
}  // namespace railyard::bench
