#include "transport/rdma/registry.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/error.h"
#include "base/thread.h"

namespace railyard::transport::rdma {
namespace {

// A registration keeps a GPU's memory allocated even after the program has freed it, so that must be noticed soon.
constexpr std::chrono::milliseconds kCheckAllocationsEvery(50);
// An allocator that runs out frees its cache and tries again at once, which is too soon for that check.
constexpr std::chrono::seconds kKeepIdleAllocationsFor(5);
constexpr std::size_t kMostAllocations = 4096;
constexpr std::chrono::seconds kRetryPostponedAfter(1);

struct Range {
  std::byte* start;
  std::byte* end;
};

// Segments that only touch stay apart: they may be separate allocations of a GPU.
std::vector<Range> ranges_of(const memory::Layout& layout) {
  std::vector<Range> all;
  for (const auto& segment : layout.segments()) all.push_back({segment.address, segment.address + segment.bytes});
  std::ranges::sort(all, {}, &Range::start);
  std::vector<Range> merged;
  for (const Range& range : all) {
    if (merged.empty() || range.start >= merged.back().end) merged.push_back(range);
    merged.back().end = std::max(merged.back().end, range.end);
  }
  return merged;
}

Result<memory::Origin> origin_of(int device, const std::byte* address) {
  RY_ASSIGN(memory::Device* const gpu, memory::devices().open(device));
  return gpu->sharing().locate(address);
}

Error region_closed() { return {Code::revoked, "the region was closed"}; }

Error driver_blocked() { return {Code::unavailable, "the GPU's driver is blocked behind a held stream"}; }

}  // namespace

class Registered {
 public:
  Registered(const std::vector<Range>& ranges, int on, Rights allowed) : device(on), rights(allowed) {
    for (const Range& range : ranges) {
      for (std::byte* start = range.start; start < range.end; start = bounds.back().end) {
        bounds.push_back({start, start + std::min<std::uint64_t>(range.end - start, kPieceBytes)});
      }
    }
    pieces = std::vector<std::atomic<Piece*>>(bounds.size());
  }
  Registered(const Registered&) = delete;
  Registered& operator=(const Registered&) = delete;
  ~Registered() {
    for (const auto& piece : pieces) delete piece.load();
  }

  bool spans(const std::byte* address) const { return address >= bounds.front().start && address < bounds.back().end; }
  std::size_t index_of(const std::byte* address) const {
    return std::ranges::upper_bound(bounds, address, {}, &Range::start) - bounds.begin() - 1;
  }
  /// Whether its memory has been withdrawn or freed. Without an answer from the driver, it has not.
  bool gone() const {
    if (region) return region->revoked();
    const auto now = origin_of(device, origin.base);
    return now ? *now != origin : now.error().code != Code::unavailable;
  }

  const int device;
  const Rights rights;
  std::vector<Range> bounds;                // of the pieces, ascending
  std::vector<std::atomic<Piece*>> pieces;  // null until one is needed
  std::shared_ptr<memory::Grant> region;
  memory::Pin pin;
  memory::Origin origin;  // in place of a region
  std::atomic<bool> retired = false;
  const std::shared_ptr<void> keys_alive = std::make_shared<bool>();
};

Registry::~Registry() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  closing_changed_.notify_all();
  lock.unlock();
  watcher_.stop();
  regions_.clear();
  allocations_.clear();
  jobs_.stop();
}

// It may be the last to hold a region, and so a user's buffer.
std::shared_ptr<Registered> Registry::share(std::unique_ptr<Registered> made) {
  return {made.release(),
          [this](Registered* unused) { jobs_.add([unused] { as_io_thread([unused] { delete unused; }); }); }};
}

