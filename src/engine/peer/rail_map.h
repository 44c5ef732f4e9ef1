// For each of a session's rails, its transport and how it is reached; and why the faster transports have none.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/core.h"
#include "session/rails.h"

namespace railyard::engine {

/// Used under its peer's lock. The indices are the session's.
class RailMap {
 public:
  struct Entry {
    std::size_t tier = 0;
    transport::Rail rail;
    std::optional<net::Route> route;  ///< Of a rail with a link, if this side can dial it.
  };

  explicit RailMap(Core& core) : core_(core), why_not_(core.transports.all().size()) {}

  /// These two give the rail of that name if there is one already.
  RailId add_route(Rails& rails, const net::Route& route);
  /// A rail with a link that only the peer can dial.
  RailId add_incoming(Rails& rails, std::uint64_t name, const std::string& nic, const std::string& remote_nic);
  /// Pairs every transport, and fits all rails to what the peer can take.
  void meet(Rails& rails, const wire::Profile& profile);
  /// Pairs the NICs again, after the addresses of the peer or of this side have changed.
  void pair_again(Rails& rails, std::optional<wire::Endpoints> peer = {});
  /// Pairs one transport again, after its offer has changed here or, with `details`, at the peer.
  void pair_again(Rails& rails, std::string_view transport, std::optional<std::string> details);
  /// As net::Route::small_packets, of a rail that this side dials.
  bool& small_packets(RailId id) { return entries_[id].route.value().small_packets; }
  /// A fallback learns its NIC by connecting.
  void set_nic(Rails& rails, RailId id, const std::string& nic);

  const Entry& operator[](RailId id) const { return entries_[id]; }
  transport::Transport& transport(RailId id) const { return *core_.transports.all()[entries_[id].tier].transport; }
  /// As SessionIo::reach().
  std::optional<schedule::Reach> reach(RailId id, const schedule::Path& path) const;

  /// False if the rail's transport had a reason already.
  bool note_fallback(RailId id, const std::string& reason);
  /// Why no transport faster than `tier` is used.
  std::string reason(std::size_t tier) const;
  /// The same for a rail's transport, and how that rail moves bytes.
  std::string reason_for(RailId id) const;
  /// Empty unless TCP between machines is what carries the data.
  std::vector<UnusedNic> unused_nics(const Rails& rails) const;
  bool is_remote() const { return remote_; }
  /// Drops what belongs to the transports.
  void release();

 private:
  RailId add(Rails& rails, Entry entry, RailSpec spec);
  Entry along_link(std::uint64_t name, const std::string& nic, const std::string& remote_nic) const;
  void pair(Rails& rails, std::size_t tier, const wire::Profile& profile);
  Status pair_offered(Rails& rails, std::size_t tier);
  void fit_all(Rails& rails);
  std::optional<UnusedNic> why_unused(const Rails& rails, const std::string& nic, bool has_address) const;
  void fit(RailSpec& spec, const Entry& entry) const;
  const std::vector<int>& ranks(const schedule::Path& path) const;

  Core& core_;
  std::deque<Entry> entries_;
  std::vector<std::string> why_not_;                // by tier
  std::map<std::size_t, std::string> peer_offers_;  // by tier, of the transports that have paired
  std::size_t peer_chunk_bytes_ = limits::kMaxChunkBytes;
  wire::Endpoints peer_;
  bool remote_ = false;  // it has been met, and is in another network namespace
  bool links_carry_data_ = true;
  bool released_ = false;
  mutable std::map<std::pair<int, int>, std::vector<int>> ranks_;  // by device and NUMA node
};

}  // namespace railyard::engine
