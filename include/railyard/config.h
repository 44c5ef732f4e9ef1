// An engine's settings. None is needed.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/result.h"

namespace railyard {

using Seconds = std::chrono::duration<double>;
/// How long to wait. No value means without limit.
using Timeout = std::optional<Seconds>;

/// A field that is set wins over its RAILYARD_* variable, which wins over what the engine works out.
struct Config {
  /// What peers see as Peer::name(). The default is "hostname:pid".
  std::optional<std::string> name = {};
  /// "host:port", "[v6]:port", ":port" or "host" (RAILYARD_LISTEN). The default is every address, on a free port.
  std::optional<std::string> listen = {};
  /// A shared secret, for engines that meet at a fixed "host:port" (RAILYARD_KEY).
  std::optional<std::string> key = {};
  /// The NICs to use, in the syntax of NCCL_SOCKET_IFNAME (RAILYARD_RAILS).
  std::optional<std::string> rails = {};
  /// "auto", "tcp", "verbs", "fabric", "netplugin" or "local" (RAILYARD_TRANSPORT).
  std::optional<std::string> transport = {};
  /// Channels on each rail (RAILYARD_CHANNELS). By default their number follows the measured rate.
  std::optional<std::size_t> channels = {};
  /// The most that a channel carries at a time (RAILYARD_CHUNK_BYTES).
  std::optional<std::size_t> chunk_bytes = {};
  /// The most chunks in flight on a channel (RAILYARD_WINDOW).
  std::optional<std::size_t> window = {};
  /// "adaptive", or "round-robin" to split evenly over the rails.
  std::optional<std::string> policy = {};
  /// CPUs for each NIC's sending and receiving workers, as "eth1:8-21,112-125;eth2:..." (RAILYARD_TX_BINDINGS,
  /// RAILYARD_RX_BINDINGS).
  std::optional<std::string> tx_bindings = {};
  std::optional<std::string> rx_bindings = {};
  /// "near" puts workers and staging memory on each NIC's NUMA node and prefers the rails nearest to a buffer. "far"
  /// does the opposite and "off" ignores the topology; both exist to measure what placement is worth.
  std::optional<std::string> affinity = {};
  /// The name or path of an NCCL net plugin (RAILYARD_NET_PLUGIN).
  std::optional<std::string> net_plugin = {};
  /// How long a peer may be silent, or a transfer without progress, before it fails (RAILYARD_PEER_TIMEOUT; 10 s).
  std::optional<Seconds> peer_timeout = {};
  /// A "host:port" to put in the ticket, or up to 8 with commas, such as a published port in front of NAT
  /// (RAILYARD_ADVERTISE). A host alone has the port that the engine listens on.
  std::optional<std::string> advertise = {};
  /// Lossless compression of what is sent over TCP (RAILYARD_COMPRESS). "auto" compresses while that is faster, and
  /// never encrypted traffic. "on" compresses whatever shrinks. "off" also keeps peers from compressing what they send
  /// here.
  std::optional<std::string> compress = {};
  /// Encrypts payloads too (RAILYARD_ENCRYPT). If either side asks, both do, and only TCP is used between machines.
  std::optional<bool> encrypt = {};
};

/// Checks `config` together with the variables that it leaves in force, as Engine::create would, and starts nothing.
RAILYARD_API Status validate(const Config& config);

/// The names that Config::transport takes besides "auto", the fastest first.
RAILYARD_API std::vector<std::string_view> transports_by_speed();

enum class LogLevel : std::uint8_t { debug, info, warning, error, off };

/// Sets the least level that is logged, in the whole process. The default is RAILYARD_LOG, else warning.
RAILYARD_API void set_log_level(LogLevel level);

/// Sends log lines to `sink` in place of standard error; an empty function undoes it. The sink is called on any thread,
/// with the engine's locks held: it must be quick, and must not call railyard.
RAILYARD_API void set_log_sink(std::function<void(LogLevel, std::string_view)> sink);

/// The release, as "major.minor.patch".
RAILYARD_API std::string_view version();

}  // namespace railyard
