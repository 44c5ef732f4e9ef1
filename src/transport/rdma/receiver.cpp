// Gives each chunk its verdict. One that came with a header first gets its place from the engine, and is then copied
// there out of the landing buffer, or written there by the sender on a Clearance.
#include <sys/eventfd.h>

#include <bit>
#include <cstring>
#include <deque>

#include "base/error.h"
#include "base/random.h"
#include "memory/copier.h"
#include "railyard/limits.h"
#include "transport/rdma/exposure.h"
#include "transport/rdma/own_buffer.h"
#include "transport/rdma/slow_step.h"

namespace railyard::transport::rdma {
namespace {

constexpr std::chrono::milliseconds kSayAtWorkEvery(200);
constexpr std::size_t kMostOpenRequests = 64 * kWindowChunks;

wire::Verdict scatter(const std::byte* from, const Payload& payload) {
  const memory::Pin pin = payload.grant->pin();
  if (!pin) return Code::revoked;
  memory::copy_on_host(memory::plan_scatter(from, payload.runs));
  return {};
}

class RdmaReceiver final : public Receiver {
 public:
  RdmaReceiver(Nic& nic, const memory::KeyTable& keys, Fd bell) : nic_(nic), exposure_(nic, keys, std::move(bell)) {}

  int fd() const override { return exposure_.fd(); }

  // The engine asks this while it looks for the place of the first of `parcels_`. Only a message is written in place:
  // the region that a read fills need not be open to the peer's NIC.
  GpuRoute route_gpu_memory(const Payload& payload) override {
    if (parcels_.front().payload != nullptr) return GpuRoute::host_slot;
    return choose_gpu_route(nic_, payload, payload.grant->layout().single_use() && !too_scattered(payload));
  }

  // The sender may be frozen, with windows and Clearances in hand. Where closing the endpoint does not shut it out, the
  // pins and slots are kept until the keys that it knows are dead.
  Stopping stop() override {
    const Stopping closed = step_.close(endpoint_);
    if (closed == Stopping::pending || (closed == Stopping::fenced && nic_.domain().traits().closing_shuts_out))
      return closed;
    if (!dying_keys_) {
      exposure_.retire_keys(/*all=*/closed == Stopping::unfenced, dying_keys_.emplace());
      for (PlacedChunk& chunk : begun_) {
        const Stretches given = std::exchange(chunk.stretches, {});
        for (const auto& registered : given.owners) {
          if (chunk.stage == Stage::cleared) dying_keys_->push_back(nic_.registry().retire(registered));
        }
      }
    }
    return std::ranges::all_of(*dying_keys_, &std::weak_ptr<void>::expired) ? closed : Stopping::pending;
  }

  Status take_note(std::string_view bytes) override {
    auto note = wire::decode<Note>(bytes);
    if (!note || std::holds_alternative<Hello>(*note) == std::exchange(heard_, true)) return malformed_note();
    last_contact_ = Clock::now();
    return std::visit([this](auto& one) { return this->on(one); }, *note);
  }

  Result<Activity> pump(ChunkSink& sink, Readiness readiness) override {
    if (!heard_) return Activity::idle;
    if (step_.running()) return Activity::polling;
    RY_TRY(step_.outcome());
    const Time now = Clock::now();
    if (!header_cipher_) greet(sink, now);
    if (readiness.readable) exposure_.recall(sink);
    RY_TRY(exposure_.check_recalls(now));
    RY_TRY(exposure_.answer(sink));

    RY_ASSIGN(bool moved, collect(sink));
    RY_ASSIGN(const bool begun, begin_parcel(sink));
    RY_ASSIGN(const bool ended, end_chunks(sink, now));
    moved |= send_verdicts(sink) || begun || ended;
    const bool waits_here = exposure_.owes_answer() || !parcels_.empty() || !ended_.empty() ||
                            (!begun_.empty() && begun_.back().stage == Stage::registering);
    say_if_at_work(sink, waits_here, now);
    if (moved) {
      last_contact_ = now;
      return Activity::progress;
    }
    if (waits_here || !begun_.empty() || open_requests_ > 0 || now - last_contact_ < kStayAwake)
      return Activity::polling;
    return exposure_.recalling() ? Activity::waiting : Activity::idle;
  }

