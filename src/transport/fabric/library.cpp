#include "transport/fabric/library.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/error.h"
#include "base/scoped_environment.h"
#include "base/text.h"

namespace railyard::transport::fabric {
namespace {

constexpr std::uint32_t kOldestVersion = FI_VERSION(1, 11);
// It brought dmabuf. From 1.18 on, efa uses the device's RDMA wherever there is any.
constexpr std::uint32_t kNewestVersion = FI_VERSION(1, 20);

Library g_libfabric;
const Library* g_libfabric_in_use = &g_libfabric;

template <class Function>
Status find_function(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) return fail(Code::unavailable, "libfabric.so.1 has no {}", name);
  return {};
}

Status load_once() {
  // libfabric reads its settings once, and they then hold for all its users in the process, so these are few.
  ScopedEnvironment while_it_starts;
  const auto set_default = [&](const char* name) {
    if (!env(name)) while_it_starts.set(name, "1");
  };
  // Debian's libfabric links the PSM libraries, which would take over SIGINT and SIGTERM.
  set_default("IPATH_NO_BACKTRACE");
  set_default("HFI_NO_BACKTRACE");
  // On older systems efa otherwise aborts the process at a fork. aws-ofi-nccl sets the same, but too late if railyard
  // is first. Together with a demand for huge pages, it makes efa abort at once.
  if (!env("FI_EFA_USE_HUGE_PAGE")) set_default("FI_EFA_FORK_SAFE");
  void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return fail(Code::unavailable, "libfabric cannot be loaded ({}): install it, or add its folder to LD_LIBRARY_PATH",
                dlerror());
  }
  decltype(&::fi_version) version = nullptr;
  RY_TRY(find_function(handle, "fi_version", version));
  RY_TRY(find_function(handle, "fi_getinfo", g_libfabric.getinfo));
  RY_TRY(find_function(handle, "fi_freeinfo", g_libfabric.freeinfo));
  RY_TRY(find_function(handle, "fi_dupinfo", g_libfabric.dupinfo));
  RY_TRY(find_function(handle, "fi_fabric", g_libfabric.fabric));
  RY_TRY(find_function(handle, "fi_strerror", g_libfabric.strerror));
  if (version() < kOldestVersion) {
    return fail(Code::unavailable, "libfabric is {}.{}, and must be {}.{} or later", FI_MAJOR(version()),
                FI_MINOR(version()), FI_MAJOR(kOldestVersion), FI_MINOR(kOldestVersion));
  }
  g_libfabric.version = std::min(version(), kNewestVersion);

  // The first query starts it.
  fi_info* providers = nullptr;
  if (g_libfabric.getinfo(g_libfabric.version, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &providers) == 0) {
    g_libfabric.freeinfo(providers);
  }
  return {};
}

}  // namespace

Status load_library() {
  static const Status loaded = load_once();
  return loaded;
}

const Library& library() { return *g_libfabric_in_use; }

void replace_library(const Library* replacement) {
  g_libfabric_in_use = replacement != nullptr ? replacement : &g_libfabric;
}

Status check(std::int64_t result, std::string_view doing) {
  if (result >= 0) return {};
  return fail(Code::system, "{}: {}", doing, library().strerror(static_cast<int>(-result)));
}

}  // namespace railyard::transport::fabric
