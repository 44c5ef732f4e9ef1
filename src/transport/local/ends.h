// The two ends of a local channel, and what they say to each other.
//
// They meet through notes: the receiver sends an Invitation, the sender connects and passes its SharedRing's memory,
// then sends an empty note, and the receiver answers with a Welcome. From then on the sender writes records to the
// ring.
#pragma once

#include <atomic>
#include <mutex>

#include "transport/local/gpus.h"
#include "transport/local/local.h"
#include "transport/local/shared_ring.h"

namespace railyard::transport::local {

/// What the channels of one engine share. Any thread may use it.
struct EngineState {
  Method most_direct = Method::same_process;
  Gpus gpus;
  std::atomic<bool> fallback_logged = false;
  std::atomic<int> busy_host_senders = 0;
};

/// What the channels of one rail share. Any thread may call it.
class RailState {
 public:
  RailState(bool for_gpus, bool through_files) : gpus(for_gpus), by_path(through_files) {}

  std::string method() const;
  /// Where the two directions differ, the less direct one is kept.
  void set_method(Method method, std::string_view why_no_better);

  const bool gpus;     ///< It carries chunks from GPU to GPU, and no others.
  const bool by_path;  ///< The engines meet in kMeetingFolder, being in different network namespaces.

 private:
  mutable std::mutex mutex_;
  Method least_direct_ = Method::same_process;
  std::string method_;
};

std::unique_ptr<Sender> make_sender(EngineState& engine, std::shared_ptr<RailState> rail);
std::unique_ptr<Receiver> make_receiver(EngineState& engine, std::shared_ptr<RailState> rail);

struct Invitation {
  std::uint64_t address = 0;
  Token token = {};
  RY_FIELDS(address, token)
};

struct Welcome {
  Method method = Method::shared_memory;
  std::string why_no_better;
  RY_FIELDS(method, why_no_better)
};

/// Records are plain structs, since both ends are on one machine. Each is a RecordHead and a body of that size.
struct RecordHead {
  enum class Kind : std::uint32_t {
    carried,  ///< A ChunkHead and its extents. The payload follows the body.
    located,  ///< A ChunkHead, its extents, and the runs of the payload in the sender's address space.
    map,      ///< A MapHead and the handle of a memory::Share.
    unmap,    ///< A MapHead.
  };
  Kind kind = Kind::carried;
  std::uint32_t body_bytes = 0;
};

struct ChunkHead {
  memory::Key key;
  std::uint32_t bytes = 0;
  std::uint32_t extents = 0;
};

struct MapHead {
  std::uint64_t base = 0;
  std::uint64_t bytes = 0;
  std::int32_t device = 0;           ///< The receiver's.
  std::uint32_t has_descriptor = 0;  ///< One was passed over the socket beforehand.
};

inline constexpr std::size_t kMaxLocatedRuns = 65536;  // the largest chunk, in segments of 16 KiB
inline constexpr std::size_t kMaxBodyBytes =
    sizeof(ChunkHead) + wire::kMaxChunkExtents * sizeof(memory::Extent) + kMaxLocatedRuns * sizeof(memory::Run);

}  // namespace railyard::transport::local
