#include "base/encoding.h"

#include <gtest/gtest.h>

namespace railyard::test {

TEST(Utf16, IsDecodedInEitherByteOrder) {
  using namespace std::string_view_literals;
  EXPECT_EQ(decode_text("\xff\xfez\0\xe9\0\x3d\xd8\x00\xde"sv), "zé\U0001f600");
  EXPECT_EQ(decode_text("\xfe\xff\0z\0\xe9\xd8\x3d\xde\x00"sv), "zé\U0001f600");
  EXPECT_EQ(decode_text("\xff\xfez\0\x3d\xd8"sv), "z");  // cut short inside a character
}

TEST(Utf8, KeepsTheFirstAndLastCharacterOfEachLength) {
  const std::string text = "\x7f\u0080\u07ff\u0800\ud7ff\ue000\ufffd\U00010000\U0010ffff";
  EXPECT_EQ(valid_utf8(text), text);
}

TEST(Utf8, ReplacesWhatAStrictReaderWouldRefuse) {
  for (const std::string_view bytes : {"\x80", "\xe2\x82", "\xff",                      // stray, cut short, no lead
                                       "\xc0\xbc", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf",  // longer than needed
                                       "\xed\xa0\x80", "\xed\xbf\xbf",                  // surrogates
                                       "\xef\xbf\xbe", "\xef\xbf\xbf", "\xf4\x90\x80\x80"}) {
    EXPECT_EQ(valid_utf8("a" + std::string(bytes) + "z"), "a" + std::string(bytes.size(), '?') + "z");
    EXPECT_EQ(valid_utf8(bytes), std::string(bytes.size(), '?'));
  }
}

TEST(Markup, LeavesNothingThatEndsATagOrAnAttribute) {
  EXPECT_EQ(escaped("<a b=\"é\" c='&'>\n\xff"), "&#60;a b=&#34;é&#34; c=&#39;&#38;&#39;&#62;??");
}

TEST(Markup, CutsLongTextBetweenCharacters) {
  EXPECT_EQ(escaped("abcd", 4), "abcd");
  EXPECT_EQ(escaped("abcde", 4), "abc…");
  EXPECT_EQ(escaped("abéde", 4), "ab…");
  EXPECT_EQ(escaped("a", 0), "…");
}

}  // namespace railyard::test
