#include "codec/codec.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <set>

#include "base/units.h"
#include "support/codec_cases.h"
#include "support/results.h"

namespace railyard::codec {
namespace {

using test::Bytes;
using test::Contents;
using test::encode_on_host;
using test::make_contents;
using test::must;
using test::Scattering;

Result<Bytes> decode_whole(const Bytes& encoded, std::size_t bytes) {
  Bytes message(bytes, std::byte{0x5a});
  const StridedRun run{message.data(), bytes};
  if (const Status decoded = decode(encoded, {&run, 1}); !decoded) return decoded.error();
  return message;
}

double ratio_of(const Bytes& message) {
  return static_cast<double>(message.size()) / static_cast<double>(encode_on_host(message).size());
}

Bytes bytes_of(std::initializer_list<int> values) {
  Bytes bytes;
  for (const int value : values) bytes.push_back(static_cast<std::byte>(value));
  return bytes;
}

TEST(Codec, RestoresEveryKindOfContentsAtAwkwardLengths) {
  for (int kind = 0; kind < test::kKindsOfContents; kind++) {
    for (const std::size_t bytes : test::kAwkwardLengths) {
      const Bytes message = make_contents(static_cast<Contents>(kind), bytes, bytes);
      ASSERT_TRUE(must(decode_whole(encode_on_host(message), bytes)) == message) << kind << ", " << bytes << " bytes";
    }
  }
}

TEST(Codec, TheTestsContentsTakeEverySchemeAndFlag) {
  std::set<int> schemes;
  std::set<int> flags;
  for (int kind = 0; kind < test::kKindsOfContents; kind++) {
    const Bytes encoded = encode_on_host(make_contents(static_cast<Contents>(kind), kTileBytes, 1));
    const Bytes tile = test::tiles_of(encoded, kTileBytes)[0];
    if (tile.empty() || tile.size() == kTileBytes) continue;
    schemes.insert(static_cast<int>(tile[tile.size() - kTrailerBytes]) >> 2);
    flags.insert(static_cast<int>(tile[tile.size() - kTrailerBytes]) & 3);
  }
  EXPECT_THAT(schemes, testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(flags, testing::ElementsAre(0, 1, 2, 3));
}

TEST(Codec, RestoresEveryBitPatternWithinCodedTiles) {
  for (const Contents kind : {Contents::bf16, Contents::mixed_scales, Contents::fp16, Contents::half_zeros}) {
    constexpr std::size_t kStep = 64;
    Bytes message = make_contents(kind, 65536 * kStep, 2);
    for (std::uint32_t bits = 0; bits < 65536; bits++) std::memcpy(&message[bits * kStep + 2], &bits, 2);
    const Bytes encoded = encode_on_host(message);
    for (const Bytes& tile : test::tiles_of(encoded, message.size())) ASSERT_LT(tile.size(), kTileBytes);
    EXPECT_TRUE(must(decode_whole(encoded, message.size())) == message);
  }
}

TEST(Codec, GathersAndScattersAnyRunsAndTouchesNothingBetweenThem) {
  std::mt19937 random(3);
  for (int round = 0; round < 200; round++) {
    const Bytes message = make_contents(static_cast<Contents>(round % test::kKindsOfContents), random() % 40000, round);
    const Scattering source(message.size(), random);
    Bytes from = source.arena_with(message);
    Bytes encoded(max_encoded_bytes(message.size()));
    encoded.resize(encode(source.runs(from.data()), encoded).value());
    ASSERT_TRUE(encoded == encode_on_host(message)) << round;

    const Scattering target(message.size(), random);
    Bytes to = target.blank_arena();
    must(decode(encoded, target.runs(to.data())));
    ASSERT_TRUE(to == target.arena_with(message)) << round;
  }
}

TEST(Codec, ShrinksWhatItIsFor) {
  const auto ratio = [](Contents kind) { return ratio_of(make_contents(kind, 256 * kKiB, 4)); };
  EXPECT_GT(ratio(Contents::bf16), 1.47);
  EXPECT_GT(ratio(Contents::odd_bf16), 1.47);
  EXPECT_GT(ratio(Contents::mixed_scales), 1.35);
  EXPECT_GT(ratio(Contents::fp16), 1.13);
  EXPECT_GT(ratio(Contents::half_zeros), 2.4);
  EXPECT_GT(ratio(Contents::odd_half_zeros), 2.4);
  EXPECT_GT(ratio(Contents::nearly_all_zeros), 11);
  EXPECT_EQ(ratio(Contents::zeros), kTileBytes / 4);
  EXPECT_GT(ratio(Contents::random), 0.999);
}

TEST(Codec, EstimatesTheRatio) {
  std::mt19937 random(5);
  for (const Contents kind :
       {Contents::bf16, Contents::odd_bf16, Contents::fp16, Contents::half_zeros, Contents::random}) {
    const Bytes message = make_contents(kind, 300'001, 5);
    const Scattering layout(message.size(), random);
    Bytes arena = layout.arena_with(message);
    EXPECT_NEAR(estimate_ratio(layout.runs(arena.data())) / ratio_of(message), 1, 0.06);
  }
  EXPECT_EQ(estimate_ratio({}), 1);
}

TEST(Codec, TheEstimateLooksAtAllOfTheMessage) {
  Bytes message = make_contents(Contents::random, 512 * kKiB, 6);
  std::ranges::copy(test::normal_bf16(256 * kKiB, 6), message.begin() + 256 * kKiB);
  const StridedRun blocks{message.data(), 128, message.size() / 128, 128};
  EXPECT_NEAR(estimate_ratio({&blocks, 1}), ratio_of(message), 0.03);
}

TEST(Codec, SaysWhenTheEncodingDoesNotFitAndWritesNoFurther) {
  Bytes message = test::normal_bf16(20000, 7);
  const StridedRun run{message.data(), message.size()};
  const std::size_t needed = encode_on_host(message).size();
  for (const std::size_t room : {std::size_t{0}, std::size_t{15}, needed / 2, needed - 1, needed}) {
    Bytes out(needed + 1, std::byte{0xee});
    EXPECT_EQ(encode({&run, 1}, std::span(out).first(room)).has_value(), room == needed);
    EXPECT_TRUE(Bytes(out.begin() + room, out.end()) == Bytes(out.size() - room, std::byte{0xee}));
  }
}

TEST(Codec, TakesMessagesUpToItsLimit) {
  Bytes block = make_contents(Contents::random, kMaxBytes / 256, 8);
  std::vector<StridedRun> runs{{block.data(), block.size(), 256, 0}};
  Bytes encoded(max_encoded_bytes(kMaxBytes) + kTileBytes);
  ASSERT_EQ(encode(runs, encoded), max_encoded_bytes(kMaxBytes));
  const Bytes original = std::exchange(block, Bytes(block.size()));
  runs[0].address = block.data();
  must(decode(std::span(encoded).first(max_encoded_bytes(kMaxBytes)), runs));
  EXPECT_TRUE(block == original);

  runs.push_back({block.data(), 1});
  EXPECT_EQ(encode(runs, encoded), std::nullopt);
  EXPECT_FALSE(decode(encoded, runs).ok());
}

// Peers of different builds must agree, so this encoding was worked out from the description in format.h.
TEST(Codec, ReadsTheDocumentedFormat) {
  const Bytes encoded = bytes_of({
      0x03, 0x04, 0,    0, 0,    0, 0, 0, 0, 0, 0, 0, 0,    0,    0,    0,     // 3 granules from granule 1 on
      0x0d, 0,    0,    0, 0,    0, 0, 0, 0, 0, 0, 0, 0,    0,    0,    0,     // floats 0, 2 and 3
      0x01, 0x82, 0x7f, 0,                                                     // their rests
      0x06, 0,    0,    0, 0x07, 0, 0, 0, 6, 0, 0, 0,                          // the codes 2, 7 and 7
      0x02, 0,    0,    0, 0x03, 0, 0, 0, 3, 0, 0, 0, 0x07, 0x78, 0xaa, 0xbb,  // the codes 6 and 7
  });
  // The escape of the last float has no room, until the tile gets another granule.
  EXPECT_FALSE(decode_whole(encoded, 100).ok());
  Bytes longer = encoded;
  longer[0] = std::byte{4};
  longer.insert(longer.end() - kTrailerBytes, kGranuleBytes, std::byte{0});
  longer[60] = std::byte{0xff};
  // The symbols are 0x78 + 2, then 0x78 - 5 + 7 + 6, then 0xff.
  Bytes expected = bytes_of({0xaa, 0x01, 0x3d, 0, 0, 0x02, 0xc0, 0xff, 0x7f});
  expected.resize(99);
  expected.push_back(std::byte{0xbb});
  EXPECT_EQ(must(decode_whole(longer, 100)), expected);
}

TEST(Codec, RefusesAnEncodingOfAnotherLength) {
  const Bytes encoded = encode_on_host(test::normal_bf16(3 * kTileBytes, 9));
  for (const std::size_t bytes : {0U, 100U, 2 * kTileBytes, 2 * kTileBytes + 4000, 5 * kTileBytes}) {
    const Result<Bytes> decoded = decode_whole(encoded, bytes);
    ASSERT_FALSE(decoded.ok()) << bytes;
    EXPECT_EQ(decoded.error().code, Code::corrupt);
  }
}

TEST(Codec, DamagedEncodingsNeverWriteOutsideTheRuns) {
  std::mt19937 random(10);
  int refused = 0;
  for (int round = 0; round < 1000; round++) {
    const Bytes message =
        make_contents(static_cast<Contents>(round % test::kKindsOfContents), 1 + random() % 12000, round);
    const Bytes encoded = test::damage(encode_on_host(message), message.size(), random);
    const Scattering target(message.size(), random);
    Bytes arena = target.blank_arena();
    const std::vector<StridedRun> runs = target.runs(arena.data());
    refused += decode(encoded, runs).ok() ? 0 : 1;
    for (const StridedRun& run : runs) {
      for (std::size_t i = 0; i < run.count; i++) std::fill_n(run.address + i * run.stride, run.bytes, std::byte{0xa5});
    }
    ASSERT_TRUE(arena == target.blank_arena()) << round;
  }
  EXPECT_GT(refused, 300);
}

TEST(Codec, EveryInstructionSetGivesTheSameBytes) {
  const std::int64_t supported = hwy::SupportedTargets();
  for (int kind = 0; kind < test::kKindsOfContents; kind++) {
    const Bytes message = make_contents(static_cast<Contents>(kind), 20001, 11);
    const Bytes encoded = encode_on_host(message);
    // Each round takes away the best that is left, down to the emulated vectors.
    for (std::int64_t left = supported; left != 0; left &= left - 1) {
      hwy::SetSupportedTargetsForTest(left);
      EXPECT_TRUE(encode_on_host(message) == encoded) << kind << " on " << hwy::TargetName(left & -left);
      EXPECT_TRUE(must(decode_whole(encoded, message.size())) == message) << hwy::TargetName(left & -left);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace
}  // namespace railyard::codec
