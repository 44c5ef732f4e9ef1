// Where a region's offsets are in memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/extent.h"
#include "railyard/buffer.h"
#include "railyard/result.h"

namespace railyard::memory {

class PageProbe;

/// Segments laid end to end. Any thread may read it.
class Layout {
 public:
  struct Segment {
    std::byte* address;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  /// Fails unless all the buffers are in one place: the host, or one GPU.
  static Result<std::shared_ptr<Layout>> make(std::vector<Buffer> buffers);

  Layout();
  ~Layout();

  std::uint64_t bytes() const { return bytes_; }
  int device() const { return device_; }
  /// The NUMA node of host memory, or -1. It is set before the layout is shared.
  int numa() const { return numa_; }
  void set_numa(int numa) { numa_ = numa; }
  bool read_only() const { return read_only_; }
  /// Whether it is the buffer of one send or receive, and no region. It is set before the layout is shared.
  bool single_use() const { return single_use_; }
  void set_single_use() { single_use_ = true; }
  /// Without the empty ones.
  const std::vector<Segment>& segments() const { return segments_; }

  /// `offset` is less than bytes().
  const Segment* segment_at(std::uint64_t offset) const;
  /// Appends the runs of an extent that has passed checked_size().
  void resolve(Extent extent, std::vector<Run>& runs) const;
  /// For host memory.
  PageProbe& pages() const { return *pages_; }

  /// Gives up the buffers' owners. Call it once nothing touches the memory. While a stream is held, their deleters
  /// run on another thread, since one that frees GPU memory waits for that stream.
  void release_owners();
  bool released() const { return released_; }

 private:
  std::vector<Segment> segments_;
  std::vector<std::shared_ptr<void>> owners_;
  std::unique_ptr<PageProbe> pages_;
  std::uint64_t bytes_ = 0;
  int device_ = kHost;
  std::atomic<bool> released_ = false;
  int numa_ = -1;
  bool read_only_ = false;
  bool single_use_ = false;
};

}  // namespace railyard::memory
