// Checks each chunk that a transport brings, finds its place, and gives its verdict once the bytes are there.
#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/trace.h"
#include "datapath/channel_end.h"

namespace railyard::engine {
namespace {

using transport::Activity;
using transport::GpuRoute;

// With more than these in slots, the GPU is behind, and the bytes can as well wait in the socket.
constexpr std::size_t kMostCopying = 8;

class ReceivingEnd final : public ChannelEnd, transport::ChunkSink {
 public:
  explicit ReceivingEnd(EndSetup setup) : ChannelEnd(std::move(setup)) {}

 private:
  struct Item {
    std::uint64_t bytes = 0;
    std::uint64_t saved_bytes = 0;  // by compression
    transport::Payload payload = {};
    wire::Verdict verdict = {};
    SlotPool::Slot slot = {};
    std::optional<Unpacking> unpacking = {};  // until the verdict is final
    std::optional<wire::Notify> notification = {};
    Time since = trace::now();  // when its present stage began
  };

  Result<transport::Channel*> open() override {
    RY_ASSIGN(receiver_, setup_.transport.make_receiver({setup_.rail, std::move(setup_.connection)}));
    return receiver_.get();
  }

  void close() override { receiver_.reset(); }

  bool drain() override {
    for (Item& item : items_) {
      if (item.unpacking && item.unpacking->busy()) return false;
    }
    items_.clear();
    return true;
  }

  Result<Activity> step(transport::Readiness readiness) override {
    const std::size_t before = copying_;
    for (std::size_t i = 0; i < ended_; i++) scatter(items_[i]);
    const bool copied = copying_ < before;
    RY_ASSIGN(const Activity activity, receiver_->pump(*this, readiness));
    return std::max(activity, copied ? Activity::progress : copying_ > 0 ? Activity::polling : Activity::idle);
  }

  bool is_light() const override {
    return std::ranges::all_of(items_, [](const Item& item) { return item.bytes <= kSmallJobBytes; });
  }

  void scatter(Item& item) {
    if (!item.unpacking) return;
    const Result<bool> done =
        item.verdict ? Result<bool>(true) : item.unpacking->advance(sealer_, worker(), setup_.staging);
    if (done && !*done) return;
    if (!done) item.verdict = done.error().code;
    item.unpacking.reset();
    item.slot.reset();
    copying_--;
  }

  Result<const transport::Payload*> begin(const wire::ChunkHeader& header) override {
    if (header.bytes == 0 ||
        header.bytes > std::max(setup_.staging.slot_bytes(), setup_.rail.capabilities.chunk_bytes) ||
        header.extents.size() > wire::kMaxChunkExtents) {
      return fail(Code::protocol, "a chunk of {} bytes in {} pieces is out of bounds", header.bytes,
                  header.extents.size());
    }
    if (header.seal && !setup_.rail.capabilities.carries_sealed_chunks)
      return fail(Code::protocol, "a chunk is sealed on a rail that carries no such chunks");
    RY_TRY(Unpacking::check(header, sealer_, setup_.takes_compressed));
    if (copying_ >= kMostCopying || (on_caller_ && header.bytes > kSmallJobBytes)) return nullptr;
    note_chunk(header.bytes);
    Item item{
        .bytes = header.bytes, .saved_bytes = header.bytes - header.wire_bytes(), .notification = header.notification};
    RY_TRY(find_place(header, item));
    const GpuRoute route = route_of(item.payload);
    if (route == GpuRoute::undecided) return nullptr;
    const bool by_slot = item.payload.grant && (header.seal || goes_by_slot(item.payload, route));
    if (by_slot && is_missing(item.payload, Access::write)) {
      item.payload = {};
      item.verdict = Code::invalid_argument;
    } else if (by_slot) {
      if (header.bytes > setup_.staging.slot_bytes()) return fail(Code::protocol, "a chunk is too large to stage");
      transport::Payload staged;
      RY_ASSIGN(item.slot, take_slot(item.payload.grant->layout().device(), route, staged.grant));
      if (!item.slot) return nullptr;
      staged.runs = {{item.slot.get(), header.wire_bytes()}};
      item.unpacking.emplace(std::exchange(item.payload, std::move(staged)), std::span(item.slot.get(), header.bytes),
                             header, begun_);
    }
    begun_++;
    return &items_.emplace_back(std::move(item)).payload;
  }

  bool goes_by_slot(const transport::Payload& payload, GpuRoute route) const {
    if (route != GpuRoute::usual) return route != GpuRoute::in_place;
    const transport::Capabilities& can = setup_.rail.capabilities;
    return can.receiver_copies ? payload.grant->layout().device() != kHost : needs_slot(payload, can);
  }

  Status find_place(const wire::ChunkHeader& header, Item& item) const {
    auto grant = setup_.keys.find(header.key, Access::write);
    const auto bytes = grant ? (*grant)->checked_size(header.extents) : std::nullopt;
    if (!bytes) {
      item.verdict = grant ? Code::out_of_range : grant.error().code;
      return {};
    }
    if (*bytes != header.bytes) return fail(Code::protocol, "a chunk's pieces do not add up to its size");
    item.payload.grant = *std::move(grant);
    item.payload.grant->resolve(header.extents, item.payload.runs);
    prefetch_blocks(item.payload);
    return {};
  }

  void end(wire::Verdict failure) override {
    RY_ASSERT(ended_ < items_.size());
    Item& item = items_[ended_++];
    item.since = trace::span("receive", item.since, item.bytes, setup_.end.channel);
    if (!item.verdict) item.verdict = failure;
    item.payload = {};
    copying_ += item.unpacking ? 1 : 0;
    scatter(item);
  }

  std::optional<wire::Verdict> take_verdict() override {
    if (ended_ == 0) return std::nullopt;
    Item& item = items_.front();
    scatter(item);
    if (item.unpacking) return std::nullopt;
    wire::Verdict verdict = item.verdict;
    trace::span("scatter", item.since, item.bytes, setup_.end.channel);
    if (!verdict) {
      setup_.owner->with_session([&](Session& session) {
        session.channels().received(setup_.end.channel, item.bytes, item.saved_bytes);
        if (item.notification) verdict = session.deliver_rider(*std::move(item.notification));
      });
    }
    items_.pop_front();
    ended_--;
    return std::make_optional(verdict);
  }

  void landed(std::uint64_t bytes) override {
    setup_.owner->with_session(
        [this, bytes](Session& session) { session.channels().received(setup_.end.channel, bytes); });
  }

  void send_note(std::string note) override { relay_note(std::move(note)); }

  std::deque<Item> items_;
  std::unique_ptr<transport::Receiver> receiver_;
  std::uint64_t begun_ = 0;  // chunks, since the channel opened
  std::size_t ended_ = 0;    // of items_, those that the transport has finished with
  std::size_t copying_ = 0;  // and of those, the ones still in a slot
};

}  // namespace

std::shared_ptr<ChannelEnd> ChannelEnd::make_receiving(EndSetup setup) {
  return std::make_shared<ReceivingEnd>(std::move(setup));
}

}  // namespace railyard::engine
