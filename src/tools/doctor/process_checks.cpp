// This process's limits, and the CPUs that it and the NICs use.
#include <fmt/core.h>
#include <sys/resource.h>

#include <set>

#include "base/cpus.h"
#include "base/text.h"
#include "base/units.h"
#include "tools/diagnose/sysfs.h"
#include "tools/doctor/doctor.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

/// The first word after `label`, in a file of /proc/self with a line for each fact.
std::string own_fact(const SystemInfo& system, const std::string& file, std::string_view label) {
  const std::string text = system.read("/proc/self/" + file);
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(label)) continue;
    const auto words = words_of(std::string(line.substr(label.size())));
    if (!words.empty()) return words.front();
  }
  return {};
}

std::optional<std::uint64_t> locked_memory_limit(const SystemInfo& system) {
  if (rlimit limit{}; system.live() && ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0) return limit.rlim_cur;
  const std::string text = own_fact(system, "limits", "Max locked memory");
  return text == "unlimited" ? RLIM_INFINITY : to_unsigned(text);
}

Cpus cpus_in(const std::string& list) {
  auto cpus = parse_cpus(list);
  return cpus ? *std::move(cpus) : Cpus();
}

Cpus interrupt_cpus(const SystemInfo& system, const std::string& address) {
  std::set<int> all;
  for (const std::string& irq :
       list_folder(fmt::format("{}/sys/bus/pci/devices/{}/msi_irqs", system.sysroot, address))) {
    Cpus cpus = cpus_in(system.read("/proc/irq/" + irq + "/effective_affinity_list"));
    if (cpus.empty()) cpus = cpus_in(system.read("/proc/irq/" + irq + "/smp_affinity_list"));
    all.insert(cpus.begin(), cpus.end());
  }
  return {all.begin(), all.end()};
}

}  // namespace

void check_locked_memory(const SystemInfo& system, Checks& checks) {
  constexpr int kIpcLockBit = 14;
  const auto limit = locked_memory_limit(system);
  const bool capable = (to_unsigned(own_fact(system, "status", "CapEff:"), 16).value_or(0) >> kIpcLockBit & 1) != 0;
  // The kernel asks for the capability in the first user namespace, which maps every user to itself.
  const std::vector<std::string> users = words_of(system.read("/proc/self/uid_map"));
  const bool exempt = capable && (users.empty() || users == std::vector<std::string>{"0", "0", "4294967295"});
  Check check{"memlock", "", Health::ok, "locked memory is unlimited"};
  if (!limit) {
    check = {"memlock", "", Health::skipped, "the limit cannot be read"};
  } else if (*limit != RLIM_INFINITY) {
    check.evidence = "locked memory is limited to " + format_size(*limit);
    if (exempt) {
      check.evidence += ", which CAP_IPC_LOCK lifts";
    } else if (!system.has_rdma()) {
      check.evidence += ", which matters only to RDMA";
    } else {
      check.health = *limit < 256 * kMiB ? Health::failed : Health::warning;
      check.evidence += ", and RDMA locks all host memory that it registers";
      if (capable) check.evidence += "; CAP_IPC_LOCK does not lift the limit inside a user namespace";
      check.remedy =
          "ulimit -l unlimited (limits.conf: memlock; systemd: LimitMEMLOCK=infinity; docker: --ulimit memlock=-1; "
          "Kubernetes: IPC_LOCK together with runAsUser: 0)";
    }
  }
  checks.push_back(check);
}

void check_cpu_binding(const SystemInfo& system, Checks& checks) {
  const Cpus allowed = system.live() ? allowed_cpus() : cpus_in(own_fact(system, "status", "Cpus_allowed_list:"));
  if (allowed.empty()) {
    checks.push_back({"cpu_binding", "", Health::skipped, "the CPUs of this process cannot be read"});
    return;
  }
  const auto is_far = [&](const Location& place) {
    return !place.cpus.empty() && intersect(place.cpus, allowed).empty();
  };
  const auto& gpus = system.machine.gpus;
  const auto usable = [](const Gpu& gpu) { return gpu.unusable.empty(); };
  const bool gpus_far =
      std::any_of(gpus.begin(), gpus.end(), usable) &&
      std::all_of(gpus.begin(), gpus.end(), [&](const Gpu& gpu) { return !usable(gpu) || is_far(gpu.location); });
  const auto nics = topology::fabric_nics(system.machine);
  std::vector<std::string> far;
  for (const auto* nic : nics) {
    if (is_far(nic->location)) far.push_back(topology::nic_label(*nic));
  }

  const std::size_t count = system.live() ? usable_cpu_count() : allowed.size();
  Check check{"cpu_binding", "", Health::ok, "this process may use CPUs " + format_cpus(allowed)};
  if (count < allowed.size()) check.evidence += fmt::format(", with a quota of {}", count);
  if (gpus_far || (!far.empty() && far.size() == nics.size())) {
    check.health = Health::warning;
    check.evidence += gpus_far ? ", and none is near a GPU" : ", and none is near a NIC";
    check.remedy = "start it with `railyard run --`, with the launcher's own binding off (mpirun --bind-to none)";
  } else if (count < 2 || count < nics.size() - far.size()) {
    check.health = Health::warning;
    check.evidence += ", too few for a worker on each NIC and the program itself";
    check.remedy = "give it more: mpirun --bind-to none, srun --cpus-per-task, or the container's CPU limit";
  } else if (!far.empty()) {
    check.health = Health::info;
    check.evidence += ", none of them near " + join(far, ", ");
  }
  checks.push_back(check);
}

void check_interrupts(const SystemInfo& system, Checks& checks) {
  const std::size_t before = checks.size();
  for (const auto& nic : system.machine.nics) {
    const Cpus cpus = nic.location.address.empty() ? Cpus() : interrupt_cpus(system, nic.location.address);
    if (cpus.empty()) continue;
    Check check{"interrupts", topology::nic_label(nic), Health::info, "they land on CPUs " + format_cpus(cpus)};
    const std::size_t near = intersect(cpus, nic.location.cpus).size();
    if (!nic.location.cpus.empty() && near < cpus.size()) {
      check.evidence += fmt::format(", {} of them outside its NUMA node", cpus.size() - near);
      check.remedy = fmt::format("for TCP, write CPUs among {} to /proc/irq/N/smp_affinity_list, with irqbalance off",
                                 format_cpus(nic.location.cpus));
    }
    checks.push_back(check);
  }
  if (checks.size() == before) checks.push_back({"interrupts", "", Health::skipped, "no NIC's interrupts are visible"});
}

}  // namespace railyard::diagnose
