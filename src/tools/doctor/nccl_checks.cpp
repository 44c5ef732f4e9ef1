// Whether railyard's net plugin would help NCCL on this machine.
#include <fmt/core.h>

#include "base/text.h"
#include "nccl/deferral.h"
#include "nccl/interfaces.h"
#include "tools/diagnose/sysfs.h"
#include "tools/doctor/doctor.h"

namespace railyard::diagnose {
namespace {

// NCCL's sockets fill a NIC of 10 Gb/s on their defaults, and fall short of one of 25.
constexpr double kGbitsThatSocketsFill = 10;

std::string plugin_verdict(const SystemInfo& system, const std::vector<std::string>& names) {
  if (names.front() == "lo") return "the NCCL plugin would not help: no interface leads to another machine";
  const std::string how = "; set NCCL_NET_PLUGIN=$(railyard plugin nccl) NCCL_NET_PLUGIN_REF_COUNT=1";
  if (names.size() > 1) {
    return fmt::format("the NCCL plugin would help: it adds up {}, and carries on if one fails{}", join(names, ", "),
                       how);
  }
  const double gbits_per_s = read_interface_gbits_per_s(system.sysroot + "/sys/class/net/" + names.front()).value_or(0);
  if (gbits_per_s <= 0) {
    return fmt::format(
        "the NCCL plugin would help if {}, the only NIC, is faster than {:g} Gb/s; its driver does not tell",
        names.front(), kGbitsThatSocketsFill);
  }
  if (gbits_per_s <= kGbitsThatSocketsFill) {
    return fmt::format("the NCCL plugin would not help: NCCL's sockets fill {}, the only NIC, at {:g} Gb/s",
                       names.front(), gbits_per_s);
  }
  return fmt::format("the NCCL plugin would help: on their defaults NCCL's sockets do not fill {} at {:g} Gb/s{}",
                     names.front(), gbits_per_s, how);
}

}  // namespace

void check_nccl_plugin(const SystemInfo& system, Checks& checks) {
  if (const auto deferral = nccl::find_deferral(system.machine, system.variables, system.sysroot)) {
    return checks.push_back({"nccl_plugin", "", Health::info, nccl::describe(*deferral)});
  }
  const auto names = nccl::choose_interfaces(system.interfaces(), system.variables);
  // check_settings() reports a wrong list.
  checks.push_back({"nccl_plugin", "", names ? Health::info : Health::skipped,
                    names ? plugin_verdict(system, *names) : names.error().message});
}

}  // namespace railyard::diagnose
