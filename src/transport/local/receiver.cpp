// Takes the sender's records in order, and copies each chunk to its place while holding a pin of that.
//
// A sender in another process may withdraw its memory and reuse it at any time, and this process may stand still
// between any check and the read that follows. So the check comes after the read: such bytes go to a bounce buffer
// first, and on to their place only if the sender has still not withdrawn. GpuCopy does the same on a GPU.
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "transport/local/channel_acceptor.h"
#include "transport/local/gpu_copy.h"
#include "transport/local/mappings.h"

namespace railyard::transport::local {
namespace {

constexpr int kReadsInAPump = 4;
// Small enough to stay in a core's cache between the two copies.
constexpr std::size_t kHostBounceBytes = 512 * kKiB;

Error malformed_record() { return fail(Code::protocol, "a record in shared memory is malformed"); }

// False if `body` is too short.
template <class T>
bool take_plain(std::string_view& body, std::span<T> items) {
  if (body.size() < items.size_bytes()) return false;
  if (!items.empty()) std::memcpy(items.data(), body.data(), items.size_bytes());
  body.remove_prefix(items.size_bytes());
  return true;
}

class LocalReceiver final : public Receiver {
 public:
  LocalReceiver(EngineState& engine, std::shared_ptr<RailState> rail) : engine_(engine), rail_(std::move(rail)) {}

  int fd() const override { return accepted_ ? accepted_->ring.socket().get() : -1; }

  Status take_note(std::string_view /*note*/) override {
    if (!acceptor_) return fail(Code::protocol, "a channel's note came out of turn");
    RY_ASSIGN(accepted_, acceptor_->admit(engine_.most_direct));
    acceptor_.reset();
    const Welcome& welcome = accepted_->welcome;
    rail_->set_method(welcome.method, welcome.why_no_better);
    if (!rail_->gpus && welcome.method == Method::shared_memory && !engine_.fallback_logged.exchange(true)) {
      log(LogLevel::info, "the local transport moves host memory by {}", rail_->method());
    }
    return {};
  }

  Result<Activity> pump(ChunkSink& sink, Readiness readiness) override {
    if (!accepted_) return invite(sink);
    const auto activity = work(sink, readiness);
    return activity ? activity : ring().explain(activity.error());
  }

  Stopping stop() override {
    for (Chunk& chunk : chunks_) {
      if (chunk.copy && chunk.copy->busy()) return Stopping::pending;
    }
    chunks_.clear();
    if (accepted_) ring().stop_reading();
    return Stopping::fenced;
  }

 private:
  enum class Stage : std::uint8_t { head, body, mapping, placing, carrying, submitting };

  struct Chunk {
    const Payload* place = nullptr;
    Answer outcome = {};
    std::optional<GpuCopy> copy = {};
    bool taken = false;  // all but a GPU's part is done
  };

  SharedRing& ring() { return accepted_->ring; }
  bool from_here() const { return accepted_->welcome.method == Method::same_process; }

  Result<Activity> invite(ChunkSink& sink) {
    if (acceptor_) return Activity::idle;
    RY_ASSIGN(const Invitation invitation, acceptor_.emplace(rail_->by_path).invite());
    sink.send_note(wire::encode(invitation));
    return Activity::idle;
  }

  Result<Activity> work(ChunkSink& sink, Readiness readiness) {
    if (!std::exchange(welcomed_, true)) sink.send_note(wire::encode(accepted_->welcome));
    if (readiness.readable) RY_TRY(ring().listen());
    bool moved = settle(sink);
    for (int i = 0; i < kReadsInAPump; i++) {
      RY_ASSIGN(const bool stepped, step(sink));
      moved |= settle(sink) || stepped;
      if (!stepped) break;
    }
    const bool waits_here = stage_ == Stage::mapping || stage_ == Stage::placing || !chunks_.empty();
    if (moved || waits_here) ring().pulse();
    if (moved) return Activity::progress;
    // Half a carried chunk waits for the sender, which wakes this end.
    if (waits_here && !(stage_ == Stage::carrying && chunks_.size() == 1)) return Activity::polling;
    return ring().doze() ? Activity::idle : Activity::progress;
  }

