// Choosing NICs by name, in the syntax of NCCL_SOCKET_IFNAME.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "railyard/result.h"

namespace railyard::topology {

/// "eth,ib" takes the names with those prefixes, "=eth1,eth2" exactly those, "^docker" and "^=eth0" all others.
/// A default-constructed filter takes every name.
class NameFilter {
 public:
  /// An empty text takes every name. Spaces around an entry are dropped. A sign with no name after it, or one that is
  /// not at the very start, is an error: NCCL would silently take every NIC or none.
  static Result<NameFilter> parse(std::string_view text);

  bool matches(std::string_view name) const;
  /// For a NIC with several names: listing any one of them takes it, or in a `^` list leaves it out.
  bool matches_any_of(const std::vector<std::string>& aliases) const;
  /// The listed entries that match none of `names`. Empty for a `^` list.
  std::vector<std::string> unmatched(const std::vector<std::string>& names) const;

  /// Whether it lists the names to leave out. So does the filter that takes every name: it lists none.
  bool excludes() const { return excludes_; }
  bool takes_all() const { return entries_.empty(); }

 private:
  bool entry_matches(std::string_view entry, std::string_view name) const;

  std::vector<std::string> entries_;
  bool excludes_ = true;
  bool exact_ = false;
};

/// Whether an interface of this name belongs to a container runtime, and so leads to no other machine. Such an
/// interface is a rail only if a list names it.
bool is_container_bridge(std::string_view name);

}  // namespace railyard::topology
