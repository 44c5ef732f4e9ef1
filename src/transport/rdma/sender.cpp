// Submits the requests of each chunk, and finishes the chunks in order, although neither the completions nor the
// verdicts come in order.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>

#include "base/error.h"
#include "transport/rdma/planner.h"
#include "transport/rdma/slow_step.h"

namespace railyard::transport::rdma {
namespace {

// The first probe also makes the connection, so only the later ones show the round trip.
constexpr int kProbes = 3;
constexpr std::chrono::microseconds kSpinForProbe(100);
constexpr std::chrono::microseconds kProbePause(200);

class RdmaSender final : public Sender {
 public:
  explicit RdmaSender(const SenderSetup& setup) : setup_(setup) {}

  GpuRoute route_gpu_memory(const Payload& payload) override {
    return choose_gpu_route(setup_.nic, payload, !memory::too_fine(payload.runs, kLeastGpuBlockBytes));
  }

  Stopping stop() override {
    step_.cancel();
    return step_.close(endpoint_);
  }

  Status take_note(std::string_view bytes) override {
    auto note = wire::decode<Note>(bytes);
    if (!note || !(std::holds_alternative<Hello>(*note) ? stage_ == Stage::greeted : stage_ > Stage::greeted))
      return malformed_note();
    return std::visit([this](auto& one) { return this->on(one); }, *note);
  }

  Result<Activity> pump(ChunkSource& source, Readiness /*readiness*/) override {
    if (stage_ != Stage::open) return advance_opening(source);
    RY_TRY(plan_chunks(source));
    // The pin is held over the network, so only closing the endpoint lets the region's owner go on.
    if (std::ranges::any_of(flights_, [](const Flight& flight) { return flight.chunk->payload.grant->revoked(); })) {
      return fail(Code::revoked, "the region was closed");
    }
    const bool busy = !flights_.empty() || unplanned_ != nullptr;
    if (busy) RY_TRY(collect(source));
    retire(source);
    confirm_forgotten(source);
    if (busy) keep_in_touch(source);
    if (std::exchange(moved_, false)) return Activity::progress;
    return busy ? Activity::polling : Activity::idle;
  }

 private:
  enum class Stage : std::uint8_t { fresh, equipping, greeted, probing, open };
  struct Flight {
    const Outgoing* chunk;
    ChunkPlan plan;
    std::uint64_t tag;
    int open_requests = 0;
    bool awaits_verdict = false;
    /// Of a read into a GPU that needs one, until it is submitted.
    std::optional<LocalStretch> flush = {};
  };

  Result<Activity> advance_opening(ChunkSource& source) {
    if (stage_ == Stage::probing) keep_in_touch(source);
    if (step_.running()) return Activity::polling;
    RY_TRY(step_.outcome());
    if (stage_ == Stage::greeted) return Activity::idle;
    if (stage_ == Stage::fresh) {
      stage_ = Stage::equipping;
      step_.start([this] { return equip(); });
    } else if (stage_ == Stage::equipping) {
      stage_ = Stage::greeted;
      source.send_note(encode_note(Hello{endpoint_->address(), inbox_.window(), outbox_.bytes()}));
    } else {
      stage_ = Stage::open;
      source.measured(round_trip_);
      source.opened();
    }
    return Activity::progress;
  }

  Status equip() {
    const Domain& domain = setup_.nic.domain();
    RY_ASSIGN(endpoint_, setup_.nic.open_endpoint(queue_pairs_));
    RY_ASSIGN(inbox_, OwnBuffer::make(domain, kInboxBytes, {.local_write = true, .remote_write = true}));
    RY_ASSIGN(outbox_, OwnBuffer::make(domain, landing_bytes_for(setup_.chunk_bytes), {.relaxed_ordering = true}));
    return {};
  }

  // Proves the rail, and measures its round trip.
  Status probe(const std::string& address) {
    RY_TRY(endpoint_->connect(address));
    for (int i = 0; i < kProbes; i++) {
      const Time start = Clock::now();
      endpoint_->submit({{knock({outbox_.data(), outbox_.descriptor()}, peer_inbox_)}});
      for (;;) {
        if (step_.cancelled()) return {};
        RY_ASSIGN(const Endpoint::Events* events, endpoint_->poll());
        if (!events->completed.empty()) break;
        if (Clock::now() - start > kSpinForProbe) std::this_thread::sleep_for(kProbePause);
      }
      round_trip_ = std::min<Duration>(round_trip_, Clock::now() - start);
    }
    return {};
  }

  Status on(const Hello& hello) {
    if (hello.inbox.bytes != outbox_.bytes()) return malformed_note();
    peer_inbox_ = hello.inbox;
    planner_.emplace(setup_, outbox_, hello, endpoint_->max_operation_bytes());
    stage_ = Stage::probing;
    peer_at_work_ = true;  // The rail's trial begins now.
    step_.start([this, address = hello.address] { return probe(address); });
    return {};
  }
  Status on(Answer& answer) { return planner_->answered(std::move(answer)); }
  Status on(const Forget& forget) {
    planner_->forget(forget.key_id);
    forgetting_.push_back(forget.key_id);
    return {};
  }
  static Status on(const Ask& /*ask*/) { return malformed_note(); }
  Status on(const Wake& /*wake*/) {
    peer_at_work_ = true;
    return {};
  }

  void submit(Flight& flight, Request request) {
    request.tag = flight.tag;
    flight.open_requests++;
    endpoint_->submit(std::move(request));
    moved_ = true;
  }

