// The right to touch some memory, which can be taken back.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "memory/layout.h"
#include "railyard/region.h"

namespace railyard::memory {

class Grant;

/// Shows that a grant's memory is being touched. Whoever holds one for longer than a system call or a device copy
/// watches revoked(), and lets go in bounded time. The grant outlives it.
class Pin {
 public:
  Pin() = default;
  Pin(Pin&& other) noexcept : grant_(std::exchange(other.grant_, nullptr)) {}
  Pin& operator=(Pin&& other) noexcept {
    std::swap(grant_, other.grant_);
    return *this;
  }
  ~Pin();

  explicit operator bool() const { return grant_ != nullptr; }

 private:
  friend class Grant;
  explicit Pin(Grant* grant) : grant_(grant) {}
  Grant* grant_ = nullptr;
};

/// A region, a lease on one, or the destination of one read or receive. Any thread may call it.
class Grant {
 public:
  Grant(std::shared_ptr<Layout> layout, Access access) : layout_(std::move(layout)), access_(access) {}
  /// Ends with its parent, or before.
  Grant(std::shared_ptr<Grant> parent, Access access);
  /// Reaches only `view`, whose extents (checked, and none empty) count as laid end to end. So the peer that answers a
  /// read cannot write outside the read's spans.
  Grant(std::shared_ptr<Grant> parent, Access access, std::vector<Extent> view);

  Layout& layout() const { return *layout_; }
  const std::shared_ptr<Layout>& shared_layout() const { return layout_; }
  /// Null for a region or a message.
  const std::shared_ptr<Grant>& parent() const { return parent_; }
  /// Whether offsets mean something else here than in the layout.
  bool is_view() const { return !view_.empty(); }
  std::uint64_t bytes() const { return is_view() ? view_starts_.back() : layout_->bytes(); }
  bool allows(Access wanted) const { return (static_cast<int>(wanted) & ~static_cast<int>(access_)) == 0; }

  /// The bytes in `extents`, or nothing if one is out of range.
  std::optional<std::uint64_t> checked_size(std::span<const Extent> extents) const;
  /// Appends the runs of extents that have passed that check.
  void resolve(std::span<const Extent> extents, std::vector<Run>& runs) const;

  /// Empty once revoked.
  Pin pin();
  void revoke() { state_.fetch_or(kRevoked); }
  bool revoked() const { return (state_.load() & kRevoked) != 0 || (parent_ && parent_->revoked()); }
  /// Whether no pin is held. After revoke(), it stays so.
  bool quiet() const { return (state_.load() & ~kRevoked) == 0; }
  /// Call it after revoke().
  void wait_until_quiet() const;

 private:
  friend class Pin;
  static constexpr std::uint32_t kRevoked = 1U << 31;

  bool enter();
  void leave();
  void leave_this();
  void resolve_in_view(std::uint64_t offset, std::uint64_t bytes, std::vector<Run>& runs) const;

  std::shared_ptr<Layout> layout_;
  std::shared_ptr<Grant> parent_;
  Access access_;
  std::vector<Extent> view_;
  std::vector<std::uint64_t> view_starts_;  // one more than view_
  std::atomic<std::uint32_t> state_ = 0;    // kRevoked, and the number of pins
};

}  // namespace railyard::memory
