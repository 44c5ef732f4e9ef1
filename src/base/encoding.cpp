#include "base/encoding.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>

#include "base/text.h"

namespace railyard {
namespace {

bool continues(char byte) { return (byte & 0xc0) == 0x80; }

// The length of the character that `text` starts with, or 0 if it starts with none.
std::size_t character_bytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  char32_t point = lead & (0x7f >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if (!continues(byte)) return 0;
    point = point << 6 | (byte & 0x3f);
  }
  constexpr char32_t kLeast[] = {0x80, 0x800, 0x10000};  // anything less has a shorter form
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  const bool barred_from_xml = point == 0xfffe || point == 0xffff;
  return point < kLeast[size - 2] || point > 0x10ffff || surrogate || barred_from_xml ? 0 : size;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  const auto converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::string(bytes);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t left = bytes.size();
  std::size_t room = text.size();
  // A file that was cut short may end inside a character, which is EINVAL. What comes before that is still good.
  const bool damaged = iconv(converter, &from, &left, &to, &room) == static_cast<std::size_t>(-1) && errno != EINVAL;
  iconv_close(converter);
  text.resize(text.size() - room);
  return damaged ? std::string(bytes) : text;
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::size_t size = character_bytes(text);
    valid += size > 0 ? text.substr(0, size) : "?";
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return valid;
}

std::string escaped(std::string_view text, std::size_t room) {
  std::size_t kept = text.size() > room ? std::max<std::size_t>(room, 1) - 1 : text.size();
  while (kept > 0 && kept < text.size() && continues(text[kept])) --kept;
  std::string safe;
  for (const char letter : printable(valid_utf8(text.substr(0, kept)))) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      safe += letter;
    } else {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return kept < text.size() ? safe + "…" : safe;
}

}  // namespace railyard
