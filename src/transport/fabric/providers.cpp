#include "transport/fabric/providers.h"

#include <algorithm>
#include <cstring>

#include "base/address.h"
#include "base/error.h"
#include "base/units.h"

namespace railyard::transport::fabric {
namespace {

Info query(const Provider& provider, std::uint64_t more_capabilities) {
  const Info hints(library().dupinfo(nullptr));
  RY_ASSERT(hints != nullptr);
  hints->caps = FI_MSG | FI_RMA | more_capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->cq_data_size = provider.polled_signals ? 0 : sizeof(std::uint32_t);
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
  hints->fabric_attr->prov_name = strdup(provider.name);
  fi_info* found = nullptr;
  return Info(library().getinfo(library().version, nullptr, nullptr, 0, hints.get(), &found) == 0 ? found : nullptr);
}

struct Candidate {
  const fi_info* info;
  std::string name;
  std::string interface;
  std::string subnet;
  int rank = 0;  // among the addresses of one NIC, the least wins
};

Candidate describe(const fi_info& info, const std::vector<InterfaceAddress>& interfaces) {
  Candidate nic{&info, info.domain_attr->name};
  if (nic.name.ends_with("-rdm")) nic.name.resize(nic.name.size() - std::strlen("-rdm"));
  nic.rank = 2;
  if (info.addr_format != FI_SOCKADDR && info.addr_format != FI_SOCKADDR_IN && info.addr_format != FI_SOCKADDR_IN6) {
    return nic;
  }
  const auto own = Address::from(static_cast<const sockaddr*>(info.src_addr));
  if (!own) return nic;
  const std::string host = own->host();
  for (const InterfaceAddress& entry : interfaces) {
    if (entry.address.host() != host) continue;
    nic.interface = entry.interface;
    nic.subnet = fmt::format("{}/{}", host, entry.prefix_bits);
    nic.rank = own->link_local() ? 3 : own->family() == AF_INET ? 0 : 1;
  }
  return nic;
}

// efa-direct has no RMA on the older devices.
bool is_variant(const fi_info& info) { return std::string_view(info.fabric_attr->name) == "efa-direct"; }

}  // namespace

std::span<const Provider> providers() {
  static constexpr Provider kProviders[] = {
      {.name = "efa",
       .hardware = true,
       .least_block_bytes = 4 * kKiB,
       .takes_shortcuts = true,
       .polled_signals = false},
      {.name = "tcp",
       .hardware = false,
       .least_block_bytes = 64 * kKiB,
       .takes_shortcuts = false,
       .polled_signals = true},
  };
  return kProviders;
}

std::vector<FoundNic> find_nics(const Provider& provider, const topology::NameFilter& filter) {
  Info list = query(provider, FI_HMEM);
  if (!list) list = query(provider, 0);
  const auto interfaces = interface_addresses().value_or(std::vector<InterfaceAddress>());
  std::vector<Candidate> candidates;
  for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
    // A provider may be listed once by itself and once under a utility layer.
    if (is_variant(*info) || std::strcmp(info->fabric_attr->prov_name, list->fabric_attr->prov_name) != 0) continue;
    Candidate nic = describe(*info, interfaces);
    if (nic.name == "lo" || filter.matches_any_of({nic.name, nic.interface})) candidates.push_back(std::move(nic));
  }

  std::ranges::stable_sort(candidates, [](const Candidate& a, const Candidate& b) {
    return a.name != b.name ? strverscmp(a.name.c_str(), b.name.c_str()) < 0 : a.rank < b.rank;
  });
  std::vector<FoundNic> nics;
  for (const Candidate& nic : candidates) {
    if (!nics.empty() && nics.back().name == nic.name) continue;
    nics.push_back({Info(library().dupinfo(nic.info)), nic.name, nic.subnet});
    RY_ASSERT(nics.back().info != nullptr);
  }
  return nics;
}

}  // namespace railyard::transport::fabric
