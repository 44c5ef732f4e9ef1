// Turns a chunk into operations. Its payload takes one of three ways to the peer:
//
// - Into a window: memory that the receiver has opened to this side beforehand. No header is sent.
// - In a parcel: header and payload go to the channel's landing buffer, and the receiver copies the payload out.
// - On a Clearance: the header goes alone, and the receiver answers with the place for the payload. That costs a round
//   trip and saves the copy, so it is how larger chunks reach a GPU to which there is no window.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/rdma/channel_end.h"
#include "transport/rdma/own_buffer.h"
#include "transport/rdma/ring.h"
#include "transport/rdma/windows.h"

namespace railyard::transport::rdma {

struct ChunkPlan {
  /// With either of these, nothing is to be moved.
  wire::Verdict refusal;
  std::optional<std::string> unreachable;

  std::vector<Operation> operations;
  /// What a write signals. The sequence number is left to the caller.
  Arrival arrival{};
  /// The operations carry only the header, and `source` is to follow on a Clearance.
  bool awaits_clearance = false;
  bool holds_room = false;
  /// These two are held until the operations have completed, or the endpoint is closed.
  Stretches source;
  memory::Pin pin;
};

/// The sender's thread owns it.
class Planner {
 public:
  /// `outbox` mirrors the peer's landing buffer: what is put at an offset there goes to the same offset.
  Planner(const SenderSetup& setup, const OwnBuffer& outbox, const Hello& peer, std::size_t max_operation_bytes);

  /// Nothing while it waits, for an answer, a registration or room: call it again with the same chunk.
  Result<std::optional<ChunkPlan>> plan(const Outgoing& chunk, Port& port);
  /// The operations that bring a plan's payload to where the receiver has said.
  Result<std::vector<Operation>> deliver(const ChunkPlan& plan, const Clearance& clearance) const;
  /// Plans are released in the order in which they were made.
  void release(const ChunkPlan& plan);
  /// Whether it waits for this side's NIC, and so not for the rail.
  bool registering() const { return registering_; }

  Status answered(Answer answer);
  void forget(std::uint64_t key_id) { windows_.forget(key_id); }

 private:
  enum class Route : std::uint8_t { wait, in_place, copied };

  bool worth_a_window(const Outgoing& chunk) const;
  Route route_remote(const Outgoing& chunk, Port& port, ChunkPlan& plan);
  Result<Route> route_local(const Outgoing& chunk, ChunkPlan& plan);
  bool use_buffers(const Outgoing& chunk, bool copy_here, bool with_header, ChunkPlan& plan);
  std::vector<Operation> join(std::span<const LocalStretch> here, std::span<const RemoteStretch> there) const;

  SenderSetup setup_;
  const OwnBuffer& outbox_;
  Window landing_;
  bool peer_clears_;
  wire::Cipher header_cipher_;
  std::size_t max_operation_bytes_;
  Ring ring_;
  Windows windows_;

  // Of the chunk in hand.
  std::optional<Ask> asked_;
  std::optional<Answer> answer_;
  bool registering_ = false;
  std::vector<RemoteStretch> remote_;
  std::string frame_;
};

}  // namespace railyard::transport::rdma
