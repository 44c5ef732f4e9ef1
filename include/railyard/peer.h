// Another engine, and the calls that move data to and from it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/blocks.h"
#include "railyard/buffer.h"
#include "railyard/region.h"
#include "railyard/stats.h"
#include "railyard/transfer.h"

namespace railyard {

namespace engine {
class PeerState;
}

/// Copies share it, and any thread may call it. No call that starts a transfer waits for the peer. Only a GPU's first
/// use takes long: it pins the staging memory, and may synchronise that GPU. Transfers are not ordered among
/// themselves. An error returned here means that nothing was started.
class RAILYARD_API Peer {
 public:
  explicit Peer(std::shared_ptr<engine::PeerState> state) : state_(std::move(state)) {}

  /// Copies spans of `local` into the peer's region with the descriptor `remote`. An empty list moves nothing.
  Result<Transfer> write(const Region& local, std::string_view remote, std::vector<Span> spans,
                         const TransferOptions& options = {}) const;
  /// Copies all of `local` to the start of the peer's region.
  Result<Transfer> write(const Region& local, std::string_view remote, const TransferOptions& options = {}) const;

  /// Copies spans of the peer's region into `local`.
  Result<Transfer> read(const Region& local, std::string_view remote, std::vector<Span> spans,
                        const TransferOptions& options = {}) const;
  /// Fills all of `local` from the start of the peer's region.
  Result<Transfer> read(const Region& local, std::string_view remote, const TransferOptions& options = {}) const;

  /// One transfer over several regions. Its notification follows all the parts, and one that fails stops the others.
  /// Each part counts as a transfer in the limits and the statistics.
  Result<Transfer> write(std::vector<Part> parts, const TransferOptions& options = {}) const;
  /// With no parts and no notification, it completes once the peer has answered.
  Result<Transfer> read(std::vector<Part> parts, const TransferOptions& options = {}) const;

  /// Sends a message, with nothing to register. Messages of one tag match receives of that tag in the order posted.
  /// A small one in host memory completes once the peer's engine holds it; any other waits for its receive.
  /// Success means that the message has been received, or can be. Failure means that it never will be, unless the
  /// error is marked `unfenced`.
  Result<Transfer> send(Buffer message, std::uint64_t tag = 0, const TransferOptions& options = {}) const;
  /// Receives a message of at most `into.bytes`. A larger one fails with Code::truncated and writes nothing;
  /// if that message was small enough for its send to succeed already, it waits for the next receive.
  Result<Transfer> recv(Buffer into, std::uint64_t tag = 0, const TransferOptions& options = {}) const;

  /// Sends a notification alone. It completes once the peer's engine holds it.
  /// It is sent only after all of `after`, transfers of this engine, have succeeded, and fails as soon as one does not.
  Result<Transfer> notify(std::string_view message, const std::vector<Transfer>& after = {}) const;

  /// Waits for the connection that Engine::connect_async began.
  Status wait_connected(Timeout timeout = {}) const;
  /// Success while the peer is connected or connecting; afterwards, why it was lost.
  Status status() const;

  /// The peer's Config::name, or the address dialled until it has answered.
  std::string name() const;
  PeerStats stats() const;

  /// Fails the unfinished transfers with Code::closed and tells the peer. Once it returns, no more of the peer's writes
  /// land. Engine::connect can start afresh.
  void close() const;

  /// Unique within the engine. If Engine::connect_async to a "host:port" finds a known peer there, it takes that one's.
  std::uint64_t id() const;
  bool operator==(const Peer& other) const;

 private:
  friend class Engine;
  Result<Transfer> start_parts(bool writing, std::vector<Part> parts, const TransferOptions& options) const;

  std::shared_ptr<engine::PeerState> state_;
};

}  // namespace railyard
