#include "transport/rdma/exposure.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/error.h"
#include "railyard/limits.h"

namespace railyard::transport::rdma {
namespace {

// A write to more segments than this is better unpacked than registered.
constexpr std::size_t kMostWriteWindows = 128;
constexpr std::uint64_t kMostBlocks = 16 * wire::kMaxChunkExtents;
constexpr std::size_t kMostReadWindows = 4 * wire::kMaxChunkExtents;
// A region of up to this many segments is described whole, so that a new lease costs one question and not one a layer.
constexpr std::size_t kMostVolunteeredSegments = 2048;

using WindowsByOffset = std::map<std::uint64_t, Window>;

// A window is the part of one segment that lies in one piece.
void add_window(WindowsByOffset& windows, const memory::Layout::Segment& segment, const Piece& piece) {
  std::byte* const first = std::max(segment.address, piece.start);
  std::byte* const last = std::min(segment.address + segment.bytes, piece.start + piece.bytes);
  const std::uint64_t offset = segment.offset + (first - segment.address);
  windows[offset] = {offset, static_cast<std::uint64_t>(last - first), piece.remote_address(first),
                     piece.registration.key};
}

// The parts of the region's segments that the extents touch, in the order of their blocks.
struct Touched {
  std::vector<memory::Run> runs;
  std::vector<const memory::Layout::Segment*> segments;  // of each run
  std::size_t distinct_segments = 0;
};

Touched find_touched(const memory::Layout& layout, std::span<const memory::Extent> extents) {
  Touched touched;
  for (const memory::Extent& extent : extents) {
    for (std::uint64_t block = 0; block < extent.count && extent.bytes > 0; block++) {
      std::uint64_t offset = extent.offset + block * extent.stride;
      for (const std::uint64_t end = offset + extent.bytes; offset < end;) {
        const memory::Layout::Segment* const segment = layout.segment_at(offset);
        const std::uint64_t bytes = std::min(end, segment->offset + segment->bytes) - offset;
        touched.runs.push_back({segment->address + (offset - segment->offset), bytes});
        touched.segments.push_back(segment);
        offset += bytes;
      }
    }
  }
  touched.distinct_segments = std::set(touched.segments.begin(), touched.segments.end()).size();
  return touched;
}

void volunteer(WindowsByOffset& windows, const memory::Layout& layout, const Registered& registered) {
  if (layout.segments().size() > kMostVolunteeredSegments) return;
  for (const memory::Layout::Segment& segment : layout.segments()) {
    for (const std::byte* at = segment.address; at < segment.address + segment.bytes;) {
      const Piece* const piece = Registry::ready_piece(registered, at);
      if (piece != nullptr) add_window(windows, segment, *piece);
      at = piece != nullptr ? piece->start + piece->bytes : at + kPieceBytes;
    }
  }
}

}  // namespace

Exposure::Exposure(Nic& nic, const memory::KeyTable& keys, Fd bell) : nic_(nic), keys_(keys), bell_(std::move(bell)) {
  nic_.registry().subscribe(fd());
}

Exposure::~Exposure() { nic_.registry().unsubscribe(fd()); }

Status Exposure::asked(Ask ask) {
  if (ask_ || ask.chunk.bytes > limits::kMaxChunkBytes || ask.chunk.extents.size() > wire::kMaxChunkExtents) {
    return malformed_note();
  }
  ask_ = std::move(ask);
  return {};
}

Status Exposure::answer(Port& port) {
  if (!ask_) return {};
  RY_ASSIGN(const std::optional<Answer> answer, try_to_answer(*ask_));
  if (!answer) return {};
  port.send_note(encode_note(*answer));
  ask_.reset();
  // The bell may have rung before the grant was held here.
  if (!answer->windows.empty()) eventfd_write(fd(), 1);
  return {};
}

Result<std::optional<Answer>> Exposure::try_to_answer(const Ask& ask) {
  auto grant = keys_.find(ask.chunk.key, ask.pull ? Access::read : Access::write);
  if (!grant) return std::optional(Answer{.refusal = grant.error().code});
  const auto bytes = (*grant)->checked_size(ask.chunk.extents);
  if (!bytes) return std::optional(Answer{.refusal = Code::out_of_range});
  if (*bytes != ask.chunk.bytes) return malformed_note();
  const memory::Layout& layout = (*grant)->layout();
  if ((*grant)->is_view() || layout.single_use()) {
    return std::optional(Answer{.obstacle = "only part of that memory is open to this side"});
  }
  if (const Status reached = nic_.check_reach(layout.device()); !reached) {
    return std::optional(Answer{.obstacle = reached.error().message});
  }
  auto answer = open_windows(ask, *grant);
  if (answer) return answer;
  if (answer.error().code == Code::revoked) return std::optional(Answer{.refusal = Code::revoked});
  if (answer.error().code == Code::unavailable) return std::optional(Answer{});
  nic_.warn_of_copying(answer.error());
  return std::optional(Answer{.obstacle = answer.error().message});
}

Result<std::optional<Answer>> Exposure::open_windows(const Ask& ask, const std::shared_ptr<memory::Grant>& grant) {
  const memory::Layout& layout = grant->layout();
  std::uint64_t blocks = 0;
  for (const memory::Extent& extent : ask.chunk.extents) blocks += extent.bytes > 0 ? extent.count : 0;
  if (blocks > kMostBlocks) return std::optional(Answer{});
  const Touched touched = find_touched(layout, ask.chunk.extents);
  if (touched.runs.empty()) return malformed_note();
  const bool described_whole = layout.segments().size() <= kMostVolunteeredSegments;
  if (!described_whole && touched.distinct_segments > (ask.pull ? kMostReadWindows : kMostWriteWindows)) {
    return std::optional(Answer{});
  }
  Stretches found;
  RY_ASSIGN(const bool ready, nic_.registry().locate(grant, touched.runs, found));
  // The windows of a retired registration are recalled first, or the sender's confirmation would end these too.
  const auto earlier = held_.find(ask.chunk.key.id);
  if (!ready || (earlier != held_.end() && earlier->second.registered != found.owners.front()))
    return std::optional<Answer>();
  memory::Pin pin = grant->pin();
  if (!pin) return fail(Code::revoked, "the region was closed");

  WindowsByOffset windows;
  auto stretch = found.list.begin();
  for (std::size_t i = 0; i < touched.runs.size(); i++) {
    for (std::uint64_t left = touched.runs[i].bytes; left > 0; left -= (stretch++)->bytes) {
      add_window(windows, *touched.segments[i], *stretch->piece);
    }
  }
  volunteer(windows, layout, *found.owners.front());
  held_.try_emplace(ask.chunk.key.id, Held{grant, std::move(pin), found.owners.front()});
  if (layout.device() != kHost) gpus_.insert(layout.device());
  Answer answer;
  for (const auto& [offset, window] : windows) answer.windows.push_back(window);
  return std::optional(std::move(answer));
}

void Exposure::recall(Port& port) {
  eventfd_t rings = 0;
  eventfd_read(fd(), &rings);
  for (const auto& [key_id, held] : held_) {
    const bool ended = held.grant->revoked() || Registry::is_retired(*held.registered);
    if (ended && recalls_.try_emplace(key_id, Clock::now() + kRecallTimeout).second) {
      port.send_note(encode_note(Forget{key_id}));
    }
  }
}

void Exposure::retire_keys(bool all, std::vector<std::weak_ptr<void>>& dying) {
  for (auto& [key_id, held] : held_) {
    const std::shared_ptr<Registered> registered = std::move(held.registered);
    if (all || held.grant->parent()) dying.push_back(nic_.registry().retire(registered));
  }
}

Status Exposure::forgotten(std::uint64_t key_id) {
  if (recalls_.erase(key_id) == 0) return malformed_note();
  held_.erase(key_id);
  return {};
}

Status Exposure::check_recalls(Time now) const {
  if (std::ranges::none_of(recalls_, [&](const auto& recall) { return now >= recall.second; })) return {};
  return recall_overdue();
}

}  // namespace railyard::transport::rdma
