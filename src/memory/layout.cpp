#include "memory/layout.h"

#include <algorithm>

#include "base/error.h"
#include "memory/driver_gate.h"
#include "memory/page_probe.h"
#include "railyard/limits.h"

namespace railyard::memory {

Result<std::shared_ptr<Layout>> Layout::make(std::vector<Buffer> buffers) {
  if (buffers.size() > limits::kSegments) {
    return fail(Code::limit, "a region has at most {} segments, not {}", limits::kSegments, buffers.size());
  }
  auto layout = std::make_shared<Layout>();
  for (std::size_t i = 0; i < buffers.size(); i++) {
    Buffer& buffer = buffers[i];
    if (buffer.device < kHost) return fail(Code::invalid_argument, "{} is not a device number", buffer.device);
    if (buffer.bytes == 0) continue;
    if (buffer.data == nullptr) return fail(Code::invalid_argument, "buffer {} has {} bytes at null", i, buffer.bytes);
    if (layout->bytes_ > 0 && buffer.device != layout->device_) {
      return fail(Code::invalid_argument, "buffer {} is not where the others are: use a region for each device", i);
    }
    layout->segments_.push_back({static_cast<std::byte*>(buffer.data), layout->bytes_, buffer.bytes});
    std::uintptr_t end = 0;
    if (__builtin_add_overflow(reinterpret_cast<std::uintptr_t>(buffer.data), buffer.bytes, &end) ||
        __builtin_add_overflow(layout->bytes_, buffer.bytes, &layout->bytes_)) {
      return fail(Code::out_of_range, "the size of buffer {} overflows", i);
    }
    layout->device_ = buffer.device;
    layout->read_only_ |= buffer.read_only;
    if (buffer.owner) layout->owners_.push_back(std::move(buffer.owner));
  }
  return layout;
}

Layout::Layout() : pages_(std::make_unique<PageProbe>(*this)) {}

Layout::~Layout() { release_owners(); }

void Layout::release_owners() {
  if (released_.exchange(true) || owners_.empty()) return;
  DriverGate::instance().run_or_hand_off([owners = std::move(owners_)]() mutable { owners.clear(); });
}

const Layout::Segment* Layout::segment_at(std::uint64_t offset) const {
  const auto after = std::upper_bound(segments_.begin(), segments_.end(), offset,
                                      [](std::uint64_t at, const Segment& segment) { return at < segment.offset; });
  return &*(after - 1);
}

void Layout::resolve(Extent extent, std::vector<Run>& runs) const {
  while (extent.count > 0 && extent.bytes > 0) {
    const Segment* segment = segment_at(extent.offset);
    std::uint64_t within = extent.offset - segment->offset;
    std::uint64_t blocks = 1;
    if (const std::uint64_t room = segment->bytes - within; extent.bytes <= room) {
      const bool all = extent.count == 1 || extent.stride == 0;
      blocks = all ? extent.count : std::min(extent.count, (room - extent.bytes) / extent.stride + 1);
      runs.push_back({segment->address + within, extent.bytes, blocks, extent.stride});
    } else {
      for (std::uint64_t left = extent.bytes; left > 0; segment++, within = 0) {
        const std::uint64_t part = std::min(left, segment->bytes - within);
        runs.push_back({segment->address + within, part});
        left -= part;
      }
    }
    extent.count -= blocks;
    extent.offset += blocks * extent.stride;
  }
}

}  // namespace railyard::memory
