// The GPUs, and the ways from a NIC into their memory.
#include <fmt/core.h>

#include <cstdio>
#include <map>

#include "base/text.h"
#include "memory/device.h"
#include "tools/diagnose/sysfs.h"
#include "tools/doctor/doctor.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

constexpr const char* kDriverVersionFile = "/proc/driver/nvidia/version";

std::string driver_version(const SystemInfo& system) {
  for (const std::string& word : words_of(system.read(kDriverVersionFile))) {
    if (word.find('.') != std::string::npos && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return {};
}

std::string count_models(const std::vector<Gpu>& gpus) {
  std::map<std::string, int> counts;
  for (const Gpu& gpu : gpus) ++counts[gpu.model.empty() ? "GPU" : gpu.model];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [model, count] : counts) parts.push_back(fmt::format("{} x {}", count, model));
  return join(parts, ", ");
}

Check judge_gpus(const SystemInfo& system) {
  const std::string version = driver_version(system);
  std::string found = count_models(system.machine.gpus) + (version.empty() ? "" : ", driver " + version);
  const Result<int> visible = system.live() ? memory::devices().count() : Result<int>(0);
  if (system.machine.gpus.empty() && (!visible || *visible == 0)) {
    return {"gpu", "", Health::info, "no GPU was found, so transfers are of host memory only",
            "if there should be one: install the NVIDIA driver, and give the container the GPU"};
  }
  if (!visible) {
    return {"gpu", "", Health::failed, fmt::format("{}, but {}", found, visible.error().message),
            "check nvidia-smi and CUDA_VISIBLE_DEVICES; a container needs the driver's libraries too"};
  }
  if (system.live()) return {"gpu", "", Health::ok, fmt::format("CUDA offers {}: {}", *visible, found)};
  if (system.has("/proc/driver/nvidia")) return {"gpu", "", Health::ok, found};
  return {"gpu", "", Health::failed, found + ", but there is no /proc/driver/nvidia",
          "install and load the NVIDIA driver"};
}

/// dma-buf export takes the open kernel module and Linux 5.12.
bool has_dma_buf(const SystemInfo& system) {
  int major = 0;
  int minor = 0;
  std::sscanf(system.read("/proc/sys/kernel/osrelease").c_str(), "%4d.%4d", &major, &minor);
  return system.read(kDriverVersionFile).find("Open Kernel Module") != std::string::npos &&
         std::pair(major, minor) >= std::pair(5, 12);
}

/// Whether the kernel has a way. That it works for each GPU is for check_rdma() to say.
Check judge_gpudirect(const SystemInfo& system) {
  for (const std::string module : {"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"}) {
    if (system.has("/sys/module/" + module))
      return {"gpudirect", "", Health::info, "the module " + module + " is loaded"};
  }
  if (has_dma_buf(system))
    return {"gpudirect", "", Health::info, "the open NVIDIA module and this kernel offer dma-buf"};
  return {"gpudirect", "", Health::warning,
          "no peer-memory module is loaded and there is no dma-buf, so GPU memory is staged through the host",
          "modprobe nvidia_peermem, or use NVIDIA's open kernel module on Linux 5.12 or later"};
}

/// One finding for all GPUs, since one setting decides for them all.
std::optional<Check> judge_iommu(const SystemInfo& system) {
  const auto& gpus = system.machine.gpus;
  const auto translated = std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& gpu) {
    return system.read(SystemInfo::pci_folder(gpu.id) + "/iommu_group/type").starts_with("DMA");
  });
  if (translated == gpus.end() || (gpus.size() == 1 && !system.has_rdma())) return {};
  const auto units = list_folder(system.sysroot + "/sys/class/iommu");
  if (!units.empty() && units.front().starts_with("smmu")) {
    return Check{"gpudirect", translated->id, Health::info, "an IOMMU translates its addresses, as is usual on Arm"};
  }
  return Check{"gpudirect", translated->id, Health::warning,
               "an IOMMU translates its addresses, which can slow or break traffic straight from a NIC or another GPU",
               "on x86 hosts, boot with iommu=pt"};
}

}  // namespace

void check_gpus(const SystemInfo& system, Checks& checks) {
  checks.push_back(judge_gpus(system));
  for (const topology::GpuHealth& gpu : system.gpu_health) {
    if (gpu.failure.empty()) continue;
    checks.push_back({"gpu", gpu.id, Health::failed, gpu.failure,
                      "look for an Xid in dmesg, and restart the machine; if it recurs, have the GPU replaced"});
  }
  for (const Gpu& gpu : system.machine.gpus) {
    if (gpu.unusable.empty()) continue;
    checks.push_back(
        {"gpu", gpu.id, Health::info, gpu.unusable, "if this job should have it, ask for it in the job's resources"});
  }
}

void check_gpudirect(const SystemInfo& system, Checks& checks) {
  const bool applies = !system.machine.gpus.empty() && system.has_rdma();
  const std::optional<Check> iommu = judge_iommu(system);
  if (applies) checks.push_back(judge_gpudirect(system));
  if (iommu) checks.push_back(*iommu);
  if (applies || iommu) return;
  checks.push_back(system.machine.gpus.empty()
                       ? Check{"gpudirect", "", Health::skipped, "there is no GPU"}
                       : Check{"gpudirect", "", Health::info,
                               "there is no RDMA device, so TCP stages GPU memory through host memory"});
}

void check_tcpx_daemon(const SystemInfo& system, Checks& checks) {
  const std::string folder = system.variable("NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX").value_or("/tmp");
  const auto has_socket = [&](const std::string& place) { return system.has(place + "/rx_rule_manager"); };
  const auto asks_for_it = [](const auto& entry) {
    return entry.first.starts_with("NCCL_GPUDIRECTTCPX_") ||
           (entry.first.ends_with("_NET_PLUGIN") && lower(entry.second).find("tcpx") != std::string::npos);
  };
  const char* start = "run tcpgpudmarxd on this host, and mount its /run/tcpx where the plugin looks";
  if (has_socket(folder)) {
    const auto names = list_folder(system.sysroot + folder);
    const auto served =
        std::count_if(names.begin(), names.end(), [](const auto& name) { return name.starts_with("get_gpu_fd_"); });
    const std::string evidence = fmt::format("{} has the receive daemon's sockets, for {} GPUs", folder, served);
    checks.push_back(served > 0
                         ? Check{"tcpx", "", Health::ok, evidence}
                         : Check{"tcpx", "", Health::failed, evidence, "read the log of tcpgpudmarxd, and restart it"});
  } else if (has_socket("/run/tcpx")) {
    checks.push_back({"tcpx", "", Health::failed,
                      "the receive daemon's sockets are in /run/tcpx, and the plugin looks in " + folder,
                      "export NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=/run/tcpx"});
  } else if (std::any_of(system.variables.begin(), system.variables.end(), asks_for_it)) {
    checks.push_back({"tcpx", "", Health::failed,
                      fmt::format("TCPX is configured, and there is no {}/rx_rule_manager", folder), start});
  } else {
    checks.push_back({"tcpx", "", Health::skipped, "GPUDirect-TCPX is not set up here"});
  }
}

}  // namespace railyard::diagnose
