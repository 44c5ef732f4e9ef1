#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "transport/tcp/ends.h"
#include "transport/tcp/page_sender.h"

namespace railyard::transport::tcp {
namespace {

class TcpSender final : public Sender {
 public:
  explicit TcpSender(net::Connection connection) : connection_(std::move(connection)) {}

  int fd() const override { return connection_.socket.get(); }
  Stopping stop() override { return Stopping::fenced; }

  Result<Activity> pump(ChunkSource& source, Readiness readiness) override {
    if (!std::exchange(opened_, true)) source.opened();
    readable_ |= readiness.readable;
    writable_ |= readiness.writable;
    RY_ASSIGN(const bool heard, read_verdicts(source));
    RY_ASSIGN(const bool wrote, write_chunk(source));
    return heard || wrote ? Activity::progress : Activity::idle;
  }

 private:
  Result<bool> read_verdicts(ChunkSource& source) {
    if (!readable_) return false;
    std::array<char, 2048> bytes;
    const ssize_t got = recv(fd(), bytes.data(), bytes.size(), 0);
    if (got == 0) return fail(Code::unreachable, "the peer closed a channel");
    if (got < 0 && errno != EAGAIN) return fail_errno("a channel broke");
    readable_ = got == static_cast<ssize_t>(bytes.size());
    if (got < 0) return false;
    verdicts_.clear();
    RY_TRY(
        answers_.feed(connection_.ciphers->receiving, {bytes.data(), static_cast<std::size_t>(got)},
                      [this](std::string_view text) { verdicts_.insert(verdicts_.end(), text.begin(), text.end()); }));
    source.alive();
    for (const std::uint8_t byte : verdicts_) {
      if (byte == wire::kStillWorking) continue;
      if (unanswered_ == 0) return fail(Code::protocol, "the peer answered a chunk that was not sent");
      unanswered_--;
      source.finished(wire::byte_verdict(byte));
    }
    return true;
  }

  Result<bool> write_chunk(ChunkSource& source) {
    if (!writable_ || (chunk_ == nullptr && !start_chunk(source))) return false;
    if (!closing_chunk_) {
      RY_ASSIGN(const bool wrote, write_payload());
      if (pieces_.bytes() > 0) return wrote;
      if (chunk_->header.seal) return end_chunk(source);
      checksum_ = pieces_.payload_checksum();
      pieces_.add(&checksum_, sizeof checksum_);
      closing_chunk_ = true;
    }
    RY_ASSIGN(const std::size_t wrote, copy_out(pieces_.left(), 0));
    if (!count_written(wrote) || pieces_.bytes() > 0) return wrote > 0;
    return end_chunk(source);
  }

  bool end_chunk(ChunkSource& source) {
    chunk_ = nullptr;
    closing_chunk_ = false;
    unanswered_++;
    source.sent();
    return true;
  }

  bool start_chunk(ChunkSource& source) {
    chunk_ = source.next();
    if (chunk_ == nullptr) return false;
    frame_.clear();
    append_chunk_frame(connection_.ciphers->sending, chunk_->header, frame_);
    pieces_.clear();
    pieces_.add(frame_.data(), frame_.size());
    pieces_.add_payload(chunk_->payload.runs, !chunk_->header.seal);
    return true;
  }

  bool count_written(std::size_t bytes) {
    pieces_.consume(bytes);
    // A fault also cuts a write short, and only a refusal promises that the socket will say when it has room.
    return writable_ = bytes > 0;
  }

  // MSG_MORE keeps the last packet back, so that the checksum travels in it.
  Result<bool> write_payload() {
    const memory::Pin pin = chunk_->payload.grant->pin();
    if (!pin) return fail(Code::revoked, "the region was closed");
    const bool more = !chunk_->header.seal;
    const bool lend = chunk_->zero_copy && pages_.usable();
    RY_ASSIGN(const std::size_t wrote, lend ? send_pages(more) : copy_out(pieces_.left(), more ? MSG_MORE : 0));
    return count_written(wrote);
  }

  // The pieces are the frame, if some of it is left, and one slot.
  Result<std::size_t> send_pages(bool more) {
    const std::span<iovec> left = pieces_.left();
    RY_ASSIGN(const std::size_t framed, left.size() > 1 ? copy_out(left.first(1), MSG_MORE) : 0);
    if (left.size() > 1 && framed < left[0].iov_len) return framed;
    RY_ASSIGN(const std::size_t sent, pages_.send(fd(), left.back().iov_base, left.back().iov_len, more));
    return framed + sent;
  }

  Result<std::size_t> copy_out(std::span<iovec> pieces, int flags) const {
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    const ssize_t wrote = sendmsg(fd(), &message, MSG_NOSIGNAL | flags);
    if (wrote >= 0) return static_cast<std::size_t>(wrote);
    if (errno == EAGAIN) return 0;
    if (errno == EFAULT) return fail(Code::invalid_argument, "the local buffer is not readable host memory");
    return fail_errno("a channel broke");
  }

  net::Connection connection_;
  bool opened_ = false;
  bool readable_ = true;
  bool writable_ = true;
  const Outgoing* chunk_ = nullptr;
  std::string frame_;
  Pieces pieces_;
  bool closing_chunk_ = false;  // only its checksum is left to write
  std::uint64_t checksum_ = 0;
  PageSender pages_;
  wire::RecordReader answers_;
  std::vector<std::uint8_t> verdicts_;
  std::size_t unanswered_ = 0;
};

}  // namespace

void append_chunk_frame(wire::Cipher& cipher, const wire::ChunkHeader& header, std::string& out) {
  const std::size_t least_size = out.size() + kLeastFrameBytes;
  wire::append_records(cipher, wire::encode(header), out);
  out.resize(std::max(out.size(), least_size));
}

std::unique_ptr<Sender> make_sender(net::Connection connection) {
  return std::make_unique<TcpSender>(std::move(connection));
}

}  // namespace railyard::transport::tcp
