#include "transport/rdma/windows.h"

#include <algorithm>

namespace railyard::transport::rdma {
namespace {

// The peer does not say when such a key ends, and forgetting one only costs a question.
constexpr std::size_t kMostObstacles = 1024;

}  // namespace

void Windows::learn(const memory::Key& key, bool pull, const Answer& answer) {
  const Name name{key.id, key.secret, pull};
  for (const Window& window : answer.windows) windows_[name][window.offset] = window;
  if (answer.obstacle.empty()) return;
  if (obstacles_.size() == kMostObstacles) obstacles_.erase(obstacles_.begin());
  obstacles_[name] = printable(answer.obstacle.substr(0, 1000));
}

void Windows::forget(std::uint64_t key_id) {
  auto at = windows_.lower_bound({key_id, {}, false});
  while (at != windows_.end() && std::get<0>(at->first) == key_id) at = windows_.erase(at);
}

const std::string* Windows::obstacle(const memory::Key& key, bool pull) const {
  const auto found = obstacles_.find({key.id, key.secret, pull});
  return found == obstacles_.end() ? nullptr : &found->second;
}

bool Windows::locate(const wire::ChunkHeader& chunk, bool pull, std::vector<RemoteStretch>& stretches) const {
  const auto known = windows_.find({chunk.key.id, chunk.key.secret, pull});
  if (known == windows_.end()) return false;
  stretches.clear();
  for (const memory::Extent& extent : chunk.extents) {
    for (std::uint64_t block = 0; block < extent.count; block++) {
      std::uint64_t offset = extent.offset + block * extent.stride;
      for (std::uint64_t left = extent.bytes; left > 0;) {
        const auto after = known->second.upper_bound(offset);
        if (after == known->second.begin()) return false;
        const Window& window = std::prev(after)->second;
        const std::uint64_t within = offset - window.offset;
        if (within >= window.bytes) return false;
        const std::uint64_t bytes = std::min(left, window.bytes - within);
        stretches.push_back({window.address + within, window.key, bytes});
        offset += bytes;
        left -= bytes;
      }
    }
  }
  return true;
}

}  // namespace railyard::transport::rdma