  // Keeps the GPU's copies going, ends the chunks that are in place, and answers those that have a verdict.
  bool settle(ChunkSink& sink) {
    bool any = false;
    for (Chunk& chunk : chunks_) {
      if (chunk.copy) any |= chunk.copy->advance();
    }
    for (; ended_ < chunks_.size(); ended_++, any = true) {
      Chunk& chunk = chunks_[ended_];
      if (!chunk.taken || (chunk.copy && !chunk.copy->done())) break;
      if (chunk.copy) chunk.outcome.verdict = chunk.copy->verdict();
      chunk.copy.reset();
      sink.end(chunk.outcome.verdict);
    }
    if (reading_ && (ended_ == chunks_.size() || !rail_->gpus)) ring().stop_reading();
    reading_ &= ended_ < chunks_.size() && rail_->gpus;
    for (; ended_ > 0; ended_--, any = true) {
      const auto verdict = sink.take_verdict();
      if (!verdict) break;
      ring().answer({*verdict, std::move(chunks_.front().outcome.unreachable)});
      chunks_.pop_front();
    }
    ring().wake_other();
    return any;
  }

  // Takes one record as far as it can go. False if nothing moved.
  Result<bool> step(ChunkSink& sink) {
    bool moved = false;
    if (stage_ == Stage::head || stage_ == Stage::body) {
      RY_ASSIGN(moved, read_record());
    }
    if (stage_ == Stage::placing) {
      RY_ASSIGN(const bool placed, place_chunk(sink));
      moved |= placed;
    }
    if (stage_ == Stage::mapping) {
      RY_ASSIGN(const bool followed, follow_order());
      moved |= followed;
    }
    if (stage_ == Stage::carrying) moved |= carry();
    if (stage_ == Stage::submitting && chunks_.back().copy->reads_submitted()) moved = next_record();
    return moved;
  }

  bool next_record() {
    if (!chunks_.empty()) chunks_.back().taken = true;
    stage_ = Stage::head;
    record_.clear();
    return true;
  }

  // Everything is copied out before it is checked, since the sender could change it.
  bool fill_record(std::size_t bytes) {
    while (record_.size() < bytes) {
      const std::span arrived = ring().next_bytes();
      const std::size_t part = std::min(arrived.size(), bytes - record_.size());
      if (part == 0) return false;
      record_.append(reinterpret_cast<const char*>(arrived.data()), part);
      ring().advance(part);
    }
    return true;
  }

  Result<bool> read_record() {
    const std::size_t before = record_.size();
    if (stage_ == Stage::head) {
      if (!fill_record(sizeof head_)) return record_.size() > before;
      std::memcpy(&head_, record_.data(), sizeof head_);
      if (head_.body_bytes > kMaxBodyBytes || head_.kind > RecordHead::Kind::unmap) return malformed_record();
      stage_ = Stage::body;
    }
    if (!fill_record(sizeof head_ + head_.body_bytes)) return record_.size() > before;
    const std::string_view body = std::string_view(record_).substr(sizeof head_);
    RY_TRY(head_.kind >= RecordHead::Kind::map ? parse_order(body) : parse_chunk(body));
    return true;
  }

  Status parse_order(std::string_view body) {
    if (!rail_->gpus || !take_plain(body, std::span(&order_, 1))) return malformed_record();
    stage_ = Stage::mapping;
    if (head_.kind == RecordHead::Kind::unmap) return {};
    memory::Share share{std::string(body)};
    if (order_.has_descriptor != 0) {
      RY_ASSIGN(share.descriptor, ring().take_descriptor());
    }
    mapping_ = engine_.gpus.map(order_.device, std::move(share), order_.bytes, from_here());
    return {};
  }

  Result<bool> follow_order() {
    const MappingKey key{order_.device, order_.base};
    if (head_.kind == RecordHead::Kind::unmap) {
      if (ended_ < chunks_.size()) return false;
      imports_.remove(key);
    } else {
      if (mapping_.wait_for(Duration()) != std::future_status::ready) return false;
      auto mapped = std::exchange(mapping_, {}).get();
      if (!mapped && mapped.error().code == Code::limit) return mapped.error();
      RY_TRY(imports_.add(key, order_.bytes, std::move(mapped)));
    }
    return next_record();
  }

  Status parse_chunk(std::string_view body) {
    ChunkHead head;
    if (!take_plain(body, std::span(&head, 1)) || head.extents > wire::kMaxChunkExtents) return malformed_record();
    header_.key = head.key;
    header_.bytes = head.bytes;
    header_.extents.resize(head.extents);
    if (!take_plain(body, std::span(header_.extents))) return malformed_record();
    source_.resize(body.size() / sizeof(memory::Run));
    take_plain(body, std::span(source_));
    const bool sound =
        head_.kind == RecordHead::Kind::carried
            ? !rail_->gpus
            : (rail_->gpus || accepted_->welcome.method != Method::shared_memory) && runs_add_up(source_, head.bytes);
    if (!sound || chunks_.size() >= kWindowChunks) return malformed_record();
    stage_ = Stage::placing;
    return {};
  }