Result<std::shared_ptr<Registered>> Registry::region_of(const std::shared_ptr<memory::Grant>& grant) {
  const std::lock_guard lock(mutex_);
  if (grant->revoked()) return region_closed();
  const memory::Layout& layout = grant->layout();
  if (const auto known = regions_.find(&layout); known != regions_.end()) return known->second;

  RY_TRY(jobs_.start());
  std::shared_ptr<memory::Grant> region = grant;
  while (region->parent()) region = region->parent();
  auto made = std::make_unique<Registered>(ranges_of(layout), layout.device(),
                                           Rights{.local_write = !layout.read_only(),
                                                  .remote_write = region->allows(Access::write),
                                                  .remote_read = region->allows(Access::read),
                                                  .relaxed_ordering = true});
  made->pin = region->pin();
  if (!made->pin) return region_closed();
  made->region = std::move(region);
  return regions_[&layout] = share(std::move(made));
}

Result<std::shared_ptr<Registered>> Registry::allocation_at(int device, const std::byte* address) {
  RY_ASSIGN(const memory::Origin origin, origin_of(device, address));
  RY_TRY(jobs_.start());
  std::unique_lock lock(mutex_);
  CachedAllocation& cached = allocations_[origin.base];
  cached.last_used = Clock::now();
  if (cached.registered && cached.registered->origin == origin) return cached.registered;

  auto* const start = const_cast<std::byte*>(origin.base);
  auto made = std::make_unique<Registered>(std::vector<Range>{{start, start + origin.bytes}}, device,
                                           Rights{.local_write = true, .remote_write = true, .relaxed_ordering = true});
  made->origin = origin;
  std::shared_ptr<Registered> registered = cached.registered = share(std::move(made));
  if (allocations_.size() > kMostAllocations) {
    allocations_.erase(std::ranges::min_element(allocations_, {}, [](auto& entry) { return entry.second.last_used; }));
  }
  const bool watched = std::exchange(watching_, true);
  lock.unlock();
  if (!watched) watcher_.add([this] { drop_unused_allocations(); });
  return registered;
}

void Registry::drop_unused_allocations() {
  std::unique_lock lock(mutex_);
  while (!allocations_.empty() &&
         !closing_changed_.wait_for(lock, kCheckAllocationsEvery, [this] { return closing_; })) {
    std::erase_if(allocations_, [now = Clock::now()](const auto& entry) {
      return now - entry.second.last_used > kKeepIdleAllocationsFor;
    });
    std::vector<std::shared_ptr<Registered>> freed;
    for (const auto& [start, cached] : allocations_) freed.push_back(cached.registered);
    lock.unlock();
    std::erase_if(freed, [](const auto& registered) { return !registered->gone(); });
    lock.lock();
    for (const auto& registered : freed) {
      const auto found = allocations_.find(registered->origin.base);
      if (found != allocations_.end() && found->second.registered == registered) allocations_.erase(found);
    }
  }
  watching_ = false;
}

// Null while it is being registered.
Result<const Piece*> Registry::piece_at(const std::shared_ptr<Registered>& owner, std::byte* address) {
  const std::size_t index = owner->index_of(address);
  Piece* piece = owner->pieces[index];
  if (piece == nullptr) {
    const Range& range = owner->bounds[index];
    std::unique_ptr<Piece> made(new Piece{range.start, static_cast<std::uint64_t>(range.end - range.start)});
    if (owner->pieces[index].compare_exchange_strong(piece, made.get())) register_piece(owner, *made.release());
    return nullptr;
  }
  Piece::State state = piece->state;
  if (state == Piece::State::ready) return piece;
  if (state == Piece::State::failed) return piece->failure.value();
  if (state == Piece::State::postponed) {
    if (Clock::now() < piece->postponed_until.load()) return driver_blocked();
    if (piece->state.compare_exchange_strong(state, Piece::State::pending)) register_piece(owner, *piece);
  }
  return nullptr;
}

void Registry::register_piece(const std::shared_ptr<Registered>& owner, Piece& piece) {
  jobs_.add([this, owner, &piece] {
    Result<Registration> made = region_closed();
    if (!owner->gone()) {
      made =
          register_range(domain_, {piece.start, piece.bytes, owner->device}, owner->rights, export_from(owner->device));
    }
    // An allocation is not pinned, so other memory may have taken its place meanwhile.
    if (made && owner->gone()) made = region_closed();
    if (made) {
      piece.registration = *std::move(made);
      piece.state = Piece::State::ready;
    } else if (made.error().code == Code::unavailable) {
      piece.postponed_until = Clock::now() + kRetryPostponedAfter;
      piece.state = Piece::State::postponed;
    } else {
      piece.failure = made.error();
      piece.state = Piece::State::failed;
    }
  });
}