 private:
  struct ArrivedChunk {
    std::uint32_t sequence;
    wire::ChunkHeader header;
    const std::byte* payload;  // null if the header has come alone
  };
  enum class Stage : std::uint8_t { registering, cleared, flushing, whole };
  // A chunk for which the engine has found a place.
  struct PlacedChunk {
    std::uint32_t sequence;
    const Payload* place;
    Stage stage = Stage::whole;
    wire::Verdict failure = {};
    memory::Pin pin = {};
    Stretches stretches = {};
    Time give_up_at = kNever;
  };
  // Chunks whose bytes the NIC has, and a GPU may not have yet.
  struct Flush {
    std::vector<std::uint32_t> sequences;
    std::uint64_t bytes = 0;  // of those that came through a window
  };

  // A Clearance has room for a few stretches, and a GPU maps no memory in pieces of less than 2 MiB.
  static bool too_scattered(const Payload& payload) {
    const memory::Run& run = payload.runs.front();
    return payload.runs.size() > 1 || run.count > 1 || run.bytes > (std::tuple_size_v<Clearance> - 1) * 2 * kMiB;
  }

  Status equip(const Hello& peer) {
    RY_ASSIGN(endpoint_, nic_.open_endpoint(queue_pairs_));
    RY_ASSIGN(landing_, OwnBuffer::make(nic_.domain(), peer.landing_bytes,
                                        {.local_write = true, .remote_write = true, .relaxed_ordering = true}));
    RY_ASSIGN(outbox_, OwnBuffer::make(nic_.domain(), kInboxBytes, {}));
    return endpoint_->connect(peer.address);
  }

  void greet(Port& port, Time now) {
    Hello hello{.address = endpoint_->address(), .inbox = landing_.window(), .clears = nic_.clears()};
    fill_random(hello.header_key);
    header_cipher_.emplace(kHeaderCipher, hello.header_key);
    port.send_note(encode_note(hello));
    last_contact_ = now;
  }

  Status on(const Hello& hello) {
    const std::uint64_t bytes = hello.landing_bytes;
    if (bytes <= kScratchBytes || bytes > landing_bytes_for(limits::kMaxChunkBytes) ||
        hello.inbox.bytes != kInboxBytes) {
      return malformed_note();
    }
    peer_inbox_ = hello.inbox;
    step_.start([this, hello] { return equip(hello); });
    return {};
  }
  Status on(Ask& ask) { return exposure_.asked(std::move(ask)); }
  Status on(const Forget& forget) { return exposure_.forgotten(forget.key_id); }
  static Status on(const Answer& /*answer*/) { return malformed_note(); }
  static Status on(const Wake& /*wake*/) { return {}; }

  void submit(Request request) {
    open_requests_++;
    endpoint_->submit(std::move(request));
  }

  PlacedChunk* find_begun(std::uint32_t sequence) {
    const auto found = std::ranges::find(begun_, sequence, &PlacedChunk::sequence);
    return found != begun_.end() ? &*found : nullptr;
  }

  Result<bool> collect(ChunkSink& sink) {
    RY_ASSIGN(const Endpoint::Events* events, endpoint_->poll());
    open_requests_ -= events->completed.size();
    if (open_requests_ > kMostOpenRequests) return fail(Code::protocol, "the peer sends chunks, but takes no verdicts");
    for (const std::uint64_t tag : events->completed) {
      if (const auto flushed = flushes_.extract(tag)) settle(sink, flushed.mapped());
    }
    Flush arrived;
    std::set<int> gpus;
    for (const std::uint32_t signal : events->signals) {
      const auto arrival = std::bit_cast<Arrival>(signal);
      PlacedChunk* const cleared = arrival.parcel == 0 ? find_begun(arrival.sequence) : nullptr;
      if (cleared != nullptr ? cleared->stage != Stage::cleared : unanswered_++ >= kWindowChunks) {
        return fail(Code::protocol, "the peer has sent more chunks than its window holds");
      }
      if (arrival.parcel != 0) {
        RY_TRY(open_parcel(arrival));
        continue;
      }
      arrived.sequences.push_back(arrival.sequence);
      if (cleared != nullptr) {
        cleared->stage = Stage::flushing;
        gpus.insert(cleared->place->grant->layout().device());
      } else {
        arrived.bytes += arrival.detail + 1;
      }
    }
    // An arrival does not say through which window it came.
    if (arrived.bytes > 0) gpus.insert(exposure_.gpus().begin(), exposure_.gpus().end());
    flush(sink, std::move(arrived), gpus);
    return events->posted || !events->signals.empty();
  }

