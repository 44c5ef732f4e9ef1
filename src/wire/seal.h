// Seals protect payloads that lie in the engine's own memory. A seal is the payload's checksum or, on a channel that
// encrypts, the tag of its authenticated encryption. It travels in the chunk's header, which is itself authenticated.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "railyard/result.h"
#include "wire/cipher.h"

struct gcry_cipher_handle;

namespace railyard::wire {

using Seal = std::array<std::uint8_t, 16>;

/// Makes or checks the seals of one channel. One thread at a time may use it.
class Sealer {
 public:
  /// A key encrypts this many payloads, and so at most 64 GiB, which is far within the bound of AES-OCB.
  static constexpr std::uint64_t kPayloadsPerKey = 4096;

  /// Seals with checksums.
  Sealer() = default;
  /// Encrypts, under keys derived from those of `direction`. Every connection has keys of its own, so no two channels
  /// share a nonce, and a chunk that is sent again is encrypted afresh.
  static Result<Sealer> encrypting(const Cipher& direction);

  bool encrypts() const { return cipher_ != nullptr; }

  /// Seals the channel's next payload, which it encrypts in place. The nonce counts the calls.
  Seal seal(std::span<std::byte> payload);
  /// The reverse, for the payload that was sealed as the `number`th, counting from 0. False if it has been changed,
  /// and its bytes are then meaningless.
  [[nodiscard]] bool open(std::span<std::byte> payload, std::uint64_t number, const Seal& seal);

 private:
  struct Close {
    void operator()(gcry_cipher_handle* cipher) const;
  };

  void start(std::uint64_t number);

  std::unique_ptr<gcry_cipher_handle, Close> cipher_;
  Secret root_key_{};
  std::size_t key_bytes_ = 0;
  std::uint64_t key_number_ = UINT64_MAX;
  std::array<std::uint8_t, 12> nonce_mask_{};
  std::uint64_t sealed_ = 0;
};

}  // namespace railyard::wire
