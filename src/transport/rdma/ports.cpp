#include "transport/rdma/ports.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "topology/detect/sysfs.h"
#include "topology/devices.h"
#include "topology/off_fabric.h"

namespace railyard::transport::rdma {
namespace {

std::string g_rdma_sysroot;

// An entry is "device:port:rail:plane", of which all but the device may be empty or missing.
Result<topology::NameFilter> parse_hcas(std::string_view text) {
  std::vector<std::string> entries;
  for (const std::string_view entry : split(text, ',')) {
    const std::vector<std::string_view> fields = split(entry, ':');
    if (fields.empty()) continue;
    const bool has_port = fields.size() > 1 && !trim(fields[1]).empty();
    entries.push_back(has_port ? fmt::format("{}:{}", fields[0], fields[1]) : std::string(fields[0]));
  }
  return topology::NameFilter::parse(join(entries, ","));
}

template <class Reason>
void leave_out(std::vector<SurveyedPort>& ports, Reason reason, bool by_design = true) {
  for (SurveyedPort& port : ports) {
    if (!port.left_out.empty()) continue;
    port.left_out = reason(port);
    port.by_design = by_design || port.left_out.empty();
  }
}

template <class Holds>
bool any_left(const std::vector<SurveyedPort>& ports, Holds holds) {
  return std::ranges::any_of(ports, [&](const SurveyedPort& port) { return port.left_out.empty() && holds(port); });
}

// A list that takes no port at all is more likely from another cluster than meant.
void apply_nccl_hcas(std::vector<SurveyedPort>& ports, const std::string& text) {
  const auto filter = parse_hcas(text);
  const auto listed = [&](const SurveyedPort& port) {
    return port.is_efa() || (filter && filter->matches_any_of({port.port.device, topology::port_name(port.port)}));
  };
  const std::string reason =
      filter ? fmt::format("NCCL_IB_HCA={} leaves it out", printable(text)) : "NCCL_IB_HCA=" + filter.error().message;
  leave_out(
      ports, [&](const SurveyedPort& port) { return listed(port) ? "" : reason; }, any_left(ports, listed));
}

// Ports of different link layers cannot connect. InfiniBand wins a tie, since Ethernet beside it is usually a front
// end.
void keep_one_link_layer(std::vector<SurveyedPort>& ports) {
  std::map<std::string, double, std::greater<>> gbits_by_layer;
  for (const SurveyedPort& port : ports) {
    if (!port.left_out.empty() || port.port.link_layer.empty()) continue;
    gbits_by_layer[port.port.link_layer] += port.active() ? std::max(port.port.gbits_per_s, 1.0) : 0;
  }
  if (gbits_by_layer.empty()) return;
  const std::string best =
      std::ranges::max_element(gbits_by_layer, {}, [](auto& entry) { return entry.second; })->first;
  leave_out(ports, [&](const SurveyedPort& port) {
    const std::string& layer = port.port.link_layer;
    return layer.empty() || layer == best ? "" : fmt::format("it is {}, and most of the bandwidth is {}", layer, best);
  });
}

}  // namespace

bool SurveyedPort::is_efa() const { return port.link_layer == topology::kEfa; }

std::vector<SurveyedPort> choose_ports(const Machine& machine, const PortSettings& settings) {
  std::vector<SurveyedPort> ports;
  for (const railyard::Nic& nic : machine.nics) {
    for (const RdmaPort& port : nic.ports) {
      const bool has_siblings = std::ranges::count(nic.ports, port.device, &RdmaPort::device) > 1;
      ports.push_back({has_siblings ? topology::port_name(port) : port.device, nic.id, port});
    }
  }
  const auto nic_of = [&](const SurveyedPort& port) -> auto& {
    return *topology::find_by_id(machine.nics, port.nic_id);
  };

  leave_out(ports, [&](const SurveyedPort& port) {
    std::vector<std::string> names = topology::all_names(nic_of(port));
    names.push_back(topology::port_name(port.port));
    return settings.rails.matches_any_of(names) ? "" : "the list of rails leaves it out";
  });
  leave_out(ports, [&](const SurveyedPort& port) {
    return nic_of(port).manages_nvswitch ? "it only manages the NVSwitches, and reaches no other machine" : "";
  });
  const bool by_nccl = settings.nccl_hcas && settings.rails.takes_all();
  if (by_nccl) apply_nccl_hcas(ports, *settings.nccl_hcas);
  const bool named = !settings.rails.excludes() || (by_nccl && !trim(*settings.nccl_hcas).starts_with('^'));
  leave_out(ports, [&](const SurveyedPort& port) {
    const bool unwanted = nic_of(port).kind == NicKind::software_rdma && !named && !settings.forced;
    return unwanted ? "it is RDMA in software, which is no faster than TCP; RAILYARD_RAILS can name it" : "";
  });

  // A pod sees all of its node's devices, and can open those that it was given.
  const std::vector<std::string> storage = named ? std::vector<std::string>() : topology::storage_nics(machine);
  const auto opens = [&](const SurveyedPort& port) { return nic_of(port).rdma_unusable.empty(); };
  leave_out(
      ports, [&](const SurveyedPort& port) { return nic_of(port).rdma_unusable; }, any_left(ports, opens));
  const auto for_storage = [&](const SurveyedPort& port) { return topology::contains(storage, port.nic_id); };
  if (any_left(ports, [&](const SurveyedPort& port) { return port.active() && !for_storage(port); })) {
    leave_out(ports, [&](const SurveyedPort& port) {
      return for_storage(port) ? "no GPU is near it, so it is probably a front end; RAILYARD_RAILS can name it" : "";
    });
  }
  keep_one_link_layer(ports);
  return ports;
}

Survey Survey::take(const topology::NameFilter& rails, bool forced) {
  Survey survey{g_rdma_sysroot};
  if (topology::list_folder(survey.sysroot + "/sys/class/infiniband").empty()) return survey;
  survey.machine = topology::scan_machine(topology::probe_for(survey.sysroot));
  survey.ports = choose_ports(survey.machine, {rails, env("NCCL_IB_HCA"), forced});
  return survey;
}

const SurveyedPort* Survey::find(std::string_view name) const {
  const auto found = std::ranges::find(ports, name, &SurveyedPort::name);
  return found != ports.end() ? &*found : nullptr;
}

Error Survey::why_none(bool efa) const {
  std::optional<Error> why;
  for (const SurveyedPort& port : ports) {
    if (port.is_efa() != efa) continue;
    const std::string reason = port.left_out.empty() ? "it is " + port.port.state : port.left_out;
    if (port.active() && !port.by_design) return fail(Code::system, "{}: {}", port.name, reason);
    if (!why) why = fail(Code::unavailable, "{}: {}", port.name, reason);
  }
  if (ports.empty()) return {Code::unavailable, "this machine has no RDMA device"};
  return why.value_or(fail(Code::unavailable, "this machine has no {} port", efa ? "EFA" : "InfiniBand or RoCE"));
}

void replace_sysroot(std::string sysroot) { g_rdma_sysroot = std::move(sysroot); }

}  // namespace railyard::transport::rdma
