// Room in a buffer, given back in the order in which it was taken.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>

namespace railyard::transport::rdma {

class Ring {
 public:
  explicit Ring(std::size_t bytes) : bytes_(bytes) {}

  /// The offset of `bytes` in one piece, which is not 0, or nothing if there is no such room now.
  std::optional<std::size_t> take(std::size_t bytes) {
    // An empty ring starts over, where the caches are warm.
    std::size_t start = starts_.empty() ? 0 : end_;
    const bool wrapped = !starts_.empty() && end_ <= starts_.front();
    std::size_t limit = wrapped ? starts_.front() : bytes_;
    if (!wrapped && !starts_.empty() && bytes > limit - start) {
      start = 0;
      limit = starts_.front();
    }
    if (bytes > limit - start) return {};
    starts_.push_back(start);
    end_ = start + bytes;
    return start;
  }

  void give_back_oldest() { starts_.pop_front(); }

 private:
  std::size_t bytes_;
  std::deque<std::size_t> starts_;
  std::size_t end_ = 0;
};

}  // namespace railyard::transport::rdma
