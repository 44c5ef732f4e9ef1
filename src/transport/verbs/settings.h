// NCCL's settings for InfiniBand and RoCE. A cluster sets them to suit its network, so railyard follows them too.
#pragma once

#include <cstdint>
#include <optional>

#include "railyard/machine.h"
#include "topology/subnet.h"

namespace railyard::transport::verbs {

struct Settings {
  std::optional<int> gid_index;                   ///< NCCL_IB_GID_INDEX
  std::optional<topology::Subnet> address_range;  ///< NCCL_IB_ADDR_RANGE
  bool prefers_ipv6 = false;                      ///< NCCL_IB_ADDR_FAMILY=AF_INET6
  bool roce_v1 = false;                           ///< NCCL_IB_ROCE_VERSION_NUM=1
  std::uint8_t traffic_class = 0;                 ///< NCCL_IB_TC
  std::uint8_t service_level = 0;                 ///< NCCL_IB_SL
  std::uint16_t partition_index = 0;              ///< NCCL_IB_PKEY
  bool relaxed_ordering = true;                   ///< NCCL_IB_PCI_RELAXED_ORDERING
};

/// From the environment. An error names the variable.
Result<Settings> read_settings();

/// The GID that a RoCE port should use: a routable one of the wanted version and family if there is one, and else its
/// link-local one, which needs no IP address. An error says why none will do.
Result<Gid> choose_gid(const std::vector<Gid>& gids, const Settings& settings);

}  // namespace railyard::transport::verbs
