#include "tools/doctor/rdma_checks.h"

#include <map>

#include "base/error.h"
#include "base/text.h"
#include "memory/device.h"
#include "railyard/engine.h"
#include "tools/bench/storage.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

constexpr const char* kRdmaNeeds =
    "InfiniBand and RoCE need libibverbs with its providers (rdma-core 34 or later), and EFA needs AWS's libfabric; "
    "see also the checks of ports, memlock and settings";

/// What the ports say of one GPU.
struct GpuPaths {
  std::vector<std::string> direct;
  std::vector<std::string> staged;
  std::vector<std::string> reasons;

  void add(const std::string& port, const RdmaPortUse::Gpu& gpu) {
    (gpu.direct ? direct : staged).push_back(port);
    if (!gpu.direct && !gpu.reason.empty()) topology::add_once(reasons, gpu.reason);
  }
};

Check judge_gpu_paths(int ordinal, const GpuPaths& paths) {
  const std::string gpu = fmt::format("GPU {}", ordinal);
  const std::string direct = "direct over " + join(paths.direct, ", ");
  if (paths.staged.empty()) return {"gpudirect", gpu, Health::ok, direct};
  return {"gpudirect", gpu, Health::warning,
          fmt::format("{}staged through host memory over {}: {}", paths.direct.empty() ? "" : direct + ", but ",
                      join(paths.staged, ", "), join(paths.reasons, "; ")),
          "GPUDirect needs a NIC near the GPU, and dma-buf (NVIDIA's open module on Linux 5.12 or later) or "
          "nvidia_peermem; on EFA it also needs AWS's libfabric, with libcudart.so on the library path"};
}

/// A GPU is judged by the ports that its traffic takes, since the far ones stage its memory on purpose.
void judge_gpus_of(const std::vector<RdmaPortUse>& ports, Checks& checks) {
  std::map<int, GpuPaths> near;
  std::map<int, GpuPaths> all;
  for (const RdmaPortUse& port : ports) {
    for (const RdmaPortUse::Gpu& gpu : port.gpus) {
      all[gpu.ordinal].add(port.name, gpu);
      if (gpu.near) near[gpu.ordinal].add(port.name, gpu);
    }
  }
  for (const auto& [ordinal, paths] : all)
    checks.push_back(judge_gpu_paths(ordinal, near.contains(ordinal) ? near[ordinal] : paths));
}

/// Each GPU whose memory cannot be registered becomes a failed check.
Result<std::vector<RdmaPortUse>> survey_rdma_ports(Checks& checks) {
  // "auto" whatever RAILYARD_TRANSPORT says, since a transport that is forced and fails leaves no engine to ask.
  RY_ASSIGN(const Engine engine, Engine::create({.listen = "127.0.0.1:0", .transport = "auto"}));
  const Result<int> gpus = memory::devices().count();
  std::vector<Region> regions;
  for (int ordinal = 0; gpus && ordinal < *gpus; ++ordinal) {
    const Result<Buffer> buffer = bench::allocate(2 * kMiB, ordinal);
    const Result<Region> region = buffer ? engine.register_memory(*buffer) : buffer.error();
    if (region) {
      regions.push_back(*region);
    } else {
      checks.push_back({"gpudirect", fmt::format("GPU {}", ordinal), Health::failed,
                        "its memory cannot be registered: " + region.error().message, "see the checks of the GPU"});
    }
  }
  return engine.rdma_ports();
}

}  // namespace

void judge_rdma_ports(const std::vector<RdmaPortUse>& ports, Checks& checks) {
  std::map<std::string, std::vector<std::string>> used;  // by transport
  std::size_t used_count = 0;
  std::size_t inactive = 0;
  bool any_fault = false;
  Checks unused;
  for (const RdmaPortUse& port : ports) {
    if (!port.transport.empty()) {
      used[port.transport].push_back(port.name);
      ++used_count;
    } else if (!port.active) {
      ++inactive;  // check_ports() says whether that is a fault
    } else if (port.by_design) {
      unused.push_back({"rdma", port.name, Health::info, "it is left out: " + port.reason});
    } else {
      any_fault = true;
      unused.push_back({"rdma", port.name, Health::warning, "it is active and unused: " + port.reason, kRdmaNeeds});
    }
  }
  Check summary{"rdma", "", Health::ok, fmt::format("{} of {} RDMA ports are used", used_count, ports.size())};
  for (const auto& [transport, names] : used)
    summary.evidence += fmt::format(", by {}: {}", transport, join(names, ", "));
  if (inactive > 0) summary.evidence += fmt::format("; {} {} not active", inactive, inactive == 1 ? "is" : "are");
  if (any_fault) {
    summary.health = used_count == 0 ? Health::failed : Health::warning;
    summary.remedy = kRdmaNeeds;
  } else if (used_count == 0) {
    summary.health = Health::info;
  }
  checks.push_back(summary);
  checks.insert(checks.end(), unused.begin(), unused.end());
  judge_gpus_of(ports, checks);
}

void check_rdma(const SystemInfo& system, Checks& checks) {
  if (!system.has_rdma() || !system.live()) {
    checks.push_back(
        {"rdma", "", Health::skipped, system.has_rdma() ? "a sysroot cannot be tried" : "there is no RDMA device"});
    return;
  }
  const Result<std::vector<RdmaPortUse>> ports = survey_rdma_ports(checks);
  if (ports) return judge_rdma_ports(*ports, checks);
  checks.push_back(
      {"rdma", "", Health::failed, "no engine starts: " + ports.error().message, "see the check of settings"});
}

void check_libraries(const SystemInfo& system, Checks& checks) {
  const auto sought = {"libibverbs.", "libmlx5", "libefa", "libfabric.", "libcuda.", "libcudart.", "libnccl-net"};
  const std::string maps = system.read("/proc/self/maps");
  std::vector<std::string> files;
  for (const std::string_view line : split(maps, '\n')) {
    const std::string_view file = line.substr(std::min(line.find('/'), line.size()));
    const auto names_it = [&](const char* start) { return file.substr(file.rfind('/') + 1).starts_with(start); };
    if (std::any_of(sought.begin(), sought.end(), names_it)) topology::add_once(files, std::string(file));
  }
  checks.push_back(files.empty() ? Check{"libraries", "", Health::skipped, "no RDMA or NVIDIA library was loaded"}
                                 : Check{"libraries", "", Health::info, join(files, ", ")});
}

}  // namespace railyard::diagnose
