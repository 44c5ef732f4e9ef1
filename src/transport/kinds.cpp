#include "transport/fabric/fabric.h"
#include "transport/local/local.h"
#include "transport/netplugin/netplugin.h"
#include "transport/tcp/tcp.h"
#include "transport/transport.h"
#include "transport/verbs/verbs.h"

namespace railyard::transport {

std::span<const Kind> kinds() {
  static constexpr Kind kKinds[] = {
      {.name = "local", .open = local::open, .keeps_payloads_private = true},
      {.name = "verbs", .open = verbs::open},
      {.name = "fabric", .open = fabric::open, .calls_gpu_driver = true},
      {.name = "netplugin", .open = netplugin::open, .calls_gpu_driver = true},
      {.name = "tcp", .open = tcp::open, .keeps_payloads_private = true, .along_links = &tcp::kCapabilities},
  };
  return kKinds;
}

}  // namespace railyard::transport

std::vector<std::string_view> railyard::transports_by_speed() {
  std::vector<std::string_view> names;
  for (const transport::Kind& kind : transport::kinds()) names.push_back(kind.name);
  return names;
}
