// Authenticated encryption of what a connection carries, with the keys that its handshake has derived.
#pragma once

#include <sodium/crypto_aead_aes256gcm.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "wire/ticket.h"

namespace railyard::wire {

/// One direction of one connection. The nonce counts the texts, so they open only in the order in which they were
/// sealed, and each only once. One thread at a time may use it.
class Cipher {
 public:
  enum class Kind : std::uint8_t { chacha20_poly1305, aes256_gcm };
  static constexpr std::size_t kTagBytes = 16;

  /// Whether this processor has the instructions that AES-GCM needs.
  static bool has_aes();

  Cipher(Kind kind, const Secret& key);
  // A copy would use the same nonces again.
  Cipher(const Cipher&) = delete;

  Kind kind() const { return kind_; }
  /// A key for another purpose, which tells nothing about this one.
  Secret derive_key(std::string_view purpose) const;

  /// Encrypts `text` in place, but for its last kTagBytes, which receive the tag.
  void seal(std::span<char> text);
  /// The reverse. False if the text is not the next one that the other side sealed.
  [[nodiscard]] bool open(std::span<char> text) { return open(text, texts_++); }

  /// For texts that may overtake each other: the number that the next one gets, and opening one by its number.
  std::uint64_t next_number() const { return texts_; }
  [[nodiscard]] bool open(std::span<char> text, std::uint64_t number) const;

 private:
  crypto_aead_aes256gcm_state expanded_key_{};
  Secret key_;
  std::uint64_t texts_ = 0;
  Kind kind_;
};

/// Both directions of a connection, as one of its sides sees them.
struct Ciphers {
  Ciphers(Cipher::Kind kind, const Secret& sending_key, const Secret& receiving_key)
      : sending(kind, sending_key), receiving(kind, receiving_key) {}

  Cipher sending;
  Cipher receiving;
};

}  // namespace railyard::wire
