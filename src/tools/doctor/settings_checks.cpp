// Variables of NCCL, UCX and railyard that are invalid, have no effect, or do harm.
#include <fmt/core.h>

#include "base/files.h"
#include "base/text.h"
#include "tools/diagnose/secrets.h"
#include "tools/diagnose/spelling.h"
#include "tools/diagnose/sysfs.h"
#include "tools/diagnose/ucx.h"
#include "tools/doctor/doctor.h"
#include "topology/devices.h"
#include "topology/name_filter.h"

namespace railyard::diagnose {
namespace {

using topology::contains;

/// One variable under examination.
struct Setting {
  const SystemInfo& system;
  const std::string& name;
  const std::string& value;

  Check complain(Health health, std::string_view effect, std::string remedy = {}) const {
    return {"settings", name, health, fmt::format("{}={}: {}", name, value, effect),
            remedy.empty() ? "unset " + name : std::move(remedy)};
  }
  std::vector<std::string> entries() const {
    std::vector<std::string> found;
    for (const auto entry :
         split(std::string_view(value).substr(std::min(value.find_first_not_of("^="), value.size())), ',')) {
      found.emplace_back(entry);
    }
    return found;
  }
};
using Complaint = std::optional<Check>;

std::vector<std::string> device_names(const SystemInfo& system, bool rdma, bool interfaces) {
  std::vector<std::string> names;
  for (const NicReading& reading : system.counters.nics) {
    const bool is_rdma = reading.nic.kind == Nic::Kind::rdma || reading.nic.kind == Nic::Kind::efa;
    if (is_rdma ? rdma : interfaces) topology::add_once(names, reading.nic.name.substr(0, reading.nic.name.find(':')));
  }
  return names;
}

std::string choose_from(const std::vector<std::string>& names) {
  return names.empty() ? "" : "unset it, or choose from " + join(names, ", ");
}

Complaint judge_nic_list(const Setting& setting) {
  const bool hca = setting.name == "NCCL_IB_HCA";
  const bool nccl = setting.name.starts_with("NCCL_");
  if (const auto filter = topology::NameFilter::parse(setting.value); !filter) {
    return setting.complain(Health::failed, filter.error().message, "write it as =name,name");
  }
  if (nccl && setting.value.find(' ') != std::string::npos) {
    return setting.complain(Health::failed, "NCCL takes a space as part of a name", "remove the spaces");
  }
  const auto names = device_names(setting.system, hca || !nccl, !hca);
  if (setting.value.starts_with('^') || (hca && names.empty())) return {};

  const auto entries = setting.entries();
  std::vector<std::string> unmatched;
  std::vector<std::string> extra;
  for (const std::string& entry : entries) {
    const std::string wanted(trim(entry.substr(0, entry.find(':'))));
    std::vector<std::string> longer;
    std::copy_if(names.begin(), names.end(), std::back_inserter(longer), [&](const std::string& name) {
      return !setting.value.starts_with('=') && name != wanted && name.starts_with(wanted);
    });
    if (!contains(names, wanted)) {
      if (longer.empty()) unmatched.push_back(wanted);
      continue;
    }
    for (const std::string& name : longer) {
      if (!contains(entries, name) && !contains(entries, name + ":1")) extra.push_back(name);
    }
  }
  if (!unmatched.empty()) {
    return setting.complain(unmatched.size() == entries.size() ? Health::failed : Health::warning,
                            "no NIC here matches " + join(unmatched, ", "), choose_from(names));
  }
  if (extra.empty()) return {};
  return setting.complain(Health::warning, "names are prefixes, so it also takes " + join(extra, ", "),
                          fmt::format("begin it with an equals sign: {}=={}", setting.name, setting.value));
}

Complaint judge_level(const Setting& setting) {
  const std::vector<std::string> levels = {"LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS"};
  const auto number = to_unsigned(setting.value);
  const bool gdr = setting.name == "NCCL_NET_GDR_LEVEL";
  if (!number && !contains(levels, setting.value)) {
    return setting.complain(Health::warning, "NCCL silently ignores all but " + join(levels, ", "));
  }
  if (number == 0 || setting.value == "LOC") {
    return setting.complain(Health::warning, gdr ? "it turns GPUDirect RDMA off" : "it turns peer-to-peer copies off");
  }
  if (gdr && (number >= 4 || setting.value == "SYS")) {
    return setting.complain(Health::warning,
                            "it forces GPUDirect even across sockets, where it is slower than staging");
  }
  if (!gdr && setting.value == "NVL") return setting.complain(Health::warning, "it turns PCIe peer-to-peer copies off");
  return {};
}

Complaint judge_gid_index(const Setting& setting) {
  if (setting.value == "-1") return {};
  for (const auto& nic : setting.system.machine.nics) {
    for (const RdmaPort& port : nic.ports) {
      const Gid* right = port.link_layer == topology::kEthernet ? topology::roce_gid(port) : nullptr;
      if (right == nullptr || setting.value == std::to_string(right->index)) continue;
      return setting.complain(Health::warning, fmt::format("the routable RoCE v2 address of {} is at index {}",
                                                           topology::port_name(port), right->index));
    }
  }
  return setting.complain(Health::info, "NCCL 2.21 and later choose it themselves, and it differs between pods");
}

Complaint judge_topology_file(const Setting& setting) {
  if (!setting.system.live()) return {};
  if (!path_exists(setting.value))
    return setting.complain(Health::warning, "there is no such file, which NCCL passes over in silence");
  if (attribute(setting.value).find("<?xml") == std::string::npos) return {};
  return setting.complain(Health::failed, "NCCL's reader stops at an <?xml?> declaration", "remove that line");
}

Complaint judge_tcpx_bindings(const Setting& setting) {
  for (const auto group : split(setting.value, ';')) {
    for (const auto range : split(group.substr(group.find(':') + 1), ',')) {
      if (!to_unsigned(range)) continue;
      return setting.complain(Health::warning, "the TCPX plugin drops a CPU that is not written as a range",
                              fmt::format("write {0} as {0}-{0}", range));
    }
  }
  return {};
}

Complaint judge_nccl(const Setting& setting) {
  const std::string& name = setting.name;
  const bool on = setting.value != "0";
  if (name == "NCCL_IB_HCA" || name == "NCCL_SOCKET_IFNAME") return judge_nic_list(setting);
  if (name == "NCCL_NET_GDR_LEVEL" || name == "NCCL_P2P_LEVEL") return judge_level(setting);
  if (name == "NCCL_IB_GID_INDEX") return judge_gid_index(setting);
  if (name == "NCCL_TOPO_FILE") return judge_topology_file(setting);
  if (name.starts_with("NCCL_GPUDIRECTTCPX_") && name.ends_with("_IRQ_BINDINGS")) {
    return setting.complain(Health::info, "the TCPX plugin reads it and does not use it");
  }
  if (name.starts_with("NCCL_GPUDIRECTTCPX_") && name.ends_with("_BINDINGS")) return judge_tcpx_bindings(setting);
  if (name == "NCCL_IB_DISABLE" && on && setting.system.has_rdma()) {
    return setting.complain(Health::warning, "NCCL leaves InfiniBand and RoCE devices unused");
  }
  if ((name == "NCCL_P2P_DISABLE" || name == "NCCL_SHM_DISABLE") && on) {
    return setting.complain(Health::warning, "GPUs of one machine take a slower path to each other");
  }
  if (name == "NCCL_DEBUG" && lower(setting.value) == "trace")
    return setting.complain(Health::warning, "it logs every call");
  // NCCL has hundreds of variables and its plugins more, so only a near miss of a common one counts as a mistake.
  const std::string meant =
      nearest_name(name, {"NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "NCCL_NET_GDR_LEVEL", "NCCL_P2P_LEVEL",
                          "NCCL_IB_GID_INDEX", "NCCL_TOPO_FILE", "NCCL_NET_PLUGIN", "NCCL_DEBUG"});
  if (name == meant || edit_distance(name, meant) > 1) return {};
  return setting.complain(Health::warning, "NCCL has no such variable", "did you mean " + meant + "?");
}

Complaint judge_ucx_transports(const Setting& setting) {
  const auto entries = setting.entries();
  const auto lists = [&](std::initializer_list<std::string_view> starts) {
    return std::any_of(starts.begin(), starts.end(), [&](std::string_view start) {
      return std::any_of(entries.begin(), entries.end(),
                         [&](const std::string& entry) { return entry.starts_with(start); });
    });
  };
  if (lists({"efa"}))
    return setting.complain(Health::warning, "UCX has no transport called efa", "EFA's is called srd");
  if (setting.value.starts_with('^') || lists({"all"})) return {};
  if (!setting.system.machine.gpus.empty() && !lists({"cuda", "rocm"})) {
    return setting.complain(Health::warning, "without cuda_copy, UCX cannot tell GPU memory from host memory",
                            "add cuda_copy");
  }
  if (setting.system.has_rdma() && !lists({"rc", "dc", "ud", "ib", "srd"})) {
    return setting.complain(Health::warning, "it leaves the RDMA devices unused", "add rc, or srd on EFA");
  }
  return {};
}

Complaint judge_ucx_devices(const Setting& setting) {
  if (setting.value == "all" || setting.value.starts_with('^')) return {};
  const auto rdma = device_names(setting.system, true, false);
  const auto all = device_names(setting.system, true, true);
  for (const std::string& entry : setting.entries()) {
    if (contains(rdma, entry)) {
      return setting.complain(Health::warning, "UCX names an RDMA device together with its port",
                              "write " + entry + ":1");
    }
    if (!contains(all, entry.substr(0, entry.find(':')))) {
      return setting.complain(Health::warning, "there is no " + entry + " here", choose_from(all));
    }
  }
  return {};
}

Complaint judge_ucx(const Setting& setting) {
  const std::string& name = setting.name;
  if (const Status valid = check_ucx_value(name, setting.value); !valid) {
    return Check{"settings", name, Health::failed, valid.error().message, "correct it, or unset " + name};
  }
  if (name == "UCX_TLS") return judge_ucx_transports(setting);
  if (name == "UCX_NET_DEVICES") return judge_ucx_devices(setting);
  if (name == "UCX_SRD_MAX_NUM_EPS" && setting.value != "inf") {
    return setting.complain(Health::warning, "there is no limit by default, so this lowers it");
  }
  if (name == "UCX_SRD_SEG_SIZE")
    return setting.complain(Health::info, "it is cut to the MTU, and zero-copy transfers do not use it");
  if (name == "UCX_MAX_RNDV_RAILS" && !setting.system.variable("UCX_MAX_RMA_RAILS")) {
    return setting.complain(Health::info, "puts and gets still use one rail", "set UCX_MAX_RMA_RAILS too");
  }
  const auto& known = setting.system.ucx_names;
  if (known.empty() || contains(known, name)) return {};
  return setting.complain(Health::warning, "the UCX installed here has no such variable",
                          "did you mean " + nearest_name(name, known) + "?");
}

Complaint judge_railyard(const Setting& setting) {
  const std::vector<std::string>& known = railyard_variables();
  if (!contains(known, setting.name)) {
    // Without its value, which may be a key.
    return Check{"settings", setting.name, Health::warning, "railyard has no variable " + setting.name,
                 "did you mean " + nearest_name(setting.name, known) + "?"};
  }
  if (setting.name == "RAILYARD_RAILS") return judge_nic_list(setting);
  if (setting.name == "RAILYARD_TRANSPORT" && setting.value == "tcp" && setting.system.has_rdma()) {
    return setting.complain(Health::warning, "it leaves the RDMA devices unused");
  }
  if (setting.name == "RAILYARD_WINDOW" && setting.value == "1") {
    return setting.complain(Health::warning, "each channel waits a round trip after every chunk");
  }
  return {};
}

}  // namespace

void check_settings(const SystemInfo& system, Checks& checks) {
  const std::size_t before = checks.size();
  std::vector<std::string> seen;
  for (const auto& [name, value] : system.variables) {
    const auto judge = name.starts_with("NCCL_")       ? judge_nccl
                       : name.starts_with("UCX_")      ? judge_ucx
                       : name.starts_with("RAILYARD_") ? judge_railyard
                                                       : nullptr;
    if (judge == nullptr || value.empty()) continue;
    seen.push_back(name);
    Complaint complaint = judge({system, name, value});
    if (!complaint) continue;
    complaint->evidence = without_secrets(complaint->evidence, system.variables);
    complaint->remedy = without_secrets(complaint->remedy, system.variables);
    checks.push_back(*std::move(complaint));
  }
  if (checks.size() > before) return;
  checks.push_back(
      {"settings", "", Health::ok,
       seen.empty() ? "no NCCL_*, UCX_* or RAILYARD_* variable is set" : "no known fault in " + join(seen, ", ")});
}

}  // namespace railyard::diagnose