  void flush(ChunkSink& sink, Flush arrived, const std::set<int>& gpus) {
    std::vector<Operation> knocks;
    for (const int gpu : gpus) {
      if (const auto source = nic_.flush_source(gpu)) knocks.push_back(knock(*source, peer_inbox_));
    }
    if (knocks.empty()) return settle(sink, arrived);
    flushes_[++last_flush_] = std::move(arrived);
    submit({.operations = std::move(knocks), .tag = last_flush_});
  }

  void settle(ChunkSink& sink, const Flush& flushed) {
    if (flushed.bytes > 0) sink.landed(flushed.bytes);
    for (const std::uint32_t sequence : flushed.sequences) {
      PlacedChunk* const cleared = find_begun(sequence);
      cleared != nullptr ? void(cleared->stage = Stage::whole) : add_verdict(sequence, {});
    }
  }

  Status open_parcel(Arrival arrival) {
    std::string_view left(reinterpret_cast<const char*>(landing_.data()), landing_.bytes());
    left.remove_prefix(std::min<std::size_t>(arrival.detail * kParcelAlignment, left.size()));
    std::uint32_t length = 0;
    left.copy(reinterpret_cast<char*>(&length), sizeof length);
    const std::size_t head = parcel_padded(sizeof length + length);
    const bool fits = length <= wire::kMaxChunkHeaderBytes && head <= left.size();
    auto sealed = fits ? wire::decode<SealedHeader>(left.substr(sizeof length, length)) : std::nullopt;
    std::optional<wire::ChunkHeader> header;
    if (sealed && header_cipher_->open(sealed->text, sealed->number)) {
      sealed->text.resize(sealed->text.size() - wire::Cipher::kTagBytes);
      header = wire::decode<wire::ChunkHeader>(sealed->text);
    }
    if (!header || (!sealed->alone && header->bytes > left.size() - head)) {
      return fail(Code::protocol, "a chunk's header is malformed");
    }
    const auto* const payload = reinterpret_cast<const std::byte*>(left.data() + head);
    parcels_.push_back({arrival.sequence, *std::move(header), sealed->alone ? nullptr : payload});
    return {};
  }

  // One at a time, so that its verdict leaves before the next is copied.
  Result<bool> begin_parcel(ChunkSink& sink) {
    if (!begun_.empty() && begun_.back().stage == Stage::registering) return clear(begun_.back());
    if (parcels_.empty()) return false;
    const ArrivedChunk& parcel = parcels_.front();
    RY_ASSIGN(const Payload* place, sink.begin(parcel.header));
    if (place == nullptr) return false;
    PlacedChunk& chunk = begun_.emplace_back(PlacedChunk{parcel.sequence, place});
    if (place->grant && parcel.payload != nullptr) chunk.failure = scatter(parcel.payload, *place);
    if (place->grant && parcel.payload == nullptr) chunk.stage = Stage::registering;
    parcels_.pop_front();
    if (chunk.stage == Stage::registering) RY_TRY(clear(chunk));
    return true;
  }

  // False while the place is being registered.
  Result<bool> clear(PlacedChunk& chunk) {
    const Payload& place = *chunk.place;
    const memory::Layout& layout = place.grant->layout();
    const bool in_one_piece = place.runs.size() == 1 && place.runs.front().count == 1;
    if (!in_one_piece || (layout.single_use() ? layout.device() == kHost : place.grant->parent() != nullptr)) {
      return fail(Code::protocol, "a chunk for host memory has come without its payload");
    }
    chunk.pin = place.grant->pin();
    chunk.stretches = {};
    const Result<bool> ready = chunk.pin ? nic_.registry().locate(place.grant, place.runs, chunk.stretches)
                                         : fail(Code::revoked, "the receive has ended");
    if (!ready && ready.error().code == Code::revoked) {
      chunk = {.sequence = chunk.sequence, .place = chunk.place, .failure = Code::revoked};
      return true;
    }
    if (!ready) {
      // This closes the channel without blaming the rail. The next one stages the chunk, or has it sent in a parcel.
      nic_.warn_of_copying(ready.error());
      if (place.grant->layout().device() == kHost) nic_.stop_clearing();
      return Error{Code::limit, ready.error().message};
    }
    if (!*ready) return false;

    Clearance clearance{};
    if (chunk.stretches.list.size() > clearance.size()) return fail(Code::protocol, "a chunk has too many parts");
    std::ranges::transform(chunk.stretches.list, clearance.begin(), [](const LocalStretch& stretch) {
      return RemoteStretch{stretch.piece->remote_address(stretch.address), stretch.piece->registration.key,
                           stretch.bytes};
    });
    const std::size_t offset = chunk.sequence * sizeof clearance;
    std::memcpy(outbox_.data() + offset, &clearance, sizeof clearance);
    submit({.operations = {{outbox_.data() + offset, outbox_.descriptor(), peer_inbox_.address + offset,
                            peer_inbox_.key, sizeof clearance}},
            .signal = std::bit_cast<std::uint32_t>(Verdicts{chunk.sequence, 0, 0})});
    chunk.stage = Stage::cleared;
    return true;
  }

