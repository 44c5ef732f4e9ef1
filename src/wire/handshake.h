// How every connection starts. Each side sends a greeting in the clear, and both derive the connection's keys from the
// two greetings and the secret that they share. The dialler then sends an encrypted Request, and the listener an
// encrypted Reply. Whoever can encrypt one has proved that it holds the secret.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "wire/cipher.h"
#include "wire/ticket.h"

namespace railyard::wire {

inline constexpr std::size_t kMaxHandshakeFrameBytes = std::size_t{32} << 10;

/// What an engine can do beyond the base of this version, as bits. The first is in the Greeting and holds for one
/// connection. The others are in the Profile and hold for the session.
enum Feature : std::uint8_t {
  kAesGcm = 1,            ///< AES-256-GCM in place of ChaCha20-Poly1305, if both sides have it.
  kTakesCompressed = 2,   ///< It may be sent compressed chunks.
  kEncryptsPayloads = 4,  ///< Payloads are encrypted both ways, if either side has it.
};

/// The features of a Greeting from this machine.
std::uint64_t own_features();

struct Greeting {
  std::array<std::uint8_t, 24> nonce{};
  std::uint64_t incarnation = 0;
  std::uint64_t features = 0;
  RY_FIELDS(nonce, incarnation, features)
};

/// What a transport tells its counterpart, in its own format.
struct Offer {
  std::string transport;
  std::string details;
  RY_FIELDS(transport, details)
};

/// What an engine tells a peer about itself.
struct Profile {
  std::string name;
  Endpoints endpoints;
  std::uint32_t chunk_bytes = 0;  ///< The largest chunk that it can stage.
  std::vector<Offer> offers;
  std::uint64_t features = 0;
  RY_FIELDS(name, endpoints, chunk_bytes, offers, features)
};

enum class Purpose : std::uint8_t {
  link,
  channel_to_listener,
  channel_to_dialler,
  identify,  ///< Asks only for a Reply, which proves the incarnation in the listener's greeting.
};

struct Request {
  Purpose purpose = Purpose::link;
  std::uint64_t session = 0;       ///< The dialler's name for its state about the listener.
  std::uint64_t your_session = 0;  ///< The listener's, or 0 if they have not met.
  std::uint64_t rail = 0;          ///< The name of the rail on both sides.
  std::uint64_t id = 0;            ///< Of the link or channel.
  std::string nic;                 ///< The dialler's.
  bool bound = false;              ///< The socket is bound to that NIC, and the listener binds its end too.
  bool carries_data = true;        ///< False if the dialler's settings leave that NIC out.
  std::optional<Profile> profile;  ///< For a link.
  std::string padding = {};        ///< Makes a link's request fill a packet, which proves the path's MTU.
  RY_FIELDS(purpose, session, your_session, rail, id, nic, bound, carries_data, profile, padding)
};

struct Reply {
  std::optional<Error> refusal;
  std::uint64_t session = 0;
  bool carries_data = true;
  std::optional<Profile> profile;
  std::string padding = {};  ///< As in Request.
  RY_FIELDS(refusal, session, carries_data, profile, padding)
};

/// The secret that stands for RAILYARD_KEY.
Secret secret_from_key(std::string_view key);

/// One side of one handshake. It makes and reads the contents of frames, and does no I/O. Every frame ends in a
/// checksum, so that a faulty network (Code::corrupt) is not taken for a wrong secret or for another engine.
class Handshake {
 public:
  enum class Role : std::uint8_t { dialler, listener };

  Handshake(Role role, std::uint64_t own_incarnation, std::uint64_t features = own_features());

  const std::string& own_greeting() const { return own_greeting_; }
  /// Fails with Code::protocol if it is not railyard's, and with Code::version if it is of another version.
  Status take_greeting(std::string_view frame);
  bool greeted() const { return !other_greeting_.empty(); }
  /// What the other side's greeting claims. It is proved only once open() has succeeded.
  std::uint64_t other_incarnation() const { return other_.incarnation; }

  /// Derives the keys, once greeted. They hold for these two greetings alone, so nothing can be replayed or reflected.
  void use_secret(const Secret& secret);
  std::string seal(std::string body);
  /// The body of the other side's Request or Reply, or Code::unauthenticated.
  Result<std::string> open(std::string_view frame);
  /// What a listener answers in place of a Reply if it shares no secret with the dialler.
  static std::string rejection();

  /// For the rest of the connection.
  std::unique_ptr<Ciphers> take_ciphers() { return std::move(ciphers_); }

 private:
  Role role_;
  std::uint64_t features_;
  std::string own_greeting_;
  std::string other_greeting_;
  Greeting other_;
  std::unique_ptr<Ciphers> ciphers_;
};

/// A short name for `text` that every machine works out alike.
std::uint64_t fingerprint(std::string_view text);

}  // namespace railyard::wire
