// Tells the receiver where each chunk's bytes are and keeps them valid until it has answered, or carries them to it.
//
// To take its memory back before the answer, the sender withdraws: it sets a flag in the ring, and only then lets go
// of its pins. A receiver in another process checks that flag after each read, so it need not be waited for.
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "transport/local/blocks.h"
#include "transport/local/ends.h"
#include "transport/local/mappings.h"

namespace railyard::transport::local {
namespace {

// Cross-memory attach pins pages anew for each block, which costs too much for a smaller one.
constexpr std::uint64_t kLeastAttachedBlockBytes = 64 * kKiB;
constexpr int kWritesInAPump = 8;
constexpr std::chrono::milliseconds kReviewEvery(50);
// Waking a worker takes longer than a small copy on a GPU.
constexpr std::chrono::microseconds kWatchGpuFor(1000);
// The owner may free GPU memory next, which CUDA does not allow while a copy reads it. So a receiver gets this long to
// finish its copies, but one that is frozen must not keep a region from closing.
constexpr std::chrono::milliseconds kWaitForGpuReaderFor(100);

template <class T>
void append_plain(std::string& out, std::span<const T> items) {
  out.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

class LocalSender final : public Sender {
 public:
  LocalSender(EngineState& engine, std::shared_ptr<RailState> rail) : engine_(engine), rail_(std::move(rail)) {}

  int fd() const override { return ring_ ? ring_->socket().get() : -1; }

  Status take_note(std::string_view note) override {
    if (!ring_) return connect(wire::decode<Invitation>(note));
    const auto welcome = wire::decode<Welcome>(note);
    if (!welcome || exports_ || welcome->method > Method::shared_memory ||
        (welcome->method == Method::same_process && identify(ring_->socket()).pid != getpid())) {
      return fail(Code::protocol, "a channel's welcome is malformed");
    }
    method_ = welcome->method;
    rail_->set_method(method_, printable(welcome->why_no_better));
    exports_.emplace(engine_.gpus, method_ == Method::same_process);
    return {};
  }

  Result<Activity> pump(ChunkSource& source, Readiness readiness) override {
    if (!ring_) return Activity::idle;
    const auto activity = work(source, readiness);
    return activity ? activity : ring_->explain(activity.error());
  }

  Stopping stop() override {
    if (ring_ && !ring_->withdraw()) {
      stopping_since_ = std::min(stopping_since_, Clock::now());
      // Within one process the receiver copies straight to the destination, and cannot be frozen on its own.
      if (method_ == Method::same_process) return Stopping::pending;
      if (rail_->gpus && Clock::now() - stopping_since_ < kWaitForGpuReaderFor) return Stopping::pending;
    }
    flights_.clear();
    count_as_busy();
    return Stopping::fenced;
  }

 private:
  struct Flight {
    const Outgoing* chunk = nullptr;
    memory::Pin pin = {};  // while the receiver may read the payload in place
    bool written = false;
    std::optional<std::string> unreachable = {};  // then the receiver never sees it
  };

  Result<Activity> work(ChunkSource& source, Readiness readiness) {
    if (!std::exchange(knocked_, true)) source.send_note({});
    if (readiness.readable && health_) health_ = ring_->listen();
    // A receiver that fails before its welcome may have no ring in which to say why. Its engine reports the cause.
    if (!exports_) return Activity::idle;
    if (!std::exchange(opened_, true)) source.opened();

    RY_ASSIGN(bool moved, take_answers(source));
    RY_TRY(health_);
    for (const Flight& flight : flights_) {
      if (flight.pin && flight.chunk->payload.grant->revoked()) return fail(Code::revoked, "the region was closed");
    }
    const Time now = Clock::now();
    review(source, now);
    for (int i = 0; i < kWritesInAPump; i++) {
      RY_ASSIGN(const bool wrote, write_some(source));
      ring_->wake_other();
      if (!wrote) break;
      moved = true;
    }
    if (moved) last_moved_ = now;
    if (!moved && rail_->gpus && !flights_.empty() && now - last_moved_ < kWatchGpuFor) return Activity::polling;
    if (moved || !ring_->doze()) return Activity::progress;
    return flights_.empty() && exports_->empty() ? Activity::idle : Activity::waiting;
  }

  Status connect(const std::optional<Invitation>& invitation) {
    if (!invitation) return fail(Code::protocol, "a channel's invitation is malformed");
    RY_ASSIGN(Fd socket, connect_to(invitation->address, rail_->by_path));
    RY_ASSIGN(Fd memory, SharedRing::make_memory());
    hello_ = {invitation->token, reinterpret_cast<std::uintptr_t>(hello_.token.data())};
    RY_TRY(send_message(socket, std::as_bytes(std::span(&hello_, 1)), memory.get()));
    RY_ASSIGN(ring_, SharedRing::open(SharedRing::Side::sending, std::move(socket), std::move(memory)));
    return {};
  }

  Result<bool> take_answers(ChunkSource& source) {
    bool any = false;
    for (; !flights_.empty() && flights_.front().written; any = true) {
      auto answer = flights_.front().unreachable ? Answer{{}, *flights_.front().unreachable} : ring_->take_answer();
      if (!answer) break;
      if (!answer->unreachable.empty()) exports_->retry_later(*flights_.front().chunk);
      flights_.pop_front();
      count_as_busy();
      released_ -= released_ > 0 ? 1 : 0;
      answer->unreachable.empty() ? source.finished(answer->verdict)
                                  : source.unreachable(printable(answer->unreachable));
    }
    return any;
  }

  void review(ChunkSource& source, Time now) {
    if (now - last_review_ < kReviewEvery) return;
    if (ring_->take_pulse() && !flights_.empty()) source.alive();
    if (writing() || order_) return;
    last_review_ = now;
    for (const Exports::Order& order : exports_->expire(now)) append_order(order);
  }

  void count_as_busy() {
    const bool busy = !rail_->gpus && !flights_.empty();
    if (std::exchange(busy_, busy) != busy) engine_.busy_host_senders += busy ? 1 : -1;
  }

  bool writing() const { return !flights_.empty() && !flights_.back().written; }

  // One step of the latest chunk: the orders that it needs, then its record, then any payload.
  Result<bool> write_some(ChunkSource& source) {
    if (records_written_ == records_.size() && payload_.finished()) {
      records_.clear();
      records_written_ = 0;
      if (!writing()) {
        const Outgoing* const chunk = flights_.size() < kWindowChunks ? source.next() : nullptr;
        if (chunk == nullptr) return false;
        flights_.push_back({chunk});
        count_as_busy();
      }
      RY_ASSIGN(const bool described,
                rail_->gpus ? describe_on_gpu(flights_.back()) : describe_on_host(flights_.back()));
      if (!described) return false;
    }
    RY_ASSIGN(const std::size_t wrote, fill(ring_->next_bytes()));
    if (wrote > 0) ring_->advance(wrote);
    if (records_written_ < records_.size() || !payload_.finished()) return wrote > 0;
    if (std::exchange(described_, false)) flights_.back().written = true;
    for (; released_ < flights_.size() && flights_[released_].written && !flights_[released_].pin; released_++) {
      source.sent();
    }
    return true;
  }

  Result<std::size_t> fill(std::span<std::byte> room) {
    const std::size_t wrote = records_.copy(reinterpret_cast<char*>(room.data()), room.size(), records_written_);
    records_written_ += wrote;
    if (wrote == room.size() || payload_.finished()) return wrote;
    const memory::Pin pin = flights_.back().chunk->payload.grant->pin();
    if (!pin) return fail(Code::revoked, "the region was closed");
    return wrote + payload_.gather(room.subspan(wrote));
  }

  bool worth_locating(const Outgoing& chunk) const {
    const std::vector<memory::Run>& runs = chunk.payload.runs;
    if (method_ == Method::shared_memory || runs.size() > kMaxLocatedRuns) return false;
    std::uint64_t blocks = 0;
    for (const memory::Run& run : runs) blocks += run.count;
    // A lone channel is faster through the ring, where both its workers copy. With several, the sender's are spared.
    return method_ == Method::same_process ||
           (chunk.header.bytes / blocks >= kLeastAttachedBlockBytes && engine_.busy_host_senders > 1);
  }

  Result<bool> describe_on_host(Flight& flight) {
    const Payload& payload = flight.chunk->payload;
    memory::Pin pin = payload.grant->pin();
    if (!pin) return fail(Code::revoked, "the region was closed");
    if (!ring_->can_touch(payload.runs, false)) {
      return fail(Code::invalid_argument, "the local buffer is not readable host memory");
    }
    if (worth_locating(*flight.chunk) &&
        (method_ == Method::same_process || others_can_read(payload.runs[0].address))) {
      flight.pin = std::move(pin);
      append_chunk(RecordHead::Kind::located, flight.chunk->header, payload.runs);
    } else {
      append_chunk(RecordHead::Kind::carried, flight.chunk->header, {});
      payload_ = BlockCursor(payload.runs);
    }
    return true;
  }

  // False while a descriptor waits for its turn.
  Result<bool> describe_on_gpu(Flight& flight) {
    const Payload& payload = flight.chunk->payload;
    if (!flight.pin) flight.pin = payload.grant->pin();
    if (!flight.pin) return fail(Code::revoked, "the region was closed");
    if (payload.runs.size() > kMaxLocatedRuns) return refuse(flight, "a chunk lies in too many segments");
    if (!order_) {
      auto next = exports_->order_for(*flight.chunk);
      if (!next && next.error().code == Code::limit) return next.error();
      if (!next) return refuse(flight, next.error().message);
      order_ = *std::move(next);
    }
    if (!order_) {
      append_chunk(RecordHead::Kind::located, flight.chunk->header, payload.runs);
      return true;
    }
    if (order_->share && order_->share->descriptor) {
      RY_ASSIGN(const bool passed, ring_->pass(order_->share->descriptor));
      if (!passed) return false;
    }
    append_order(*order_);
    order_.reset();
    return true;
  }

  bool refuse(Flight& flight, std::string reason) {
    flight.pin = {};
    flight.unreachable = std::move(reason);
    return described_ = true;
  }

  template <class Head, class... Items>
  void append_record(RecordHead::Kind kind, const Head& head, std::span<const Items>... lists) {
    const RecordHead record{kind, static_cast<std::uint32_t>((sizeof head + ... + lists.size_bytes()))};
    append_plain(records_, std::span(&record, 1));
    append_plain(records_, std::span(&head, 1));
    (append_plain(records_, lists), ...);
  }

  void append_chunk(RecordHead::Kind kind, const wire::ChunkHeader& header, std::span<const memory::Run> runs) {
    const ChunkHead head{header.key, header.bytes, static_cast<std::uint32_t>(header.extents.size())};
    append_record(kind, head, std::span(header.extents), runs);
    described_ = true;
  }

  void append_order(const Exports::Order& order) {
    const MapHead head{order.key.second, order.bytes, order.key.first,
                       order.share && order.share->descriptor ? 1U : 0U};
    if (!order.share) return append_record(RecordHead::Kind::unmap, head);
    append_record(RecordHead::Kind::map, head, std::span<const char>(order.share->handle));
  }

  EngineState& engine_;
  std::shared_ptr<RailState> rail_;
  Hello hello_;
  std::optional<SharedRing> ring_;
  Status health_;
  bool knocked_ = false;
  bool opened_ = false;
  Method method_ = Method::shared_memory;
  std::optional<Exports> exports_;  // once welcomed

  std::deque<Flight> flights_;
  bool busy_ = false;
  std::size_t released_ = 0;  // of flights_, those that were reported as sent
  std::optional<Exports::Order> order_;
  std::string records_;
  std::size_t records_written_ = 0;
  bool described_ = false;  // records_ ends with the latest chunk's own
  BlockCursor payload_;

  Time last_moved_;
  Time last_review_;
  Time stopping_since_ = kNever;
};

}  // namespace

std::unique_ptr<Sender> make_sender(EngineState& engine, std::shared_ptr<RailState> rail) {
  return std::make_unique<LocalSender>(engine, std::move(rail));
}

}  // namespace railyard::transport::local
