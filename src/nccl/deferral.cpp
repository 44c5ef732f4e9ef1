#include "nccl/deferral.h"

#include <dlfcn.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "topology/detect/sysfs.h"
#include "topology/devices.h"
#include "topology/name_filter.h"
#include "transport/netplugin/abi.h"
#include "transport/netplugin/loader.h"

namespace railyard::nccl {
namespace {

namespace netplugin = transport::netplugin;

// NCCL's default, and the names under which AWS and NVIDIA's containers install aws-ofi-nccl.
constexpr std::string_view kUsualPlugins = "libnccl-net.so,libnccl-net-ofi.so,libnccl-net-aws-ofi.so";

std::string value_of(const Variables& variables, const std::string& name, const std::string& otherwise = {}) {
  const auto found = variables.find(name);
  return found == variables.end() || found->second.empty() ? otherwise : found->second;
}

template <class Wanted>
const RdmaPort* find_active_port(const Machine& machine, Wanted wanted) {
  for (const Nic& nic : machine.nics) {
    if (nic.kind != NicKind::rdma || nic.manages_nvswitch || !nic.rdma_unusable.empty()) continue;
    for (const RdmaPort& port : nic.ports) {
      if (port.state == "ACTIVE" && wanted(port)) return &port;
    }
  }
  return nullptr;
}

// NCCL reaches these only through a net plugin.
std::optional<std::string> plugin_path(const Machine& machine, const Variables& variables, const std::string& sysroot) {
  const std::string daemon = value_of(variables, "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX", "/tmp") + "/rx_rule_manager";
  if (path_exists(sysroot + daemon)) return "GPUDirect-TCPX";
  if (!value_of(variables, "NCCL_FASTRAK_IFNAME").empty()) return "GPUDirect-TCPXO";
  const RdmaPort* efa =
      find_active_port(machine, [](const RdmaPort& port) { return port.link_layer == topology::kEfa; });
  return efa != nullptr ? std::optional("EFA on " + efa->device) : std::nullopt;
}

std::optional<std::string> verbs_path(const Machine& machine, const Variables& variables) {
  if (value_of(variables, "NCCL_IB_DISABLE", "0") != "0") return {};
  const auto filter = topology::NameFilter::parse(value_of(variables, "NCCL_IB_HCA"));
  const RdmaPort* found = find_active_port(machine, [&](const RdmaPort& port) {
    return (port.link_layer == topology::kInfiniBand || port.link_layer == topology::kEthernet) &&
           (!filter || filter->matches_any_of({port.device, topology::port_name(port)}));
  });
  if (found == nullptr) return {};
  return (found->link_layer == topology::kEthernet ? "RoCE on " : "InfiniBand on ") + found->device;
}

bool is_another_plugin(void* library) {
  for (int version = netplugin::abi::kNewestVersion; version >= netplugin::abi::kOldestVersion; version--) {
    // A table of any version begins with its name.
    const auto* name = static_cast<const char**>(dlsym(library, fmt::format("ncclNetPlugin_v{}", version).c_str()));
    if (name != nullptr) return *name == nullptr || *name != netplugin::kOwnPluginName;
  }
  return false;
}

bool load_another_plugin(const Variables& variables, Deferral& deferral) {
  const std::string wanted = fmt::format("{},{}", value_of(variables, "NCCL_NET_PLUGIN"), kUsualPlugins);
  for (const std::string& name : netplugin::library_candidates(wanted)) {
    void* const library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) continue;
    if (is_another_plugin(library)) {
      deferral.plugin_name = name;
      deferral.plugin = library;
      return true;
    }
    dlclose(library);
  }
  return false;
}

bool has_verbs_library() {
  return dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL) != nullptr ||
         dlopen("libibverbs.so", RTLD_NOW | RTLD_LOCAL) != nullptr;
}

}  // namespace

bool must_encrypt(const Variables& variables) {
  const std::string value = lower(trim(value_of(variables, "RAILYARD_ENCRYPT", "0")));
  return value != "0" && value != "false" && value != "off";
}

bool is_forced(const Variables& variables) {
  return lower(value_of(variables, "NCCL_NET")) == netplugin::kOwnPluginName;
}

std::optional<Deferral> find_deferral(const Machine& machine, const Variables& variables, const std::string& sysroot) {
  if (is_forced(variables) || must_encrypt(variables)) return {};
  const bool live = sysroot.empty();
  if (auto path = plugin_path(machine, variables, sysroot)) {
    Deferral deferral{*std::move(path)};
    if (!live || load_another_plugin(variables, deferral)) return deferral;
  }
  auto path = verbs_path(machine, variables);
  if (!path || (live && !has_verbs_library())) return {};
  Deferral deferral{*std::move(path)};
  if (live) load_another_plugin(variables, deferral);
  return deferral;
}

const std::optional<Deferral>& deferral_of_this_process() {
  static const auto* const answer = [] {
    const Machine machine = topology::scan_machine(topology::probe_for({}));
    const auto* found = new std::optional(find_deferral(machine, all_variables()));
    // NCCL's own log is not at hand yet, and another plugin's `init` will be called in place of this one's.
    if (*found) log(LogLevel::warning, "{}", describe(found->value()));
    return found;
  }();
  return *answer;
}

std::string describe(const Deferral& deferral) {
  return fmt::format("the NCCL plugin stands aside, since NCCL has {}{}; NCCL_NET=railyard forces it", deferral.path,
                     deferral.plugin_name.empty() ? "" : " through " + deferral.plugin_name);
}

}  // namespace railyard::nccl
