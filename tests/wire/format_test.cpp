#include "base/checksum.h"
#include "support/results.h"
#include "wire/chunk.h"
#include "wire/framing.h"
#include "wire/handshake.h"
#include "wire/messages.h"

namespace railyard::wire {
namespace {

using namespace std::string_literals;
using test::fails;
using test::must;

Ticket sample_ticket() { return {{7, 9, 7471, "127.0.0.1", {{"eth1", "10.0.0.1", 24}}}, {1, 2, 3}}; }

TEST(Format, TheBytesOfVersionTwoStayAsTheyAre) {
  std::string frame;
  append_frame(frame, LinkFrame(Numbered{300, Eager{5, "hi", 9}}));
  EXPECT_EQ(frame, "\x0b\0\0\0\0\x09\xac\x02\x01\x05\x05\x02hi\x09"s);
  const std::string key = "\x01"s + std::string(16, '\0');
  EXPECT_EQ(encode(ChunkHeader{{1, {}}, 6, {{128, 2, 3, 4}}}), "\x1b" + key + "\x06\x01\x80\x01\x02\x03\x04\0\0\0"s);
  EXPECT_EQ(format_descriptor({2, {1, {}}, 3, kHost, Access::write}), "RYD\x02\x15\x02" + key + "\x03\0\x02"s);
  EXPECT_EQ(checksum("123456789", 9), 0x995dc9bbdf1939faU) << "the check value of CRC-64/XZ";
}

struct Earlier {
  std::uint64_t number = 0;
  RY_FIELDS(number)
};
struct Later {
  std::uint64_t number = 0;
  std::string added = "default";
  RY_FIELDS(number, added)
};

TEST(Format, FieldsAddedAtTheEndOfAStructAreSkippedOrDefaulted) {
  const auto skipped =
      decode<std::vector<Earlier>>(encode(std::vector<Later>{{1, std::string(300, 'x')}, {2, ""}})).value();
  ASSERT_EQ(skipped.size(), 2U);
  EXPECT_EQ(skipped[1].number, 2U);
  const auto defaulted = decode<std::vector<Later>>(encode(std::vector<Earlier>{{1}, {2}})).value();
  ASSERT_EQ(defaulted.size(), 2U);
  EXPECT_EQ(defaulted[0].added, "default");
  EXPECT_EQ(defaulted[1].number, 2U);
}

TEST(Format, EveryShortenedOrLengthenedFrameIsRefused) {
  const std::string bytes = encode(LinkFrame(Numbered{1, Pull{1, {2, {}}, 0, memory::Key{3, {}}, {{1, 2, 3, 4}}}}));
  EXPECT_TRUE(decode<LinkFrame>(bytes));
  for (std::size_t size = 0; size < bytes.size(); size++)
    EXPECT_FALSE(decode<LinkFrame>(bytes.substr(0, size))) << size;
  EXPECT_FALSE(decode<LinkFrame>(bytes + '\0'));
}

TEST(Format, NumbersAndCountsAreChecked) {
  EXPECT_EQ(decode<std::uint64_t>(std::string(9, '\xff') + '\x01'), UINT64_MAX);
  EXPECT_FALSE(decode<std::uint64_t>(std::string(9, '\xff') + '\x02'));
  EXPECT_FALSE(decode<std::uint16_t>(encode(std::uint32_t{65536})));
  EXPECT_FALSE(decode<std::vector<std::uint8_t>>(encode(UINT64_MAX) + "abc"));
}

TEST(Format, APeersErrorCannotPassForATimeoutOrForgeALine) {
  const auto finish = decode<Finish>(encode(Finish{1, Error{Code::timeout, "a\nb"}}));
  EXPECT_EQ(finish.value().error->code, Code::protocol);
  EXPECT_EQ(finish.value().error->message, "a?b");
}

TEST(Framing, FramesComeOutWholeHoweverTheyAreCut) {
  std::string stream;
  for (const std::size_t size : {0, 1, 5000}) append_frame(stream, std::string(size, 'x'));
  for (const std::size_t step : {1, 3, 4096, 10000}) {
    Deframer deframer(6000);
    std::vector<std::size_t> sizes;
    for (std::size_t at = 0; at < stream.size(); at += step) {
      deframer.feed(std::string_view(stream).substr(at, step));
      while (const auto frame = must(deframer.next())) sizes.push_back(decode<std::string>(*frame).value().size());
    }
    EXPECT_EQ(sizes, (std::vector<std::size_t>{0, 1, 5000}));
  }
  Deframer strict(100);
  strict.feed("\xff\xff\xff\x7f");
  EXPECT_TRUE(fails(strict.next(), Code::protocol));
}

TEST(Tickets, OneReadsBackWithWhiteSpaceAroundIt) {
  EXPECT_EQ(encode(must(parse_ticket(" " + format_ticket(sample_ticket()) + "\r\n"))), encode(sample_ticket()));
}

TEST(Tickets, OneCutShortIsRefusedAndNotQuoted) {
  const std::string text = format_ticket(sample_ticket());
  for (std::size_t size = 0; size < text.size(); size++) {
    const auto parsed = parse_ticket(text.substr(0, size));
    ASSERT_TRUE(fails(parsed, Code::invalid_argument)) << size;
    EXPECT_EQ(parsed.error().message.find("://"), std::string::npos);
  }
}

TEST(Versions, AnotherIsRefusedWithBothNamed) {
  std::string greeting = Handshake(Handshake::Role::dialler, 1).own_greeting();
  greeting[4] = 9;
  const char* both = "version 9, and this engine version 2";
  EXPECT_TRUE(fails(Handshake(Handshake::Role::listener, 2).take_greeting(greeting), Code::version, both));
  EXPECT_TRUE(fails(parse_descriptor("RYD\x09rest"), Code::version, both));
  EXPECT_TRUE(fails(parse_ticket("railyard://CQAA"), Code::version, both));
}

}  // namespace
}  // namespace railyard::wire
