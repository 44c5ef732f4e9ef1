// Takes chunks from the scheduler a little ahead of the transport, so that staging one overlaps sending another.
#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/trace.h"
#include "datapath/channel_end.h"

namespace railyard::engine {
namespace {

using transport::Activity;
using transport::GpuRoute;

// What is taken but not yet with the transport. More would only keep it from other channels.
constexpr std::size_t kChunksAhead = 2;
// A kernel may have to wait for another process's turn on the GPU.
constexpr std::size_t kGatheredChunksAhead = 4;
// The codec's kernel also waits for a gap between the program's.
constexpr std::size_t kEncodedChunksAhead = 8;
constexpr std::size_t kSmallChunksAhead = 8;
constexpr std::uint64_t kSmallChunkBytes = 32768;
constexpr std::chrono::milliseconds kReportWaitingEvery(200);

class SendingEnd final : public ChannelEnd, transport::ChunkSource {
 public:
  explicit SendingEnd(EndSetup setup) : ChannelEnd(std::move(setup)) {}

 private:
  struct Item {
    const schedule::Chunk* chunk;
    JobId job;
    transport::Outgoing out;
    StagePolicy::Steps steps = {};
    bool on_gpu = false;
    bool gathered_on_gpu = false;
    bool needs_slot = false;
    bool compress = false;      // the steps ask for it, and it may shrink
    bool worth_a_slot = false;  // though it could go in place
    GpuRoute route = GpuRoute::undecided;
    bool ready = false;
    SlotPool::Slot slot = {};
    std::optional<Packing> packing = {};
    Time since = trace::now();  // when its present stage began
  };
  struct Report {
    wire::Verdict verdict;
    std::optional<std::string> unreachable;
    bool checksummed_in_place = false;
    StagePolicy::Packed packed = {};
  };

  Result<transport::Channel*> open() override {
    RY_ASSIGN(sender_, setup_.transport.make_sender({setup_.rail, std::move(setup_.connection)}));
    return sender_.get();
  }

  void close() override { sender_.reset(); }

  bool drain() override {
    for (Item& item : items_) {
      if (item.packing && item.packing->busy()) return false;
    }
    for (std::size_t i = 0; i < handed_; i++) {
      if (items_[i].out.zero_copy) zero_copy_slots_.push_back(std::move(items_[i].slot));
    }
    items_.clear();
    return true;
  }

  Result<Activity> step(transport::Readiness readiness) override {
    if (work_offered_ && work_offered_.exchange(false)) may_take_ = true;
    bool moved = exchange();
    if (on_caller_ && !is_light()) return Activity::progress;
    RY_ASSIGN(const bool staged, stage());
    const auto activity = sender_->pump(*this, readiness);
    moved |= exchange() || staged;
    if (!activity) return blame_transport_failure(activity.error());
    if (moved) return Activity::progress;
    if (std::all_of(items_.begin() + handed_, items_.end(), [](const Item& item) { return item.ready; }))
      return *activity;
    note_local_wait();
    return std::max(*activity, Activity::polling);
  }

  bool is_light() const override {
    return std::ranges::all_of(items_, [](const Item& item) { return item.out.header.bytes <= kSmallJobBytes; });
  }

  bool only_awaits_answers() const override {
    return sender_ && callers_may_pump() && sent_ == items_.size() && is_light();
  }

  void trace_stage(const char* name, Item& item) const {
    item.since = trace::span(name, item.since, item.out.header.bytes, setup_.end.channel);
  }

  // While the channel waits for a slot or for the GPU, the rail is not at fault.
  void note_local_wait() {
    if (handed_ > 0 || Clock::now() - last_exchange_ < kReportWaitingEvery) return;
    alive_ = true;
    exchange();
  }

  bool has_room() const {
    const std::size_t ahead = items_.size() - handed_;
    if (ahead < kChunksAhead) return true;
    const Item& last = items_.back();
    if (last.chunk->bytes <= kSmallChunkBytes) return ahead < kSmallChunksAhead;
    if (last.on_gpu && last.steps.compress) return ahead < kEncodedChunksAhead;
    return last.gathered_on_gpu && ahead < kGatheredChunksAhead;
  }

  // Reports to the session and takes from it, under one lock. True if it took a chunk.
  bool exchange() {
    if (!opened_ && !alive_ && reports_.empty() && !(may_take_ && has_room())) return false;
    const std::size_t before = items_.size();
    setup_.owner->with_session([this](Session& session) {
      report(session.channels());
      while (may_take_ && has_room()) may_take_ = take(session);
    });
    last_exchange_ = Clock::now();
    return items_.size() > before;
  }

