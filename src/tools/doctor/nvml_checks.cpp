// The GPUs' condition, as NVML reports it.
#include <fmt/core.h>

#include "base/text.h"
#include "tools/diagnose/sysfs.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/findings.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

using topology::GpuHealth;

std::string nvml_is_silent(const SystemInfo& system, const char* what) {
  return system.gpu_health.empty() ? "NVML offers no GPU" : fmt::format("no GPU here reports {}", what);
}

/// The NVSwitches of an HGX B200 or B300 are no PCI devices. Only the HCAs that manage them show.
bool has_nvswitch_devices(const SystemInfo& system) {
  const auto& nics = system.machine.nics;
  return !list_folder(system.sysroot + "/proc/driver/nvidia-nvswitch/devices").empty() ||
         std::any_of(nics.begin(), nics.end(), [](const auto& nic) { return nic.manages_nvswitch; });
}

/// No value inside a container, which does not see the host's processes.
std::optional<bool> fabric_manager_runs(const SystemInfo& system) {
  if (system.read("/proc/1/comm") != "systemd") return {};
  const auto processes = list_folder(system.sysroot + "/proc");
  return std::any_of(processes.begin(), processes.end(), [&](const std::string& process) {
    return to_unsigned(process) && system.read("/proc/" + process + "/comm").starts_with("nv-fabricmanage");
  });
}

}  // namespace

void check_nvlinks(const SystemInfo& system, Checks& checks) {
  Findings findings("nvlink", checks);
  const auto& gpus = system.gpu_health;
  const bool switched = has_nvswitch_devices(system) || std::any_of(gpus.begin(), gpus.end(), [](const GpuHealth& gpu) {
                          return gpu.nvlinks.to_switch;
                        });
  int total = 0;
  for (const GpuHealth& health : gpus) {
    const Gpu* gpu = topology::find_by_id(system.machine.gpus, health.id);
    // MIG turns NVLink off.
    if (gpu == nullptr || !health.failure.empty() || !gpu->mig_devices.empty()) continue;
    const int up = health.nvlinks.up;
    const int usual = topology::usual_nvlinks({&system.machine, 1}, *gpu);
    const char* remedy =
        "`nvidia-smi nvlink -s` names the links; reset the GPUs, and if that fails have the board serviced";
    total += up;
    if (up < usual) {
      findings.add(gpu->id, switched ? Health::failed : Health::warning,
                   fmt::format("it has {} up, where other GPUs have {}", topology::nvlink_count(up), usual), remedy);
    } else if (switched && health.nvlinks.down > 0 && gpu->model.find("800") == std::string::npos) {
      // Behind NVSwitches every link is wired. The A800 and H800 are sold with some turned off.
      findings.add(gpu->id, Health::warning,
                   fmt::format("{} of its {} NVLinks are down", health.nvlinks.down, up + health.nvlinks.down), remedy);
    }
  }
  findings.finish(total > 0, fmt::format("{} are up, and no GPU has fewer than another", total),
                  nvml_is_silent(system, "an NVLink that is up"));
}

void check_fabric_manager(const SystemInfo& system, Checks& checks) {
  Findings findings("fabric_manager", checks);
  const auto in_state = [&](GpuHealth::Fabric state) {
    std::vector<std::string> ids;
    for (const GpuHealth& gpu : system.gpu_health) {
      if (gpu.fabric == state) ids.push_back(gpu.id);
    }
    return join(ids, ", ");
  };
  const char* start = "systemctl enable --now nvidia-fabricmanager, of the same release as the driver";
  const std::string waiting = in_state(GpuHealth::Fabric::waiting);
  const std::string refused = in_state(GpuHealth::Fabric::refused);
  const std::optional<bool> runs = has_nvswitch_devices(system) ? fabric_manager_runs(system) : std::nullopt;
  if (!waiting.empty()) {
    // A GPU that is alone in a virtual machine may work without it.
    findings.add("", system.gpu_health.size() > 1 ? Health::failed : Health::warning,
                 "Fabric Manager has not registered " + waiting, start);
  } else if (runs == false) {
    findings.add("", Health::failed, "this machine has NVSwitches, and Fabric Manager is not running", start);
  }
  if (!refused.empty()) {
    findings.add("", Health::failed, "Fabric Manager failed to register " + refused, "read /var/log/fabricmanager.log");
  }
  const bool joined = !in_state(GpuHealth::Fabric::joined).empty();
  findings.finish(joined || runs.has_value(), joined ? "it has registered the GPUs" : "it is running",
                  has_nvswitch_devices(system) ? "these GPUs do not report it, and a container cannot see its process"
                                               : "no GPU is behind an NVSwitch");
}

void check_gpu_memory(const SystemInfo& system, Checks& checks) {
  Findings findings("ecc", checks);
  bool counted = false;
  for (const GpuHealth& gpu : system.gpu_health) {
    counted |= gpu.uncorrected_errors.has_value();
    if (gpu.remap_failed) {
      findings.add(gpu.id, Health::failed, "it could not remap a faulty row of its memory", "have the GPU replaced");
    } else if (gpu.uncorrected_errors > 0U) {
      findings.add(
          gpu.id, Health::failed,
          fmt::format("{} uncorrected ECC errors since the driver was loaded", gpu.uncorrected_errors.value_or(0)),
          "drain the machine and reset the GPU (nvidia-smi -r); if they recur, have it replaced");
    } else if (gpu.remap_pending) {
      findings.add(gpu.id, Health::warning, "a faulty row of its memory waits to be remapped",
                   "reset it: nvidia-smi -r");
    }
  }
  findings.finish(counted, "no uncorrected error since the driver was loaded", nvml_is_silent(system, "ECC errors"));
}

void check_throttling(const SystemInfo& system, Checks& checks) {
  Findings findings("throttling", checks);
  bool told = false;
  for (const GpuHealth& gpu : system.gpu_health) {
    told |= gpu.clock_events.has_value();
    const std::uint64_t events = gpu.clock_events.value_or(0);
    if ((events & GpuHealth::kHeat) != 0) {
      findings.add(gpu.id, Health::warning, "it is throttled because it is too hot", "check its cooling");
    } else if ((events & GpuHealth::kPowerBrake) != 0) {
      findings.add(gpu.id, Health::warning, "it is throttled by the machine's power brake", "check the power supplies");
    } else if ((events & GpuHealth::kHardwareSlowdown) != 0) {
      findings.add(gpu.id, Health::warning, "its hardware has throttled it to half its clock or less",
                   "check its cooling and its power; `nvidia-smi -q -d PERFORMANCE` says more");
    } else if ((events & GpuHealth::kPowerCap) != 0) {
      findings.add(gpu.id, Health::info, "it is at its power limit, as is usual under full load");
    }
  }
  findings.finish(told, "no GPU is slowed by heat or power", nvml_is_silent(system, "what holds its clocks down"));
}

}  // namespace railyard::diagnose