Result<bool> Registry::locate(const std::shared_ptr<memory::Grant>& grant, std::span<const memory::Run> runs,
                              Stretches& found) {
  const memory::Layout& layout = grant->layout();
  const std::size_t earlier_owners = found.owners.size();
  bool ready = true;
  const Piece* piece = nullptr;
  for (const memory::Run& run : runs) {
    for (std::uint64_t block = 0; block < run.count; block++) {
      std::byte* at = run.address + block * run.stride;
      for (std::byte* const end = at + run.bytes; at < end;) {
        if (found.owners.size() == earlier_owners || !found.owners.back()->spans(at)) {
          RY_ASSIGN(auto owner, layout.single_use() ? allocation_at(layout.device(), at) : region_of(grant));
          found.owners.push_back(std::move(owner));
        }
        const std::shared_ptr<Registered>& owner = found.owners.back();
        if (piece == nullptr || !piece->holds(at)) {
          RY_ASSIGN(piece, piece_at(owner, at));
        }
        if (piece == nullptr) {
          ready = false;
          at = owner->bounds[owner->index_of(at)].end;
          continue;
        }
        const auto bytes = static_cast<std::uint64_t>(std::min(end, piece->start + piece->bytes) - at);
        found.list.push_back({at, piece->registration.descriptor, bytes, piece});
        at += bytes;
      }
    }
  }
  return ready;
}

void Registry::register_ahead(const std::shared_ptr<memory::Grant>& region) {
  // Whoever needs the memory later gets the errors.
  const auto owner = region_of(region);
  if (!owner) return;
  for (const Range& range : (*owner)->bounds) (void)piece_at(*owner, range.start);
}

Status Registry::register_now(const std::shared_ptr<memory::Grant>& region) {
  register_ahead(region);
  jobs_.run([] { return true; }).wait();
  RY_ASSIGN(const auto owner, region_of(region));
  for (const Range& range : owner->bounds) RY_TRY(piece_at(owner, range.start));
  return {};
}

const Piece* Registry::ready_piece(const Registered& owner, const std::byte* address) {
  const Piece* const piece = owner.pieces[owner.index_of(address)];
  return piece != nullptr && piece->state == Piece::State::ready ? piece : nullptr;
}

std::weak_ptr<void> Registry::retire(const std::shared_ptr<Registered>& registered) {
  const std::lock_guard lock(mutex_);
  registered->retired = true;
  std::erase_if(regions_, [&](const auto& entry) { return entry.second == registered; });
  std::erase_if(allocations_, [&](const auto& entry) { return entry.second.registered == registered; });
  for (const int event_fd : subscribers_) eventfd_write(event_fd, 1);
  return registered->keys_alive;
}

bool Registry::is_retired(const Registered& registered) { return registered.retired; }

void Registry::revoked(const memory::Grant& grant) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(&grant.layout());
  if (found == regions_.end()) return;
  const bool closed = found->second->gone();
  if (closed) regions_.erase(found);
  // A read's own key is a view, and no window is ever opened to one.
  if (grant.is_view() && !closed) return;
  for (const int event_fd : subscribers_) eventfd_write(event_fd, 1);
}

void Registry::map_by_pcie(int device) {
  const std::lock_guard lock(mutex_);
  mapped_by_pcie_.insert(device);
}

GpuExport Registry::export_from(int device) {
  const std::lock_guard lock(mutex_);
  return {&driver_, mapped_by_pcie_.contains(device)};
}

void Registry::subscribe(int event_fd) {
  const std::lock_guard lock(mutex_);
  subscribers_.insert(event_fd);
}

void Registry::unsubscribe(int event_fd) {
  const std::lock_guard lock(mutex_);
  subscribers_.erase(event_fd);
}

}  // namespace railyard::transport::rdma
