#include "wire/cipher.h"

#include <sodium.h>

#include <cstring>

namespace railyard::wire {
namespace {

using Nonce = std::array<std::uint8_t, 12>;

Nonce nonce_of(std::uint64_t number) {
  Nonce nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  return nonce;
}

}  // namespace

bool Cipher::has_aes() {
  static const bool available = sodium_init() >= 0 && crypto_aead_aes256gcm_is_available() != 0;
  return available;
}

Cipher::Cipher(Kind kind, const Secret& key) : key_(key), kind_(kind) {
  if (kind == Kind::aes256_gcm) crypto_aead_aes256gcm_beforenm(&expanded_key_, key.data());
}

Secret Cipher::derive_key(std::string_view purpose) const {
  Secret derived;
  crypto_generichash(derived.data(), derived.size(), reinterpret_cast<const unsigned char*>(purpose.data()),
                     purpose.size(), key_.data(), key_.size());
  return derived;
}

void Cipher::seal(std::span<char> text) {
  auto* const data = reinterpret_cast<unsigned char*>(text.data());
  const std::size_t bytes = text.size() - kTagBytes;
  const Nonce nonce = nonce_of(texts_++);
  if (kind_ == Kind::aes256_gcm) {
    crypto_aead_aes256gcm_encrypt_afternm(data, nullptr, data, bytes, nullptr, 0, nullptr, nonce.data(),
                                          &expanded_key_);
  } else {
    crypto_aead_chacha20poly1305_ietf_encrypt(data, nullptr, data, bytes, nullptr, 0, nullptr, nonce.data(),
                                              key_.data());
  }
}

bool Cipher::open(std::span<char> text, std::uint64_t number) const {
  if (text.size() < kTagBytes) return false;
  auto* const data = reinterpret_cast<unsigned char*>(text.data());
  const Nonce nonce = nonce_of(number);
  if (kind_ == Kind::aes256_gcm) {
    return crypto_aead_aes256gcm_decrypt_afternm(data, nullptr, nullptr, data, text.size(), nullptr, 0, nonce.data(),
                                                 &expanded_key_) == 0;
  }
  return crypto_aead_chacha20poly1305_ietf_decrypt(data, nullptr, nullptr, data, text.size(), nullptr, 0, nonce.data(),
                                                   key_.data()) == 0;
}

}  // namespace railyard::wire
