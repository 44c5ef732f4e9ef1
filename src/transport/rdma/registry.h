// The memory that is registered with one NIC, for all its channels.
//
// A region is registered once, in pieces, and stays so until it is closed. Its leases and reads use those same
// registrations. A message has no region, so the GPU allocation that holds it is registered in its place, and serves
// later messages for as long as the driver says that it is still the same allocation.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "base/background_tasks.h"
#include "base/clock.h"
#include "base/units.h"
#include "memory/grant.h"
#include "memory/sharing.h"
#include "transport/rdma/registering.h"

namespace railyard::transport::rdma {

/// A NIC does not tell its largest registration reliably, and some drivers cut a larger one short. None is below this.
inline constexpr std::uint64_t kPieceBytes = kGiB;

/// The unit of registration.
struct Piece {
  /// A piece is `postponed` when the GPU's driver was blocked behind a held stream, and is then tried again.
  enum class State : std::uint8_t { pending, postponed, ready, failed };

  std::byte* start = nullptr;
  std::uint64_t bytes = 0;
  std::atomic<State> state = State::pending;
  std::atomic<Time> postponed_until{};
  /// These two may be read in the states `ready` and `failed`.
  Registration registration = {};
  std::optional<Error> failure = {};

  bool holds(const std::byte* address) const { return address >= start && address < start + bytes; }
  /// What the peer calls `address`.
  std::uint64_t remote_address(const std::byte* address) const { return registration.address + (address - start); }
};

/// A region, or an allocation of a GPU, as far as it is registered. A region's holds a pin, so whoever keeps it must
/// let go once the region is closed.
class Registered;

/// Contiguous bytes of this side, within one piece.
struct LocalStretch {
  std::byte* address = nullptr;
  void* descriptor = nullptr;
  std::uint64_t bytes = 0;
  const Piece* piece = nullptr;
};

struct Stretches {
  std::vector<LocalStretch> list;
  std::vector<std::shared_ptr<Registered>> owners;  ///< They keep the pieces.
};

/// Any thread may call it, and no call waits unless it says so: registering and deregistering are slow, and run on a
/// thread of its own. It outlives all Stretches.
class Registry {
 public:
  explicit Registry(const Domain& domain) : domain_(domain) {}
  ~Registry();

  /// Appends the stretches of `runs`, which lie in the grant's memory. False while some are being registered: ask
  /// again. Code::revoked if the grant is, and Code::unavailable while the GPU's driver is blocked.
  Result<bool> locate(const std::shared_ptr<memory::Grant>& grant, std::span<const memory::Run> runs, Stretches& found);
  /// Starts to register the whole region.
  void register_ahead(const std::shared_ptr<memory::Grant>& region);
  /// The same, but it waits until that is done.
  Status register_now(const std::shared_ptr<memory::Grant>& region);
  /// The piece of `owner` with this address, if it is ready.
  static const Piece* ready_piece(const Registered& owner, const std::byte* address);
  /// Gives up the NIC's keys to that memory, so that a peer who knows them is shut out. It is registered anew when it
  /// is next needed. The result expires once all its users have let go, and the keys are dead.
  std::weak_ptr<void> retire(const std::shared_ptr<Registered>& registered);
  static bool is_retired(const Registered& registered);
  /// As Transport::revoked().
  void revoked(const memory::Grant& grant);

  /// As GpuExport::by_pcie. Call it before any of that GPU's memory is registered.
  void map_by_pcie(int device);
  GpuExport export_from(int device);

  /// The event descriptor is signalled whenever a grant of a registered region is revoked, or memory is retired.
  void subscribe(int event_fd);
  void unsubscribe(int event_fd);

 private:
  struct CachedAllocation {
    std::shared_ptr<Registered> registered;
    Time last_used;
  };

  Result<std::shared_ptr<Registered>> region_of(const std::shared_ptr<memory::Grant>& grant);
  Result<std::shared_ptr<Registered>> allocation_at(int device, const std::byte* address);
  std::shared_ptr<Registered> share(std::unique_ptr<Registered> made);
  Result<const Piece*> piece_at(const std::shared_ptr<Registered>& owner, std::byte* address);
  void register_piece(const std::shared_ptr<Registered>& owner, Piece& piece);
  void drop_unused_allocations();

  const Domain& domain_;
  std::mutex mutex_;
  std::condition_variable closing_changed_;
  std::map<const memory::Layout*, std::shared_ptr<Registered>> regions_;
  std::map<const std::byte*, CachedAllocation> allocations_;  // by their first bytes
  std::set<int> subscribers_;
  std::set<int> mapped_by_pcie_;
  bool watching_ = false;  // drop_unused_allocations() is running
  bool closing_ = false;
  memory::DriverProxy driver_{std::chrono::milliseconds(200)};
  BackgroundTasks jobs_{"ry-register"};
  BackgroundTasks watcher_{"ry-allocations", BackgroundTasks::Order::side_by_side};
};

}  // namespace railyard::transport::rdma
