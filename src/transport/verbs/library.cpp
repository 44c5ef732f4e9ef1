#include "transport/verbs/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace railyard::transport::verbs {
namespace {

Library g_libibverbs;
const Library* g_libibverbs_in_use = &g_libibverbs;

template <class Function>
Status find_function(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function != nullptr) return {};
  return fail(Code::system, "libibverbs.so.1 has no {}: it must be that of rdma-core 34 or later", name);
}

// With the devices at hand, a missing library is a fault.
Status load_once() {
  void* const handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return fail(Code::system,
                "libibverbs cannot be loaded ({}): install libibverbs1 and ibverbs-providers, or on Red Hat libibverbs",
                dlerror());
  }
#define RY_FIND(name) RY_TRY(find_function(handle, "ibv_" #name, g_libibverbs.name));
  RY_VERBS_ENTRY_POINTS(RY_FIND)
#undef RY_FIND
  // Before Linux 5.12, a fork can otherwise leave the NIC with pages that the parent no longer has. It fails only if
  // another library has registered memory already, and so has made this choice.
  g_libibverbs.fork_init();
  return {};
}

}  // namespace

Status load_library() {
  if (g_libibverbs_in_use != &g_libibverbs) return {};
  static const Status loaded = load_once();
  return loaded;
}

const Library& library() { return *g_libibverbs_in_use; }

void replace_library(const Library* replacement) {
  g_libibverbs_in_use = replacement != nullptr ? replacement : &g_libibverbs;
}

Status check(int result, std::string_view doing) {
  if (result == 0) return {};
  return fail(Code::system, "{}: {}", doing, errno_text(result > 0 ? result : errno));
}

}  // namespace railyard::transport::verbs
