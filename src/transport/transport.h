// One way of moving chunks. Striping, retry, staging and packing are done above it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/cpus.h"
#include "base/fd.h"
#include "memory/key_table.h"
#include "net/connection.h"
#include "railyard/rdma.h"
#include "schedule/scheduler.h"
#include "topology/name_filter.h"
#include "transport/channel.h"

namespace railyard::transport {

namespace rdma {
struct Survey;
}

/// What a rail can do.
struct Capabilities {
  /// Payloads may be GPU memory. If not, the engine stages that through pinned slots.
  bool direct_device = false;
  /// It goes before the transport's other rails, which take what it cannot reach. It is listed only once it is used.
  bool shortcut = false;
  /// The engine packs a chunk into one slot if it has more blocks than this, or blocks smaller than this on average.
  std::size_t max_blocks = 1;
  std::size_t least_block_bytes = 0;
  /// The receiver fills payloads with its CPU. Whatever is said above, it takes host memory of any shape, and no other.
  bool receiver_copies = false;
  /// The largest chunk, or 0 for the size of a staging slot. A rail that names more must need no staging or packing,
  /// and pulled chunks get neither.
  std::size_t chunk_bytes = 0;
  /// Staged chunks of at least this size are sent without a copy, as far as the pool allows: see Outgoing::zero_copy. 0
  /// for none.
  std::size_t least_zero_copy_bytes = 0;
  /// Its ends checksum payloads where they lie, which may be memory that a program is changing. See
  /// wire::ChunkHeader::seal.
  bool checksums_in_place = false;
  /// It carries chunks that the engine has compressed or encrypted, whose payloads have
  /// wire::ChunkHeader::wire_bytes().
  bool carries_sealed_chunks = false;
  /// The receiver hands each chunk's header to its ChunkSink, so a notification can ride in it.
  bool carries_notifications = false;
  /// Its ends may be pumped by the program's threads, which take signals and have any GPU current.
  bool callers_may_pump = false;
  /// The rail goes on moving large chunks while its worker sleeps, so that worker need not spin between them.
  bool buffers_bulk = false;
  /// The most chunks in flight on a channel.
  std::size_t window_chunks = 64;
  /// Channels on the rail unless the user says otherwise, or 0 to follow the measured rate.
  std::size_t channels = 0;
  /// Nothing tells that an idle rail has died, and what kills one may kill all. So when one fails, the others' idle
  /// channels close: opening tries all rails at once, where a transfer would wait for each in turn.
  bool fails_unnoticed = false;
  /// Channels are dear to open, so the first job opens all that it could use, and they are kept while idle.
  bool costly_channels = false;
  /// Channels take a NIC's queue pairs. They are kept while idle, until the NIC runs short: see
  /// Transport::take_shortage().
  bool has_queue_pairs = false;
  /// The rail serves certain paths only, as Transport::weigh() says. Without affinity it is the last resort.
  bool secondary = false;
  /// It may well not work. Its first channel gets little time, and until one has opened nobody is told of the rail.
  bool unproved = false;
  Duration open_timeout = std::chrono::seconds(8);
  /// How long a channel that holds chunks may show no life while the peer answers.
  Duration stall_timeout = std::chrono::seconds(2);
};

/// One local NIC paired with one of a peer.
struct Rail {
  std::uint64_t name = 0;  ///< Equal on both sides, and unique among the pair's rails: see wire::fingerprint().
  std::string nic;         ///< As the topology knows it: an interface or an HCA.
  std::string remote;
  Capabilities capabilities;
  std::shared_ptr<void> state;  ///< The transport's own.
};

struct Counterpart {
  std::uint64_t incarnation = 0;  ///< The same as Options::incarnation for an engine that connects to itself.
  bool same_network = false;      ///< In the same network namespace of the same kernel.
  std::string_view offer;         ///< Authenticated, but it may be malformed.
};

struct ChannelSetup {
  const Rail& rail;                 ///< Outlives the end.
  net::Connection connection = {};  ///< On a rail that runs along a link: see Kind::along_links.
};

/// Any thread may call it. It outlives its channels.
class Transport {
 public:
  virtual ~Transport() = default;

