// The engine: one serves every GPU and NIC of its process, and any number of peers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/config.h"
#include "railyard/peer.h"
#include "railyard/rdma.h"
#include "railyard/region.h"
#include "railyard/stats.h"

namespace railyard {

namespace engine {
class Core;
}

struct Notification {
  Peer peer;
  std::string message;
};

struct Event {
  enum class Kind : std::uint8_t {
    completed,  ///< A transfer with TransferOptions::post_event.
    peer_lost,
    rail_down,
    rail_up,  ///< A rail that was down is in use again.
  };
  Kind kind;
  Peer peer;
  std::optional<Transfer> transfer = {};
  std::string rail = {};    ///< RailStats::name.
  std::string reason = {};  ///< Why the peer was lost, or the rail went down.
};

/// Any thread may call it. It cannot be used in a forked child: there, calls fail with Code::forked.
class RAILYARD_API Engine {
 public:
  /// Finds the NICs and starts listening. It touches no GPU until memory on one is used.
  static Result<Engine> create(const Config& config = {});

  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  /// Closes the engine.
  ~Engine();

  /// A ticket: the engine's addresses and its secret. Whoever holds it can connect. It changes when the machine's
  /// addresses do, and an earlier one works for as long as one of its addresses does.
  const std::string& address() const;
  const std::string& name() const;
  std::uint16_t port() const;

  /// Connects to a ticket, or to "host:port" with Config::key. Connecting again to the same engine, from either side,
  /// gives the same Peer. A "host:port" is tried until `timeout`, so its engine may start later.
  Result<Peer> connect(std::string_view address, Seconds timeout = Seconds(10)) const;
  /// The same without waiting. Transfers may be started at once, and fail if the connection does.
  Result<Peer> connect_async(std::string_view address, Seconds timeout = Seconds(10)) const;
  /// The next peer that has connected to this engine. Regions are served whether or not this is called.
  Result<Peer> accept(Timeout timeout = {}) const;

  /// Registers buffers, all on the host or all on one GPU, as one region.
  Result<Region> register_memory(std::vector<Buffer> segments, Access access = Access::read_write) const;
  Result<Region> register_memory(Buffer buffer, Access access = Access::read_write) const;

  /// Takes the notifications that have arrived, waiting up to `timeout` for the first. Empty if none came.
  Result<std::vector<Notification>> notifications(Timeout timeout = Seconds(0)) const;
  /// Takes the events that have happened, likewise.
  Result<std::vector<Event>> events(Timeout timeout = Seconds(0)) const;
  /// A descriptor that polls readable while notifications() or events() has something. Do not read or close it.
  int event_fd() const;
  /// What waits for notifications(), events() and accept().
  enum class Queue : std::uint8_t { notifications, events, callers };
  /// The same for one queue alone, for a program that takes from each in a place of its own.
  Result<int> event_fd(Queue queue) const;

  Stats stats() const;
  /// Every RDMA port that the machine had when the engine started, and what the engine makes of it.
  std::vector<RdmaPortUse> rdma_ports() const;

  /// Fails the unfinished transfers with Code::closed, closes every region and peer, and stops the threads.
  void close() const;

 private:
  explicit Engine(std::shared_ptr<engine::Core> core);
  std::shared_ptr<engine::Core> core_;
};

}  // namespace railyard
