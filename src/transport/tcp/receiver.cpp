#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/clock.h"
#include "base/error.h"
#include "transport/tcp/ends.h"

namespace railyard::transport::tcp {
namespace {

constexpr std::chrono::milliseconds kSignOfLifeEvery(200);
// A sender that reads no verdicts is served no further.
constexpr std::size_t kMostUnsentBytes = 65536;

class TcpReceiver final : public Receiver {
 public:
  explicit TcpReceiver(net::Connection connection)
      : connection_(std::move(connection)), frame_(kLeastFrameBytes, '\0') {}

  int fd() const override { return connection_.socket.get(); }
  Stopping stop() override { return Stopping::fenced; }

  Result<Activity> pump(ChunkSink& sink, Readiness readiness) override {
    readable_ |= readiness.readable;
    bool moved = false;
    if (!header_ && unsent_.size() < kMostUnsentBytes) {
      RY_ASSIGN(moved, read_frame());
    }
    if (header_ && payload_ == nullptr) RY_TRY(begin_payload(sink));
    if (payload_ != nullptr) {
      RY_ASSIGN(const bool read, read_payload(sink));
      moved |= read;
    }
    RY_TRY(answer(sink, moved));
    if (moved) return Activity::progress;
    return (header_ && payload_ == nullptr) || unanswered_ > 0 ? Activity::polling : Activity::idle;
  }

 private:
  Result<std::size_t> receive(std::span<iovec> pieces, std::size_t wanted, int flags = 0) {
    if (!readable_) return 0;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    // The sanitizers would take the bytes that MSG_TRUNC drops for bytes written to memory.
    const ssize_t got =
        flags == MSG_TRUNC ? syscall(SYS_recvmsg, fd(), &message, flags) : recvmsg(fd(), &message, flags);
    if (got == 0) return fail(Code::unreachable, "the peer closed a channel");
    if (got < 0 && errno == EFAULT) return fail(Code::invalid_argument, "the buffer is not writable host memory");
    if (got < 0 && errno != EAGAIN) return fail_errno("a channel broke");
    // A short read has emptied the socket, unless a fault cut it short; only the next call tells them apart.
    readable_ = got > 0 && (static_cast<std::size_t>(got) == wanted || payload_left_ > static_cast<std::size_t>(got));
    return static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  }

  Result<bool> read_frame() {
    if (frame_filled_ < frame_.size()) {
      iovec piece{frame_.data() + frame_filled_, frame_.size() - frame_filled_};
      RY_ASSIGN(const std::size_t got, receive({&piece, 1}, piece.iov_len));
      frame_filled_ += got;
      if (frame_filled_ < frame_.size()) return got > 0;
    }
    RY_ASSIGN(const std::size_t size, wire::record_bytes(frame_));
    if (size > frame_.size()) {
      frame_.resize(size);
      return read_frame();
    }
    RY_ASSIGN(const std::string_view text,
              wire::open_record(connection_.ciphers->receiving, std::span(frame_).first(size)));
    header_ = wire::decode<wire::ChunkHeader>(text);
    if (!header_) return fail(Code::protocol, "a chunk's header is malformed");
    frame_.resize(kLeastFrameBytes);
    frame_filled_ = 0;
    return true;
  }

  Status begin_payload(ChunkSink& sink) {
    RY_ASSIGN(payload_, sink.begin(*header_));
    if (payload_ == nullptr) return {};
    payload_left_ = header_->wire_bytes() + (header_->seal ? 0 : sizeof checksum_);
    failure_.reset();
    pieces_.clear();
    pieces_.add_payload(payload_->runs, !header_->seal);
    if (!header_->seal) pieces_.add(&checksum_, sizeof checksum_);
    pieces_.add(frame_.data(), frame_.size());
    return {};
  }

  Result<bool> read_payload(ChunkSink& sink) {
    RY_ASSIGN(const std::size_t got, payload_->grant && !failure_ ? read_in_place() : discard());
    if (got < payload_left_) {
      payload_left_ -= got;
      return got > 0 || readable_;
    }
    frame_filled_ = got - std::exchange(payload_left_, 0);
    if (payload_->grant && !failure_ && !header_->seal && checksum_ != pieces_.payload_checksum())
      failure_ = Code::corrupt;
    header_.reset();
    payload_ = nullptr;
    unanswered_++;
    sink.end(failure_);
    return true;
  }

  Result<std::size_t> read_in_place() {
    const memory::Pin pin = payload_->grant->pin();
    if (!pin) {
      failure_ = Code::revoked;
      return 0;
    }
    auto got = receive(pieces_.left(), pieces_.bytes());
    if (got) pieces_.consume(*got);
    if (got || got.error().code != Code::invalid_argument) return got;
    failure_ = Code::invalid_argument;
    return 0;
  }

  // With MSG_TRUNC the kernel drops the bytes and leaves the buffer alone.
  Result<std::size_t> discard() {
    iovec piece{nullptr, payload_left_};
    return receive({&piece, 1}, payload_left_, MSG_TRUNC);
  }

  Status answer(ChunkSink& sink, bool moved) {
    const bool at_work = unanswered_ > 0 || (header_ && (moved || payload_ == nullptr));
    std::string verdicts;
    for (; unanswered_ > 0; unanswered_--) {
      const auto verdict = sink.take_verdict();
      if (!verdict) break;
      verdicts.push_back(static_cast<char>(wire::verdict_byte(*verdict)));
    }
    if (verdicts.empty() && unsent_.empty() && at_work) {
      const Time now = Clock::now();
      if (quiet_since_ == kNever) quiet_since_ = now;
      if (now - quiet_since_ >= kSignOfLifeEvery) verdicts.push_back(static_cast<char>(wire::kStillWorking));
    }
    wire::append_records(connection_.ciphers->sending, verdicts, unsent_);
    if (unsent_.empty()) return {};
    quiet_since_ = kNever;
    const ssize_t wrote = send(fd(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (wrote < 0 && errno != EAGAIN) return fail_errno("a channel broke");
    unsent_.erase(0, std::max<ssize_t>(wrote, 0));
    return {};
  }

  net::Connection connection_;
  bool readable_ = true;
  std::string frame_;
  std::size_t frame_filled_ = 0;
  std::optional<wire::ChunkHeader> header_;
  const Payload* payload_ = nullptr;
  std::size_t payload_left_ = 0;  // with its checksum
  std::uint64_t checksum_ = 0;
  Pieces pieces_;  // the payload, its checksum, and the start of the next frame
  wire::Verdict failure_;
  std::size_t unanswered_ = 0;
  std::string unsent_;  // records of verdicts
  Time quiet_since_ = kNever;
};

}  // namespace

std::unique_ptr<Receiver> make_receiver(net::Connection connection) {
  return std::make_unique<TcpReceiver>(std::move(connection));
}

}  // namespace railyard::transport::tcp
