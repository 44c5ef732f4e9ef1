#include "base/checksum.h"
#include "transport/tcp/ends.h"

namespace railyard::transport::tcp {

void Pieces::clear() {
  pieces_.clear();
  first_ = bytes_ = payload_begin_ = payload_end_ = 0;
  checksum_ = 0;
}

void Pieces::add(void* data, std::size_t bytes) {
  pieces_.push_back({data, bytes});
  bytes_ += bytes;
}

void Pieces::add_payload(std::span<const memory::Run> runs, bool checksummed) {
  payload_begin_ = pieces_.size();
  for (const memory::Run& run : runs) {
    for (std::uint64_t i = 0; i < run.count; i++) add(run.address + i * run.stride, run.bytes);
  }
  payload_end_ = checksummed ? pieces_.size() : payload_begin_;
}

void Pieces::consume(std::size_t bytes) {
  bytes_ -= bytes;
  while (bytes > 0) {
    iovec& piece = pieces_[first_];
    const std::size_t part = std::min(bytes, piece.iov_len);
    if (first_ >= payload_begin_ && first_ < payload_end_) checksum_ = checksum(piece.iov_base, part, checksum_);
    piece = {static_cast<char*>(piece.iov_base) + part, piece.iov_len - part};
    first_ += piece.iov_len == 0 ? 1 : 0;
    bytes -= part;
  }
}

}  // namespace railyard::transport::tcp