  void report(Channels& channels) {
    const ChannelId id = setup_.end.channel;
    may_take_ |= opened_ || !reports_.empty();
    if (const auto round_trip = std::exchange(round_trip_, {})) channels.measured(id, *round_trip);
    if (std::exchange(opened_, false)) channels.opened(id);
    if (std::exchange(alive_, false)) channels.alive(id);
    for (const Report& one : reports_) {
      if (one.unreachable) {
        channels.unreachable(id, *one.unreachable);
      } else if (one.verdict == Code::corrupt && one.checksummed_in_place) {
        channels.mismatched(id);
      } else {
        channels.finished(id, one.verdict, one.packed);
      }
    }
    reports_.clear();
  }

  bool take(Session& session) {
    const schedule::Chunk* chunk = session.channels().take(setup_.end.channel);
    if (chunk == nullptr) return false;
    const JobTarget& target = session.jobs().target(chunk->job);
    items_.push_back({chunk,
                      chunk->job,
                      {.header = {target.remote, static_cast<std::uint32_t>(chunk->bytes)},
                       .payload = {.grant = target.local},
                       .remote_device = target.path.remote_device,
                       .pull = target.path.pull,
                       .into_view = target.path.into_view,
                       .single_use = target.single_use,
                       .job = chunk->job}});
    if (const wire::Notify* rider = session.channels().rider(setup_.end.channel, *chunk))
      items_.back().out.header.notification = *rider;
    note_chunk(chunk->bytes);
    const bool whole = chunk->spans.size() == 1 && chunk->spans[0].count == 1;
    const bool on_host = target.path.local_device == kHost;
    if (setup_.rail.capabilities.carries_sealed_chunks)
      items_.back().steps = session.channels().steps_for(setup_.end.channel, *chunk);
    items_.back().on_gpu = !on_host;
    items_.back().gathered_on_gpu = !on_host && !whole;
    items_.back().worth_a_slot = on_host && worth_zero_copy(*chunk) && session.channels().stages_host_memory();
    return true;
  }

  bool worth_zero_copy(const schedule::Chunk& chunk) const {
    const std::size_t least_bytes = setup_.rail.capabilities.least_zero_copy_bytes;
    return least_bytes > 0 && chunk.bytes >= least_bytes && !sealer_.encrypts();  // see SlotPool::take()
  }

  // True if a chunk has become ready. Slots are taken in order, so the first chunk never waits for a later one's.
  Result<bool> stage() {
    bool any = false;
    for (std::size_t i = handed_; i < items_.size(); i++) {
      Item& item = items_[i];
      if (item.ready) continue;
      const Status prepared = prepare(item);
      if (!prepared) return blame(item, prepared.error());
      if (!item.ready && !item.slot) break;
      if (item.ready) trace_stage("gather", item);
      any |= item.ready;
    }
    return any;
  }

  Status prepare(Item& item) {
    if (item.out.payload.runs.empty()) resolve(item);
    if (item.route == GpuRoute::undecided) RY_TRY(choose_route(item));
    if (item.route == GpuRoute::undecided) return {};
    if (!item.ready && !item.packing) RY_TRY(find_slot(item));
    if (!item.packing) return {};
    RY_ASSIGN(item.ready, item.packing->advance(worker(), setup_.staging));
    return {};
  }

  void resolve(Item& item) {
    transport::Payload& payload = item.out.payload;
    schedule::one_side(item.chunk->spans, schedule::Side::remote, item.out.header.extents);
    schedule::one_side(item.chunk->spans, schedule::Side::local, extents_);
    payload.grant->resolve(extents_, payload.runs);
    prefetch_blocks(payload);
  }

  // Finds whether the chunk goes in place, unless the transport cannot tell yet.
  Status choose_route(Item& item) {
    const transport::Payload& payload = item.out.payload;
    item.route = item.out.pull ? GpuRoute::in_place : route_of(payload);
    if (item.route == GpuRoute::undecided) return {};
    item.needs_slot = item.steps.seal || (item.route == GpuRoute::usual ? needs_slot(payload, setup_.rail.capabilities)
                                                                        : item.route != GpuRoute::in_place);
    if ((item.needs_slot || item.steps.compress || item.worth_a_slot) && is_missing(payload, Access::read))
      return fail(Code::invalid_argument, "the local buffer is not readable host memory");
    item.compress = item.steps.compress && may_shrink(payload);
    item.worth_a_slot = item.worth_a_slot && !item.needs_slot && !item.compress;
    item.ready = item.out.pull || !(item.needs_slot || item.compress || item.worth_a_slot);
    return {};
  }

