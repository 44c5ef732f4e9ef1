#include "transport/rdma/gpu_place.h"

#include <algorithm>

#include "topology/devices.h"
#include "topology/planner.h"

namespace railyard::transport::rdma {
namespace {

// PCIe's own overhead takes about a fifth of a link's nominal rate.
constexpr double kUsableLinkShare = 0.7;

PortSet ports_of(const std::vector<std::string>& nic_ids, const std::vector<const SurveyedPort*>& ports) {
  PortSet set = 0;
  for (std::size_t i = 0; i < ports.size(); i++) {
    if (ports[i] != nullptr && topology::contains(nic_ids, ports[i]->nic_id)) set |= only_port(i);
  }
  return set;
}

// Ports that are down take part in the plan, so that no GPU's share depends on which are.
std::vector<GpuPlan> plan_all_gpus(const Machine& machine, const std::vector<const SurveyedPort*>& ports) {
  std::vector<railyard::Nic> nics;
  for (const railyard::Nic& nic : machine.nics) {
    if (ports_of({nic.id}, ports) == 0) continue;
    for (RdmaPort& port : nics.emplace_back(nic).ports) port.gbits_per_s = 1;
  }
  return topology::assign_nics(machine.gpus, std::move(nics), machine.nodes);
}

}  // namespace

GpuPlace place_gpu(const Machine& machine, std::string_view gpu, const std::vector<const SurveyedPort*>& ports) {
  GpuPlace place{.distances = {ports.size(), std::nullopt},
                 .users = std::vector(ports.size(), std::max<std::size_t>(machine.gpus.size(), 1))};
  PortSet all = 0;
  PortSet active = 0;
  for (std::size_t i = 0; i < ports.size(); i++) {
    all |= only_port(i);
    active |= ports[i] == nullptr || ports[i]->active() ? only_port(i) : 0;
  }
  const Gpu* const found = topology::find_by_id(machine.gpus, topology::pci_address(gpu).value_or(std::string(gpu)));
  const std::vector<GpuPlan> plans = plan_all_gpus(machine, ports);
  const GpuPlan* const plan = found != nullptr ? topology::find_by_id(plans, found->id) : nullptr;
  if (plan == nullptr || plan->ranked.empty() || !plan->ranked.front().distance) {
    place.near = place.direct = all;
    return place;
  }

  const PortSet nearest = ports_of(plan->preferred, ports);
  place.near = ports_of(plan->assigned, ports) & active;
  if (place.near == 0) place.near = nearest & active;
  double near_gbits_per_s = 0;
  for (std::size_t i = 0; i < ports.size(); i++) {
    if (ports[i] == nullptr) continue;
    const auto distance = place.distances[i] =
        distance_between(*found, *topology::find_by_id(machine.nics, ports[i]->nic_id));
    if (distance && *distance <= (has_port(nearest, i) ? Distance::node : Distance::pxb)) place.direct |= only_port(i);
    if (has_port(place.near, i)) near_gbits_per_s += ports[i]->port.gbits_per_s;
    const auto uses_it = [&](const GpuPlan& other) { return topology::contains(other.assigned, ports[i]->nic_id); };
    place.users[i] = std::ranges::count_if(plans, uses_it) + (uses_it(*plan) ? 0 : 1);
  }
  const double link_gbits_per_s = found->location.link_gbits_per_s;
  place.has_headroom = link_gbits_per_s == 0 || near_gbits_per_s < kUsableLinkShare * link_gbits_per_s;
  return place;
}

double basic_queue_pair_share(const Machine& machine) {
  return machine.gpus.empty() ? 0.75 : 0.25 / static_cast<double>(machine.gpus.size());
}

double near_queue_pair_share(const GpuPlace& place, std::size_t port) {
  return 0.5 / static_cast<double>(place.users[port]);
}

}  // namespace railyard::transport::rdma