  Result<bool> place_chunk(ChunkSink& sink) {
    RY_ASSIGN(const Payload* const place, sink.begin(header_));
    if (place == nullptr) return false;
    Chunk& chunk = chunks_.emplace_back(Chunk{place});
    if (const memory::Pin pin = place->grant ? place->grant->pin() : memory::Pin(); !pin) {
      chunk.outcome.verdict = Code::revoked;
    } else if (!rail_->gpus && !ring().can_touch(place->runs, true)) {
      chunk.outcome.verdict = Code::invalid_argument;
    }
    if (head_.kind == RecordHead::Kind::carried) {
      stage_ = Stage::carrying;
      carry_bytes_ = header_.bytes;
      destination_ = BlockCursor(place->runs);
      return true;
    }
    if (chunk.outcome.verdict) return next_record();
    reading_ = true;
    if (!ring().start_reading()) {
      chunk.outcome.verdict = Code::revoked;
      return next_record();
    }
    const Status started = rail_->gpus ? start_on_gpu(chunk) : copy_on_host(chunk);
    if (!started && !rail_->gpus && started.error().code != Code::invalid_argument) return started.error();
    if (!started) chunk.outcome = {Code::unavailable, started.error().message};
    return stage_ == Stage::submitting || next_record();
  }

  Status copy_on_host(Chunk& chunk) {
    if (!from_here()) return copy_from_process(chunk);
    const memory::Pin pin = chunk.place->grant->pin();
    pin ? copy_blocks(chunk.place->runs, source_) : void(chunk.outcome.verdict = Code::revoked);
    return {};
  }

  // The destination is not pinned during a read, which may wait for the sender's page faults.
  Status copy_from_process(Chunk& chunk) {
    thread_local std::vector<std::byte> bounce(kHostBounceBytes);
    destination_ = BlockCursor(chunk.place->runs);
    for (BlockCursor source(source_); !source.finished() && !chunk.outcome.verdict;) {
      const auto bytes = read_blocks(accepted_->process, source, bounce);
      // A sender that has withdrawn may also have freed the memory, so a failed read is then nobody's fault.
      if (ring().withdrawn()) {
        chunk.outcome.verdict = Code::revoked;
      } else {
        RY_TRY(bytes);
        deliver(chunk, std::span(bounce).first(*bytes));
      }
    }
    return {};
  }

  // Copies a chunk's next bytes to their place in host memory.
  void deliver(Chunk& chunk, std::span<const std::byte> bytes) {
    const memory::Pin pin = chunk.place->grant->pin();
    pin ? void(destination_.scatter(bytes)) : void(chunk.outcome.verdict = Code::revoked);
  }

  Status start_on_gpu(Chunk& chunk) {
    const int device = chunk.place->grant->layout().device();
    std::vector<memory::Run> mapped;
    mapped.reserve(source_.size());
    RY_TRY(imports_.translate(device, source_, mapped));
    RY_ASSIGN(auto copier, engine_.gpus.copier(device));
    BouncePool* bounce = nullptr;
    if (!from_here()) {
      RY_ASSIGN(bounce, engine_.gpus.bounce_pool(device));
    }
    chunk.copy.emplace(std::move(copier), bounce, *chunk.place, std::move(mapped),
                       [this] { return ring().withdrawn(); });
    stage_ = Stage::submitting;
    return {};
  }

  bool carry() {
    std::span arrived = ring().next_bytes();
    arrived = arrived.first(std::min(arrived.size(), carry_bytes_));
    if (arrived.empty()) return false;
    if (!chunks_.back().outcome.verdict) deliver(chunks_.back(), arrived);
    ring().advance(arrived.size());
    carry_bytes_ -= arrived.size();
    return carry_bytes_ > 0 || next_record();
  }

  EngineState& engine_;
  std::shared_ptr<RailState> rail_;
  std::optional<ChannelAcceptor> acceptor_;
  std::optional<AcceptedSender> accepted_;
  bool welcomed_ = false;
  Imports imports_;
  std::deque<Chunk> chunks_;  // those that have been begun and not answered
  std::size_t ended_ = 0;     // and of those, the ones that the sink has been told of
  bool reading_ = false;      // the sender has been told that its memory is being read

  // The current record.
  Stage stage_ = Stage::head;
  std::string record_;
  RecordHead head_;
  MapHead order_;
  Gpus::Mapping mapping_;
  wire::ChunkHeader header_;
  std::vector<memory::Run> source_;
  BlockCursor destination_;
  std::size_t carry_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Receiver> make_receiver(EngineState& engine, std::shared_ptr<RailState> rail) {
  return std::make_unique<LocalReceiver>(engine, std::move(rail));
}

}  // namespace railyard::transport::local