  // A chunk that can go in place does so rather than wait.
  Status find_slot(Item& item) {
    RY_ASSERT(item.chunk->bytes <= setup_.staging.slot_bytes());
    transport::Payload staged;
    auto slot = take_slot(item.out.payload.grant->layout().device(), item.route, staged.grant);
    if (!slot && item.needs_slot) return slot.error();
    if (slot) item.slot = *std::move(slot);
    item.out.zero_copy = item.slot && worth_zero_copy(*item.chunk) && SlotPool::mark_zero_copy(item.slot);
    if (item.worth_a_slot && !item.out.zero_copy) item.slot.reset();
    item.ready = !item.slot && !item.needs_slot;
    if (item.ready && item.compress) item.steps.compress = false;  // It has not been tried.
    if (!item.slot) return {};
    staged.runs = {{item.slot.get(), item.chunk->bytes}};
    item.packing.emplace(std::exchange(item.out.payload, std::move(staged)),
                         std::span(item.slot.get(), item.chunk->bytes), item.compress);
    return {};
  }

  Error blame(const Item& item, const Error& why) {
    const Error named = why.code == Code::revoked ? Error{why.code, "the local region was closed"} : why;
    setup_.owner->with_session(
        [&](Session& session) { session.channels().local_failure(setup_.end.channel, item.job, named); });
    return why;
  }

  Error blame_transport_failure(const Error& why) {
    const bool local = why.code == Code::revoked || why.code == Code::invalid_argument || why.code == Code::device;
    for (std::size_t i = handed_; local && i > 0; i--) {
      const Item& item = items_[i - 1];
      if (why.code != Code::revoked || item.out.payload.grant->revoked()) return blame(item, why);
    }
    return why;
  }

  void send_note(std::string note) override { relay_note(std::move(note)); }
  void opened() override { opened_ = true; }
  void measured(Duration round_trip) override { round_trip_ = round_trip; }
  void alive() override { alive_ = true; }

  const transport::Outgoing* next() override {
    if (handed_ == items_.size() || !items_[handed_].ready) return nullptr;
    Item& item = items_[handed_++];
    trace_stage("wait for the channel", item);
    if (item.packing && (item.steps.seal || item.packing->contents().size() < item.out.header.bytes)) {
      item.packing->seal(sealer_, item.out.header);
      item.out.payload.runs.front().bytes = item.out.header.wire_bytes();
      trace_stage("seal", item);
    }
    RY_ASSERT(item.out.header.seal || !sealer_.encrypts());
    return &item.out;
  }

  void sent() override {
    RY_ASSERT(sent_ < handed_);
    Item& item = items_[sent_++];
    trace_stage("send", item);
    if (!item.out.zero_copy) item.slot.reset();
  }

  void finished(wire::Verdict verdict) override { end_oldest({verdict}); }
  void unreachable(std::string reason) override { end_oldest({{}, std::move(reason)}); }

  void end_oldest(Report outcome) {
    RY_ASSERT(handed_ > 0);
    const wire::ChunkHeader& header = items_.front().out.header;
    outcome.checksummed_in_place = setup_.rail.capabilities.checksums_in_place && !header.seal;
    outcome.packed = {items_.front().steps.compress, header.bytes - header.wire_bytes()};
    trace_stage("wait for the verdict", items_.front());
    items_.pop_front();
    handed_--;
    sent_ -= sent_ > 0 ? 1 : 0;
    reports_.push_back(std::move(outcome));
  }

  std::deque<Item> items_;
  std::unique_ptr<transport::Sender> sender_;
  std::size_t handed_ = 0;  // of items_, those that the transport has
  std::size_t sent_ = 0;    // and those that it needs no payload of
  std::vector<memory::Extent> extents_;
  bool may_take_ = false;
  Time last_exchange_;
  // For the session.
  std::vector<Report> reports_;
  std::optional<Duration> round_trip_;
  bool opened_ = false;
  bool alive_ = false;
};

}  // namespace

std::shared_ptr<ChannelEnd> ChannelEnd::make_sending(EndSetup setup) {
  return std::make_shared<SendingEnd>(std::move(setup));
}

}  // namespace railyard::engine
