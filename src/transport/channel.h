// The two ends of a channel, which carries chunks one way and their verdicts the other, both in order.
// One worker thread makes an end, calls it and destroys it; see Capabilities::callers_may_pump for the exception.
// No call may block.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "memory/grant.h"
#include "wire/chunk.h"

namespace railyard::transport {

/// Where a chunk's bytes are, or go: a user's memory, or a slot in one of the engine's long-lived staging pools.
/// The transport holds a pin of `grant` whenever it or its hardware touches the runs.
struct Payload {
  std::shared_ptr<memory::Grant> grant;
  std::vector<memory::Run> runs;
};

struct Outgoing {
  wire::ChunkHeader header;  ///< The peer's side.
  Payload payload;           ///< This side.
  int remote_device = kHost;
  bool pull = false;       ///< Fetch the bytes from the peer. Only where Transport::reaches() allowed it.
  bool into_view = false;  ///< Only the receiver can resolve the header's extents.
  /// The payload is a slot that keeps its contents until the chunk has finished or the peer has confirmed the fence,
  /// even if this end has stopped. So its pages may be handed to the kernel. ChunkSource::sent() does not free it.
  bool zero_copy = false;
  bool single_use = false;  ///< It is part of a message, whose key ends with the transfer.
  /// Equal for the chunks of one transfer, and higher for one that began later.
  std::uint64_t job = 0;
};

/// What the engine does for either end.
class Port {
 public:
  /// Hands `note` to the other end's take_note(), reliably and in order, whichever rails are up. At most 1 MiB.
  virtual void send_note(std::string note) = 0;

 protected:
  ~Port() = default;
};

class ChunkSource : public Port {
 public:
  /// The channel can carry chunks from now on.
  virtual void opened() = 0;
  /// The rail's round trip, from a transport whose rails have no links to measure it.
  virtual void measured(Duration /*round_trip*/) {}
  /// The next chunk, if one is ready. It stays valid until finished() or until the channel has stopped.
  virtual const Outgoing* next() = 0;
  /// The oldest chunk not yet reported here needs its payload no more. Optional: finished() implies it.
  virtual void sent() = 0;
  /// The oldest unfinished chunk is in its final place, or was refused.
  virtual void finished(wire::Verdict verdict) = 0;
  /// Ends that chunk without having moved any of it: this rail cannot reach its memory, and a slower one takes over.
  virtual void unreachable(std::string reason) = 0;
  /// Something has moved, short of a verdict. A channel that holds chunks and shows no life fails. Before opened(), it
  /// says that both ends are made and the rail is being tried.
  virtual void alive() = 0;

 protected:
  ~ChunkSource() = default;
};

class ChunkSink : public Port {
 public:
  /// Checks a header and finds room for its payload, valid until end(). Null if there is no room yet: ask again.
  /// A payload without a grant was refused: drop its bytes, and call end() as usual.
  virtual Result<const Payload*> begin(const wire::ChunkHeader& header) = 0;
  /// The oldest begun chunk has arrived whole, and its pins are released. A failure is Code::revoked if a pin was
  /// denied.
  virtual void end(wire::Verdict failure) = 0;
  /// The verdict of the oldest ended chunk, once it has one. The transport carries it to ChunkSource::finished().
  virtual std::optional<wire::Verdict> take_verdict() = 0;
  /// For the statistics: bytes that the peer placed by itself.
  virtual void landed(std::uint64_t bytes) = 0;

 protected:
  ~ChunkSink() = default;
};

enum class Activity : std::uint8_t {
  idle,      ///< Nothing happens until fd() has an edge, a note comes or there is a chunk to send.
  waiting,   ///< The same, but call again within 100 ms.
  polling,   ///< Waits for something that wakes nobody. Calls grow rarer, up to 1 ms apart, while nothing moves.
  progress,  ///< Call again at once.
};

/// The edges that fd() has had since the last call.
struct Readiness {
  bool readable = false;
  bool writable = false;
};

enum class Stopping : std::uint8_t {
  pending,
  fenced,    ///< This end touches no memory any more, and, once the other end says the same, nothing more can land.
  unfenced,  ///< That cannot be proved: the transfers concerned fail.
};

/// Where a chunk of GPU memory lies while a transport moves it.
enum class GpuRoute : std::uint8_t {
  usual,  ///< As the rail's Capabilities say.
  in_place,
  host_slot,
  gpu_slot,   ///< One of Options::gpu_slots.
  undecided,  ///< Ask again soon.
};

class Channel {
 public:
  virtual ~Channel() = default;

  /// A descriptor for the worker to watch, edge-triggered, or -1. It changes only from -1, in take_note().
  virtual int fd() const { return -1; }
  /// The note comes from the peer, and may be malformed.
  virtual Status take_note(std::string_view /*note*/) { return {}; }
  /// Asked for each chunk of GPU memory but a pulled one, before the transport gets it or its place.
  virtual GpuRoute route_gpu_memory(const Payload& /*payload*/) { return GpuRoute::usual; }
  /// Called until it is no longer pending, in place of pump(). Then the end is destroyed.
  virtual Stopping stop() = 0;
};

/// An error from pump() ends the channel. Code::revoked (a pin was denied), Code::invalid_argument (the memory is not
/// there) and Code::device fail the transfers concerned, Code::limit asks for fewer channels, and any other takes the
/// rail down.
class Sender : public Channel {
 public:
  /// Does a bounded amount of work.
  virtual Result<Activity> pump(ChunkSource& source, Readiness readiness) = 0;
};

class Receiver : public Channel {
 public:
  virtual Result<Activity> pump(ChunkSink& sink, Readiness readiness) = 0;
};

}  // namespace railyard::transport