  Status plan_chunks(ChunkSource& source) {
    while (flights_.size() < kWindowChunks) {
      if (unplanned_ == nullptr) unplanned_ = source.next();
      if (unplanned_ == nullptr) break;
      RY_ASSIGN(std::optional<ChunkPlan> plan, planner_->plan(*unplanned_, source));
      if (!plan) break;
      const std::uint64_t tag = first_tag_ + flights_.size();
      start(flights_.emplace_back(Flight{std::exchange(unplanned_, nullptr), *std::move(plan), tag}));
      moved_ = true;
    }
    return {};
  }

  void start(Flight& flight) {
    ChunkPlan& plan = flight.plan;
    if (plan.operations.empty()) return;
    if (flight.chunk->pull) {
      flight.flush = setup_.nic.flush_source(flight.chunk->payload.grant->layout().device());
      return submit(flight, {.operations = std::move(plan.operations), .read = true});
    }
    flight.awaits_verdict = true;
    plan.arrival.sequence = next_sequence_++ % kSequenceNumbers;
    unanswered_[plan.arrival.sequence] = &flight;
    submit(flight, {.operations = std::move(plan.operations), .signal = std::bit_cast<std::uint32_t>(plan.arrival)});
  }

  Status collect(ChunkSource& source) {
    RY_ASSIGN(const Endpoint::Events* events, endpoint_->poll());
    moved_ |= events->posted || events->acknowledged || !events->signals.empty();
    for (const std::uint64_t tag : events->completed) {
      Flight& flight = flights_[tag - first_tag_];
      flight.open_requests--;
      if (const auto flush = std::exchange(flight.flush, std::nullopt)) submit(flight, {{knock(*flush, peer_inbox_)}});
    }
    for (const std::uint32_t signal : events->signals) {
      last_contact_ = Clock::now();
      const auto verdicts = std::bit_cast<Verdicts>(signal);
      RY_TRY(verdicts.count == 0 ? take_clearance(verdicts.first % kSequenceNumbers) : take_verdicts(verdicts));
    }
    // A verdict is a sign of life in itself.
    if (events->acknowledged && events->signals.empty()) source.alive();
    return {};
  }

  static Error out_of_turn() { return {Code::protocol, "the peer answered a chunk that was not sent"}; }

  Status take_clearance(std::uint32_t sequence) {
    Flight* const flight = unanswered_[sequence];
    if (flight == nullptr || !std::exchange(flight->plan.awaits_clearance, false)) return out_of_turn();
    Clearance clearance;
    std::memcpy(&clearance, inbox_.data() + sequence * sizeof clearance, sizeof clearance);
    RY_ASSIGN(auto operations, planner_->deliver(flight->plan, clearance));
    const Arrival arrival{.sequence = sequence, .detail = flight->chunk->header.bytes - 1};
    submit(*flight, {.operations = std::move(operations), .signal = std::bit_cast<std::uint32_t>(arrival)});
    return {};
  }

  Status take_verdicts(Verdicts verdicts) {
    for (std::uint32_t i = 0; i < verdicts.count; i++) {
      Flight* flight = std::exchange(unanswered_[(verdicts.first + i) % kSequenceNumbers], nullptr);
      if (flight == nullptr || (flight->plan.awaits_clearance && verdicts.verdict == 0)) return out_of_turn();
      flight->awaits_verdict = false;
      flight->plan.refusal = wire::byte_verdict(verdicts.verdict);
    }
    return {};
  }

  void retire(ChunkSource& source) {
    for (; !flights_.empty(); first_tag_++) {
      Flight& oldest = flights_.front();
      if (oldest.awaits_verdict || oldest.open_requests > 0) break;
      planner_->release(oldest.plan);
      const wire::Verdict verdict = oldest.plan.refusal;
      std::optional<std::string> unreachable = std::move(oldest.plan.unreachable);
      flights_.pop_front();
      unreachable ? source.unreachable(*std::move(unreachable)) : source.finished(verdict);
      moved_ = true;
    }
  }

  void confirm_forgotten(Port& port) {
    std::erase_if(forgetting_, [&](std::uint64_t key_id) {
      const auto uses_it = [&](const Flight& flight) { return flight.chunk->header.key.id == key_id; };
      if (std::ranges::any_of(flights_, uses_it)) return false;
      port.send_note(encode_note(Forget{key_id}));
      return true;
    });
  }

  // Posting has the engine's deadline: a library that refuses for ever shows no life, and the channel fails.
  void keep_in_touch(ChunkSource& source) {
    if (std::exchange(peer_at_work_, false)) source.alive();
    const Time now = Clock::now();
    if (now - last_contact_ < kStayAwake / 3) return;
    last_contact_ = now;
    source.send_note(encode_note(Wake{}));
    if (flights_.empty() && planner_->registering()) source.alive();
  }

  SenderSetup setup_;
  OwnBuffer inbox_;
  OwnBuffer outbox_;
  Window peer_inbox_;
  std::optional<Planner> planner_;  // from the peer's Hello on
  Stage stage_ = Stage::fresh;
  Duration round_trip_ = Duration::max();
  bool moved_ = false;
  bool peer_at_work_ = false;
  Time last_contact_;

  const Outgoing* unplanned_ = nullptr;
  std::deque<Flight> flights_;
  std::uint64_t first_tag_ = 0;  // of flights_.front()
  std::uint32_t next_sequence_ = 0;
  std::array<Flight*, kSequenceNumbers> unanswered_{};
  std::vector<std::uint64_t> forgetting_;
  Nic::QueuePairs queue_pairs_{nullptr, {0}};
  std::unique_ptr<Endpoint> endpoint_;  // it closes before any memory is let go
  SlowStep step_;
};

}  // namespace

std::unique_ptr<Sender> make_sender(const SenderSetup& setup) { return std::make_unique<RdmaSender>(setup); }

}  // namespace railyard::transport::rdma
