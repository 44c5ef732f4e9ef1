// What a client and a server say to each other, as notifications.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/measurement.h"

namespace railyard::bench {

/// No flow has this tag.
inline constexpr std::uint64_t kFileTag = UINT32_MAX;

struct Message {
  /// In the order of a run. The numbers travel, and never change.
  enum class Kind : std::uint8_t {
    request = 1,     ///< params, token
    busy = 2,        ///< Another client's run is under way. Its end closes this connection.
    accepted = 3,    ///< numbers: the server's count of GPUs. It now restarts its engine with the client's settings.
    start = 4,       ///< params with the GPUs chosen, token
    ready = 5,       ///< descriptors
    go = 6,          ///< Warm-up is over.
    ping = 7,        ///< A write of a ping-pong has landed.
    done = 8,        ///< numbers: transfers started on each flow, warm-up included; seconds
    checked = 9,     ///< usage, more; text: the first wrong byte, if any
    error = 10,      ///< code, text
    other = 11,      ///< text, for ServerOptions::on_other; or numbers, a step of a soak
    send_file = 12,  ///< Before `ready`: the server asks for Data::file, as a message with kFileTag.
  };

  Kind kind = Kind::other;
  Params params = {};
  std::uint64_t token = 0;  ///< Names the run, and seeds its data.
  bool more = false;        ///< The client will ask for another run.
  std::vector<std::string> descriptors = {};
  std::vector<std::uint64_t> numbers = {};
  double seconds = 0;
  Usage usage = {};
  Code code = Code::system;
  std::string text = {};
};

std::string encode(const Message& message);
/// Code::version or Code::protocol if it is not a message of this release.
Result<Message> decode(std::string_view bytes);

}  // namespace railyard::bench