  // True if it has ended one.
  Result<bool> end_chunks(ChunkSink& sink, Time now) {
    const std::size_t before = begun_.size();
    while (!begun_.empty() && begun_.front().stage == Stage::whole) {
      const wire::Verdict failure = begun_.front().failure;
      ended_.push_back(begun_.front().sequence);
      begun_.pop_front();
      sink.end(failure);
    }
    // The sender may write a cleared place at any time, so only closing the endpoint can take it back.
    for (PlacedChunk& chunk : begun_) {
      if (!chunk.pin || !chunk.place->grant->revoked()) continue;
      chunk.give_up_at = std::min(chunk.give_up_at, now + kRecallTimeout);
      if (now >= chunk.give_up_at) return recall_overdue();
    }
    return begun_.size() < before;
  }

  void add_verdict(std::uint32_t sequence, wire::Verdict verdict) {
    unanswered_--;
    const Verdicts one{sequence, 1, wire::verdict_byte(verdict)};
    Verdicts* const last = verdicts_.empty() ? nullptr : &verdicts_.back();
    if (last != nullptr && last->verdict == one.verdict && last->count < kWindowChunks &&
        (last->first + last->count) % kSequenceNumbers == sequence) {
      last->count++;
    } else {
      verdicts_.push_back(one);
    }
  }

  // True if there were any.
  bool send_verdicts(ChunkSink& sink) {
    for (; !ended_.empty(); ended_.pop_front()) {
      const auto verdict = sink.take_verdict();
      if (!verdict) break;
      add_verdict(ended_.front(), *verdict);
    }
    const Operation byte = knock({outbox_.data() + kInboxBytes - kScratchBytes, outbox_.descriptor()}, peer_inbox_);
    for (const Verdicts& verdicts : verdicts_)
      submit({.operations = {byte}, .signal = std::bit_cast<std::uint32_t>(verdicts)});
    const bool any = !verdicts_.empty();
    verdicts_.clear();
    return any;
  }

  // While this side waits for a registration, a slot or its GPU, the rail is not at fault.
  void say_if_at_work(Port& port, bool at_work, Time now) {
    at_work_since_ = at_work ? std::min(at_work_since_, now) : kNever;
    if (!at_work || now - at_work_since_ < kSayAtWorkEvery) return;
    at_work_since_ = now;
    port.send_note(encode_note(Wake{}));
  }

  Nic& nic_;
  Exposure exposure_;
  OwnBuffer landing_;
  OwnBuffer outbox_;  // it mirrors the sender's inbox
  Window peer_inbox_;
  std::optional<wire::Cipher> header_cipher_;  // from the greeting on
  bool heard_ = false;
  Time last_contact_;
  Time at_work_since_ = kNever;
  std::size_t unanswered_ = 0;
  std::size_t open_requests_ = 0;
  // A chunk with a header passes through these three in turn.
  std::deque<ArrivedChunk> parcels_;
  std::deque<PlacedChunk> begun_;
  std::deque<std::uint32_t> ended_;  // the sequence numbers of those whose verdicts the sink owes
  std::vector<Verdicts> verdicts_;
  std::map<std::uint64_t, Flush> flushes_;  // by the tags of their requests, which no other request has
  std::uint64_t last_flush_ = 0;
  std::optional<std::vector<std::weak_ptr<void>>> dying_keys_;
  Nic::QueuePairs queue_pairs_{nullptr, {0}};
  std::unique_ptr<Endpoint> endpoint_;  // it closes before any memory is let go
  SlowStep step_;
};

}  // namespace

Result<std::unique_ptr<Receiver>> make_receiver(Nic& nic, const memory::KeyTable& keys) {
  Fd bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell) return fail_errno("cannot make an event descriptor");
  return std::unique_ptr<Receiver>(std::make_unique<RdmaReceiver>(nic, keys, std::move(bell)));
}

}  // namespace railyard::transport::rdma
