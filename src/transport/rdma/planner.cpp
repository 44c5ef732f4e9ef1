#include "transport/rdma/planner.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "memory/copier.h"
#include "wire/framing.h"

namespace railyard::transport::rdma {
namespace {

// Copying this little costs less than looking for its registration, and lets a parcel go in one write.
constexpr std::uint32_t kAlwaysCopiedBytes = 8 * kKiB;

}  // namespace

Planner::Planner(const SenderSetup& setup, const OwnBuffer& outbox, const Hello& peer, std::size_t max_operation_bytes)
    : setup_(setup),
      outbox_(outbox),
      landing_(peer.inbox),
      peer_clears_(peer.clears),
      header_cipher_(kHeaderCipher, peer.header_key),
      max_operation_bytes_(max_operation_bytes),
      ring_(outbox.bytes() - kScratchBytes) {}

Result<std::optional<ChunkPlan>> Planner::plan(const Outgoing& chunk, Port& port) {
  ChunkPlan made{.pin = chunk.payload.grant->pin()};
  if (!made.pin) return fail(Code::revoked, "the region was closed");
  // Both sides register at the same time.
  const Route remote = route_remote(chunk, port, made);
  RY_ASSIGN(const Route local, made.refusal || made.unreachable ? Route::in_place : route_local(chunk, made));
  registering_ = local == Route::wait;
  if (remote == Route::wait || local == Route::wait) return std::optional<ChunkPlan>();

  if (!made.refusal && !made.unreachable) {
    made.arrival = {.detail = chunk.header.bytes - 1};
    if (local == Route::in_place && remote == Route::in_place) {
      made.operations = join(made.source.list, remote_);
    } else if (!use_buffers(chunk, local == Route::copied, remote == Route::copied, made)) {
      return std::optional<ChunkPlan>();
    }
  }
  answer_.reset();
  return std::optional<ChunkPlan>(std::move(made));
}

Result<std::vector<Operation>> Planner::deliver(const ChunkPlan& plan, const Clearance& clearance) const {
  std::uint64_t left = 0;
  for (const LocalStretch& stretch : plan.source.list) left += stretch.bytes;
  for (const RemoteStretch& stretch : clearance) left -= std::min(left, stretch.bytes);
  if (left > 0) return fail(Code::protocol, "the peer has given too little room for a chunk");
  return join(plan.source.list, clearance);
}

void Planner::release(const ChunkPlan& plan) {
  if (plan.holds_room) ring_.give_back_oldest();
}

Status Planner::answered(Answer answer) {
  if (!asked_) return malformed_note();
  windows_.learn(asked_->chunk.key, asked_->pull, answer);
  asked_.reset();
  answer_ = std::move(answer);
  return {};
}

// A window lasts until it is recalled, which takes two more round trips over TCP than one message is worth.
bool Planner::worth_a_window(const Outgoing& chunk) const {
  const bool to_gpu = chunk.remote_device != kHost;
  if (chunk.into_view || chunk.single_use || (to_gpu && !setup_.peer_takes_gpu_memory)) return false;
  return !memory::too_fine(chunk.header.extents,
                           to_gpu ? kLeastGpuBlockBytes : setup_.nic.domain().traits().least_block_bytes);
}

Planner::Route Planner::route_remote(const Outgoing& chunk, Port& port, ChunkPlan& plan) {
  if (asked_) return Route::wait;
  if (!chunk.pull && !worth_a_window(chunk)) return Route::copied;
  if (windows_.locate(chunk.header, chunk.pull, remote_)) return Route::in_place;
  const std::string* obstacle = windows_.obstacle(chunk.header.key, chunk.pull);
  // Windows that came with the answer and are gone were revoked since, which asking again will bring out.
  if (obstacle == nullptr && (!answer_ || !answer_->windows.empty())) {
    asked_ = {chunk.header, chunk.pull};
    port.send_note(encode_note(*asked_));
    return Route::wait;
  }
  if (answer_ && answer_->refusal) {
    plan.refusal = answer_->refusal;
  } else if (chunk.pull) {
    plan.unreachable = obstacle != nullptr ? "the peer says: " + *obstacle : "the peer gives no access to its memory";
  }
  return Route::copied;
}

Result<Planner::Route> Planner::route_local(const Outgoing& chunk, ChunkPlan& plan) {
  const Payload& payload = chunk.payload;
  const int device = payload.grant->layout().device();
  const bool may_copy = device == kHost && !chunk.pull;
  if (may_copy && chunk.header.bytes <= kAlwaysCopiedBytes) return Route::copied;
  if (device == kHost && !setup_.nic.domain().traits().registers_local_memory) {
    for (const memory::Run& run : payload.runs) {
      for (std::uint64_t i = 0; i < run.count; i++)
        plan.source.list.push_back({run.address + i * run.stride, nullptr, run.bytes});
    }
    return Route::in_place;
  }
  // Nothing tells when a program frees host memory, so a registration could not be used for a second message.
  if (may_copy && payload.grant->layout().single_use()) return Route::copied;

  const Result<bool> ready = setup_.nic.registry().locate(payload.grant, payload.runs, plan.source);
  if (ready) return *ready ? Route::in_place : Route::wait;
  if (ready.error().code == Code::revoked) return ready.error();
  plan.source = {};
  setup_.nic.warn_of_copying(ready.error());
  if (chunk.pull) plan.unreachable = ready.error().message;
  if (chunk.pull || may_copy) return Route::copied;
  // The allocation was found when the chunk's route was chosen, and the driver has become blocked since. This closes
  // the channel without blaming the rail, and the next one gets the chunk staged.
  return Error{Code::limit, ready.error().message};
}

// False if there is no room.
bool Planner::use_buffers(const Outgoing& chunk, bool copy_here, bool with_header, ChunkPlan& plan) {
  const std::size_t bytes = chunk.header.bytes;
  plan.awaits_clearance = with_header && peer_clears_ && chunk.remote_device != kHost && bytes > kSmallGpuBytes;
  frame_.clear();
  if (with_header) {
    SealedHeader sealed{header_cipher_.next_number(), wire::encode(chunk.header).append(wire::Cipher::kTagBytes, '\0'),
                        plan.awaits_clearance};
    header_cipher_.seal(sealed.text);
    wire::append_frame(frame_, sealed);
  }
  const std::size_t head = parcel_padded(frame_.size());
  const auto offset = ring_.take(head + (plan.awaits_clearance && !copy_here ? 0 : parcel_padded(bytes)));
  if (!offset) return false;
  plan.holds_room = true;

  std::byte* const room = outbox_.data() + *offset;
  std::memcpy(room, frame_.data(), frame_.size());
  if (copy_here) {
    memory::copy_on_host(memory::plan_gather(chunk.payload.runs, room + head));
    plan.source.list = {{room + head, outbox_.descriptor(), bytes}};
  }
  if (!with_header) {
    plan.operations = join(plan.source.list, remote_);
    return true;
  }

  plan.arrival = {.parcel = 1, .detail = static_cast<std::uint32_t>(*offset / kParcelAlignment)};
  const std::uint64_t there = landing_.address + *offset;
  const bool in_one_piece = copy_here && !plan.awaits_clearance;
  if (!in_one_piece && !plan.awaits_clearance) {
    plan.operations = join(plan.source.list, std::array{RemoteStretch{there + head, landing_.key, bytes}});
  }
  // The header goes last, since the small write is the better one to hold back for the signal.
  const std::uint64_t first_bytes = in_one_piece ? head + bytes : frame_.size();
  for (const Operation& operation : join(std::array{LocalStretch{room, outbox_.descriptor(), first_bytes}},
                                         std::array{RemoteStretch{there, landing_.key, first_bytes}})) {
    plan.operations.push_back(operation);
  }
  return true;
}

// `there` holds at least as many bytes as `here`.
std::vector<Operation> Planner::join(std::span<const LocalStretch> here, std::span<const RemoteStretch> there) const {
  std::vector<Operation> operations;
  operations.reserve(here.size() + there.size());
  auto next = there.begin();
  RemoteStretch to;
  for (LocalStretch from : here) {
    while (from.bytes > 0) {
      while (to.bytes == 0) {
        RY_ASSERT(next != there.end());
        to = *next++;
      }
      const std::size_t bytes = std::min<std::uint64_t>({from.bytes, to.bytes, max_operation_bytes_});
      operations.push_back({from.address, from.descriptor, to.address, to.key, bytes});
      from.address += bytes;
      from.bytes -= bytes;
      to.address += bytes;
      to.bytes -= bytes;
    }
  }
  return operations;
}

}  // namespace railyard::transport::rdma
