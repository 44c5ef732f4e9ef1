#include "wire/seal.h"

#include <set>

#include "support/memory.h"
#include "support/results.h"

namespace railyard::wire {
namespace {

std::span<std::byte> bytes_of(std::string& text) { return std::as_writable_bytes(std::span(text)); }

Sealer sealer_for(Cipher::Kind kind, std::uint8_t key) { return test::must(Sealer::encrypting(Cipher(kind, {key}))); }

std::vector<Cipher::Kind> usable_kinds() {
  if (!Cipher::has_aes()) return {Cipher::Kind::chacha20_poly1305};
  return {Cipher::Kind::chacha20_poly1305, Cipher::Kind::aes256_gcm};
}

TEST(Seals, APayloadOfAnyLengthOpensAsItWas) {
  for (const Cipher::Kind kind : usable_kinds()) {
    Sealer sending = sealer_for(kind, 1);
    Sealer receiving = sealer_for(kind, 1);
    std::uint64_t number = 0;
    for (const std::size_t size : {1, 15, 16, 17, 255, 4097, 1 << 20}) {
      const std::string plain = test::pattern(size, 1);
      std::string text = plain;
      const Seal seal = sending.seal(bytes_of(text));
      EXPECT_TRUE(size < 8 || text != plain);
      EXPECT_TRUE(receiving.open(bytes_of(text), number++, seal));
      EXPECT_TRUE(text == plain) << size;
    }
  }
}

TEST(Seals, AnyChangedByteBreaksTheSeal) {
  const auto check = [](Sealer sending, Sealer receiving) {
    std::string text = test::pattern(100, 1);
    const Seal seal = sending.seal(bytes_of(text));
    for (std::size_t at = 0; at < text.size() + seal.size(); at++) {
      std::string changed = text;
      Seal changed_seal = seal;
      at < text.size() ? changed[at] ^= 1 : changed_seal[at - text.size()] ^= 1;
      EXPECT_FALSE(receiving.open(bytes_of(changed), 0, changed_seal)) << at;
    }
    EXPECT_TRUE(receiving.open(bytes_of(text), 0, seal));
  };
  check({}, {});
  for (const Cipher::Kind kind : usable_kinds()) check(sealer_for(kind, 1), sealer_for(kind, 1));
}

TEST(Seals, TheSameBytesNeverEncryptAlikeAndOpenOnlyInTheirOwnPlace) {
  for (const Cipher::Kind kind : usable_kinds()) {
    std::set<std::string> seen;
    for (const std::uint8_t channel : {1, 2}) {
      Sealer sending = sealer_for(kind, channel);
      Sealer receiving = sealer_for(kind, channel);
      Sealer stranger = sealer_for(kind, 3);
      for (std::uint64_t number = 0; number < 2 * Sealer::kPayloadsPerKey + 2; number++) {
        std::string text(16, 'x');
        const Seal seal = sending.seal(bytes_of(text));
        ASSERT_TRUE(seen.insert(text).second) << number;
        std::string replayed = text;
        std::string diverted = text;
        ASSERT_FALSE(receiving.open(bytes_of(replayed), number + 1, seal));
        ASSERT_FALSE(stranger.open(bytes_of(diverted), number, seal));
        ASSERT_TRUE(receiving.open(bytes_of(text), number, seal));
      }
    }
  }
}

}  // namespace
}  // namespace railyard::wire
