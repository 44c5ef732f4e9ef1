#include "wire/seal.h"

#include <gcrypt.h>
#include <sodium.h>

#include <cstring>

#include "base/checksum.h"
#include "base/error.h"

namespace railyard::wire {
namespace {

Seal checksum_seal(std::span<const std::byte> payload) {
  const std::uint64_t sum = checksum(payload.data(), payload.size());
  Seal seal{};
  std::memcpy(seal.data(), &sum, sizeof sum);
  return seal;
}

}  // namespace

void Sealer::Close::operator()(gcry_cipher_handle* cipher) const { gcry_cipher_close(cipher); }

Result<Sealer> Sealer::encrypting(const Cipher& direction) {
  [[maybe_unused]] static const char* const initialised = gcry_check_version(nullptr);
  const bool aes = direction.kind() == Cipher::Kind::aes256_gcm;
  const int algorithm = aes ? GCRY_CIPHER_AES128 : GCRY_CIPHER_CHACHA20;
  gcry_cipher_hd_t cipher = nullptr;
  const gcry_error_t error =
      gcry_cipher_open(&cipher, algorithm, aes ? GCRY_CIPHER_MODE_OCB : GCRY_CIPHER_MODE_POLY1305, 0);
  if (error != 0) return fail(Code::system, "libgcrypt cannot encrypt payloads: {}", gcry_strerror(error));
  Sealer sealer;
  sealer.cipher_.reset(cipher);
  sealer.root_key_ = direction.derive_key("railyard payload key");
  sealer.key_bytes_ = gcry_cipher_get_algo_keylen(algorithm);
  return sealer;
}

void Sealer::start(std::uint64_t number) {
  if (const std::uint64_t wanted = number / kPayloadsPerKey; std::exchange(key_number_, wanted) != wanted) {
    std::array<std::uint8_t, sizeof(Secret) + sizeof nonce_mask_> derived{};
    crypto_generichash(derived.data(), derived.size(), reinterpret_cast<const unsigned char*>(&wanted), sizeof wanted,
                       root_key_.data(), root_key_.size());
    RY_ASSERT(gcry_cipher_setkey(cipher_.get(), derived.data(), key_bytes_) == 0);
    std::memcpy(nonce_mask_.data(), &derived[sizeof(Secret)], nonce_mask_.size());
  }
  // As in TLS 1.3, the secret mask keeps an attacker from trying one guess against many keys at once.
  auto nonce = nonce_mask_;
  for (std::size_t i = 0; i < sizeof number; i++) nonce[i] ^= static_cast<std::uint8_t>(number >> (8 * i));
  RY_ASSERT(gcry_cipher_setiv(cipher_.get(), nonce.data(), nonce.size()) == 0);
  RY_ASSERT(gcry_cipher_ctl(cipher_.get(), GCRYCTL_FINALIZE, nullptr, 0) == 0);
}

Seal Sealer::seal(std::span<std::byte> payload) {
  if (!encrypts()) return checksum_seal(payload);
  start(sealed_++);
  Seal tag{};
  RY_ASSERT(gcry_cipher_encrypt(cipher_.get(), payload.data(), payload.size(), nullptr, 0) == 0);
  RY_ASSERT(gcry_cipher_gettag(cipher_.get(), tag.data(), tag.size()) == 0);
  return tag;
}

bool Sealer::open(std::span<std::byte> payload, std::uint64_t number, const Seal& seal) {
  if (!encrypts()) return checksum_seal(payload) == seal;
  start(number);
  return gcry_cipher_decrypt(cipher_.get(), payload.data(), payload.size(), nullptr, 0) == 0 &&
         gcry_cipher_checktag(cipher_.get(), seal.data(), seal.size()) == 0;
}

}  // namespace railyard::wire
