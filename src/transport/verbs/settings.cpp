#include "transport/verbs/settings.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "base/error.h"
#include "base/text.h"

namespace railyard::transport::verbs {
namespace {

// NCCL reads a number as C does, and takes -1 for "not set".
Result<std::optional<int>> nccl_number(const char* name, int most) {
  const std::string text(trim(env(name).value_or("-1")));
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0' || number < -1 || number > most) {
    return fail(Code::invalid_argument, "{}={}: give a number from 0 to {}", name, printable(text), most);
  }
  return number < 0 ? std::nullopt : std::optional(static_cast<int>(number));
}

}  // namespace

Result<Settings> read_settings() {
  Settings settings;
  RY_ASSIGN(settings.gid_index, nccl_number("NCCL_IB_GID_INDEX", UINT8_MAX));
  RY_ASSIGN(const auto traffic_class, nccl_number("NCCL_IB_TC", UINT8_MAX));
  RY_ASSIGN(const auto service_level, nccl_number("NCCL_IB_SL", 15));
  RY_ASSIGN(const auto partition_index, nccl_number("NCCL_IB_PKEY", UINT16_MAX));
  RY_ASSIGN(const auto relaxed_ordering, nccl_number("NCCL_IB_PCI_RELAXED_ORDERING", 2));
  RY_ASSIGN(const auto roce_version, nccl_number("NCCL_IB_ROCE_VERSION_NUM", 2));
  settings.traffic_class = traffic_class.value_or(0);
  settings.service_level = service_level.value_or(0);
  settings.partition_index = partition_index.value_or(0);
  settings.relaxed_ordering = relaxed_ordering != 0;
  settings.roce_v1 = roce_version == 1;
  settings.prefers_ipv6 = env("NCCL_IB_ADDR_FAMILY") == "AF_INET6";
  if (const auto range = env("NCCL_IB_ADDR_RANGE")) {
    settings.address_range = topology::Subnet::parse(trim(*range));
    if (!settings.address_range) {
      return fail(Code::invalid_argument, "NCCL_IB_ADDR_RANGE={}: give a subnet such as 10.2.0.0/16",
                  printable(*range));
    }
  }
  return settings;
}

Result<Gid> choose_gid(const std::vector<Gid>& gids, const Settings& settings) {
  if (settings.gid_index) {
    const auto found = std::ranges::find(gids, *settings.gid_index, &Gid::index);
    if (found != gids.end()) return *found;
    return fail(Code::invalid_argument, "NCCL_IB_GID_INDEX={}, and it has no GID there", *settings.gid_index);
  }
  std::vector<std::tuple<bool, bool, bool, std::size_t>> ranked;
  for (std::size_t i = 0; i < gids.size(); i++) {
    const auto address = topology::Subnet::parse(gids[i].address);
    if (!address || (settings.address_range && !settings.address_range->contains(*address))) continue;
    ranked.emplace_back((gids[i].type == "RoCE v2") == settings.roce_v1, address->is_link_local(),
                        address->is_ipv4() == settings.prefers_ipv6, i);
  }
  if (!ranked.empty()) return gids[std::get<3>(std::ranges::min(ranked))];
  return fail(Code::unreachable, "it has no GID{}",
              gids.empty() ? ": its interface is down, or in another network namespace" : " in NCCL_IB_ADDR_RANGE");
}

}  // namespace railyard::transport::verbs
