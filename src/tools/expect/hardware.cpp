// A machine beside an acceptance spec.
#include <fmt/core.h>

#include "base/text.h"
#include "tools/diagnose/rates.h"
#include "tools/expect/spec.h"
#include "topology/devices.h"

namespace railyard::bench {
namespace {

using diagnose::Check;
using diagnose::Health;
using diagnose::Port;

std::vector<Gpu> usable_gpus(const Machine& machine) {
  std::vector<Gpu> gpus = machine.gpus;
  std::erase_if(gpus, [](const Gpu& gpu) { return !gpu.unusable.empty(); });
  return gpus;
}

std::vector<Port> ports_of_kind(const diagnose::SystemInfo& system, std::optional<bool> rdma) {
  std::vector<Port> ports = system.ports;
  const bool wanted =
      rdma.value_or(std::any_of(ports.begin(), ports.end(), [](const Port& port) { return port.rdma; }));
  std::erase_if(ports, [&](const Port& port) { return port.rdma != wanted; });
  return ports;
}

/// Empty if it fits.
std::string gpu_flaw(const Gpu& gpu, const Spec& spec) {
  if (spec.gpu_model && lower(gpu.model).find(lower(*spec.gpu_model)) == std::string::npos) {
    return gpu.model.empty() ? "of an unknown model" : gpu.model;
  }
  if (static_cast<std::uint64_t>(std::max(gpu.nvlinks, 0)) >= spec.nvlinks.value_or(0)) return "";
  return gpu.nvlinks < 0 ? "NVLinks unknown" : topology::nvlink_count(gpu.nvlinks);
}

std::string port_flaw(const Port& port, const Spec& spec) {
  if (!port.up) return "down";
  if (spec.link_layer && port.link_layer != *spec.link_layer) return "not " + *spec.link_layer;
  if (port.gbits_per_s >= spec.port_gbits_per_s.value_or(0)) return "";
  return port.gbits_per_s > 0 ? fmt::format("{:g} Gb/s", port.gbits_per_s) : "speed unknown";
}

/// The devices that have each flaw. Those that fit are under the empty one.
using DevicesByFlaw = std::map<std::string, std::vector<std::string>>;

/// Without a `count`, all must fit, and there must be one.
Check judge_devices(const char* subject, const std::string& wanted, std::optional<std::uint64_t> count,
                    const DevicesByFlaw& devices) {
  std::size_t all = 0;
  std::size_t fitting = 0;
  std::vector<std::string> flaws;
  for (const auto& [flaw, names] : devices) {
    all += names.size();
    if (flaw.empty()) fitting = names.size();
    if (!flaw.empty()) flaws.push_back(fmt::format("{} ({})", join(names, ", "), flaw));
  }
  const std::uint64_t needed = count.value_or(std::max<std::size_t>(all, 1));
  const std::string evidence = fmt::format("the spec asks for {} {}, and it has {}", needed, wanted, fitting);
  if (fitting >= needed) return {"expect", subject, Health::ok, evidence};
  return {"expect", subject, Health::failed,
          evidence + (flaws.empty() ? "" : "; these fall short: " + join(flaws, ", ")),
          "repair the machine, or correct the spec"};
}

/// A measured rate, less what it may vary by, in Gb/s and to three digits.
std::optional<double> least_gbits_per_s(double gbytes_per_s) {
  constexpr double kAcceptedShare = 0.75;
  const auto gbits = to_double(diagnose::format_figure(8 * gbytes_per_s * kAcceptedShare));
  return gbits > 0 ? gbits : std::nullopt;
}

}  // namespace

void check_hardware(const diagnose::SystemInfo& system, const Spec& spec, diagnose::Checks& checks) {
  if (spec.gpus || spec.gpu_model || spec.nvlinks) {
    DevicesByFlaw flaws;
    for (const Gpu& gpu : usable_gpus(system.machine)) flaws[gpu_flaw(gpu, spec)].push_back(gpu.id);
    const std::string wanted = (spec.gpu_model ? *spec.gpu_model + " GPUs" : "GPUs") +
                               (spec.nvlinks ? fmt::format(" with {} NVLinks", *spec.nvlinks) : "");
    checks.push_back(judge_devices("gpus", wanted, spec.gpus, flaws));
  }
  if (spec.ports || spec.rdma || spec.port_gbits_per_s || spec.link_layer) {
    DevicesByFlaw flaws;
    for (const Port& port : ports_of_kind(system, spec.rdma)) flaws[port_flaw(port, spec)].push_back(port.name);
    const std::string wanted =
        fmt::format("{}{}ports{}", spec.link_layer ? *spec.link_layer + " " : "", spec.rdma == true ? "RDMA " : "",
                    spec.port_gbits_per_s ? fmt::format(" of {:g} Gb/s", *spec.port_gbits_per_s) : "");
    checks.push_back(judge_devices("ports", wanted, spec.ports, flaws));
  }
}

Spec spec_from(const diagnose::SystemInfo& system, const std::optional<PairRates>& rates) {
  const std::vector<Gpu> gpus = usable_gpus(system.machine);
  Spec spec{.rails = system.variable("RAILYARD_RAILS"), .gpus = gpus.size()};
  if (!gpus.empty()) {
    const auto fewer_links = [](const Gpu& a, const Gpu& b) { return a.nvlinks < b.nvlinks; };
    const int nvlinks = std::min_element(gpus.begin(), gpus.end(), fewer_links)->nvlinks;
    if (nvlinks > 0) spec.nvlinks = nvlinks;
    const auto is_alike = [&](const Gpu& gpu) { return !gpu.model.empty() && gpu.model == gpus.front().model; };
    if (std::all_of(gpus.begin(), gpus.end(), is_alike)) spec.gpu_model = gpus.front().model;
  }
  const std::vector<Port> ports = ports_of_kind(system, {});
  const auto slower = [](const Port& a, const Port& b) {
    return std::pair(a.up, a.gbits_per_s) < std::pair(b.up, b.gbits_per_s);
  };
  if (const auto fastest = std::max_element(ports.begin(), ports.end(), slower); fastest != ports.end()) {
    spec.rdma = fastest->rdma;
    if (fastest->gbits_per_s > 0) spec.port_gbits_per_s = fastest->gbits_per_s;
    if (!fastest->link_layer.empty()) spec.link_layer = fastest->link_layer;
    spec.ports =
        std::count_if(ports.begin(), ports.end(), [&](const Port& port) { return port_flaw(port, spec).empty(); });
  }
  if (rates) {
    spec.rail_gbits_per_s = least_gbits_per_s(rates->slowest_rail_gbytes_per_s);
    spec.pair_gbits_per_s = least_gbits_per_s(rates->gbytes_per_s);
  }
  return spec;
}

std::string describe_shortfall(double gbytes_per_s, double expected_gbits_per_s) {
  return fmt::format("carries {}, and the spec asks for {:g} Gb/s", diagnose::format_rate(gbytes_per_s),
                     expected_gbits_per_s);
}

}  // namespace railyard::bench