  /// What the peer's transport of the same name needs in order to pair. At most 8 KiB. If it changes in
  /// prepare_device(), both sides pair again, and get the rails that they had and perhaps more.
  virtual std::string offer() const { return {}; }
  /// The rails to a peer, or the reason that there are none. Both sides must come to the same rails. It is quick.
  virtual Result<std::vector<Rail>> pair(const Counterpart& /*counterpart*/) { return std::vector<Rail>(); }
  /// Whether the rail can carry jobs of this path. It is quick.
  virtual bool reaches(const Rail& rail, const schedule::Path& path) const = 0;
  /// How well a rail that reaches the path suits it. `local_rank` is 0 if its NIC is among the nearest to this side's
  /// memory, 1 if among the next nearest, and so on. It is quick.
  virtual schedule::Reach weigh(const Rail& /*rail*/, const schedule::Path& /*path*/, int local_rank) const {
    return {local_rank};
  }
  /// How the rail moves bytes, for the statistics, if the transport has several ways. It is quick.
  virtual std::string method(const Rail& /*rail*/) const { return {}; }

  /// The peer makes its receiver once the engine has told it, and before it gets the sender's first note.
  virtual Result<std::unique_ptr<Sender>> make_sender(ChannelSetup setup) = 0;
  virtual Result<std::unique_ptr<Receiver>> make_receiver(ChannelSetup setup) = 0;

  /// Part of a GPU's first use, and so the place to load kernels and allocate.
  virtual Status prepare_device(int /*ordinal*/) { return {}; }
  /// The program has registered a region. It must not wait.
  virtual void registered(const std::shared_ptr<memory::Grant>& /*region*/) {}
  /// A transport that lets a peer touch a grant's memory directly holds a pin for as long as the peer can. This says
  /// that `grant` and its children were revoked: shut the peer out, then release those pins. It may be called with
  /// a peer's lock held, so whatever is slow is finished on another thread. Closing a region waits for the pins.
  virtual void revoked(const memory::Grant& /*grant*/) {}

  /// Whether a channel has found no queue pair since the last call. All peers then close their idle channels.
  virtual bool take_shortage() { return false; }
  /// The RDMA ports that it uses, with their names and GPUs, and those that it could not open, with the reasons.
  virtual std::vector<RdmaPortUse> ports() const { return {}; }
};

struct Options {
  std::uint64_t incarnation = 0;
  const memory::KeyTable& keys;  ///< Outlives the transport.
  topology::NameFilter rails;
  std::size_t chunk_bytes = 0;  ///< The size of a staging slot.
  std::string net_plugin;
  /// NCCL_P2P_NET_CHUNKSIZE, where no setting of the chunk size wins over it. Else 0.
  std::size_t net_plugin_chunk_bytes = 0;
  /// The user asked for this transport by name, so it also takes what would lose to TCP.
  bool forced = false;
  /// The CPUs for each NIC, for a transport with threads of its own.
  std::map<std::string, Cpus> tx_bindings;
  std::map<std::string, Cpus> rx_bindings;
  std::shared_ptr<const rdma::Survey> rdma = {};
  /// For Transport::prepare_device(): has the engine keep slots in that GPU's own memory, and gives their pools. None
  /// if the GPU has no room for them.
  using GpuSlots = std::vector<std::shared_ptr<memory::Grant>>;
  std::function<GpuSlots(int ordinal)> gpu_slots = {};
};

struct Kind {
  std::string_view name;
  /// The transport, or why it is unusable here. Code::unavailable means that the machine simply lacks it; under
  /// "auto", any other error is logged as a warning.
  Result<std::unique_ptr<Transport>> (*open)(const Options& options);
  /// Its library may call the GPU's driver on any of the engine's threads, so an engine that has it holds no stream.
  bool calls_gpu_driver = false;
  /// Its payloads never leave the machine, or its rails carry sealed chunks. No other is used when either side asks for
  /// encryption.
  bool keeps_payloads_private = false;
  /// Set for the one transport that has a rail wherever the engine has a link, with these capabilities. The engine
  /// dials and authenticates that rail's channels as it does its links.
  const Capabilities* along_links = nullptr;
};

/// Every transport, the fastest first.
std::span<const Kind> kinds();

}  // namespace railyard::transport
