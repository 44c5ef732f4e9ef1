// libibverbs, loaded at run time. Posting and polling go through the tables of its own objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

#include "railyard/result.h"

#define RY_VERBS_ENTRY_POINTS(X) \
  X(ack_async_event)             \
  X(alloc_pd)                    \
  X(close_device)                \
  X(create_cq)                   \
  X(create_qp)                   \
  X(dealloc_pd)                  \
  X(dereg_mr)                    \
  X(destroy_cq)                  \
  X(destroy_qp)                  \
  X(fork_init)                   \
  X(free_device_list)            \
  X(get_async_event)             \
  X(get_device_list)             \
  X(modify_qp)                   \
  X(open_device)                 \
  X(query_device)                \
  X(query_gid)                   \
  X(query_port)                  \
  X(reg_dmabuf_mr)               \
  X(reg_mr_iova2)                \
  X(wc_status_str)

namespace railyard::transport::verbs {

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here
#define RY_DECLARE(name) decltype(&::ibv_##name) name = nullptr;
  RY_VERBS_ENTRY_POINTS(RY_DECLARE)
#undef RY_DECLARE
};

/// The first call loads it, for the life of the process. Any thread may call it.
Status load_library();
/// Once load_library() has succeeded.
const Library& library();
/// Puts a test double in its place; null undoes it. Call it while no engine exists.
void replace_library(const Library* replacement);

/// Code::system, saying "`doing`: " and the reason, unless the error number `result` is 0.
Status check(int result, std::string_view doing);

struct Destroy {
  void operator()(ibv_context* context) const { library().close_device(context); }
  void operator()(ibv_pd* domain) const { library().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { library().dereg_mr(region); }
  void operator()(ibv_cq* queue) const { library().destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { library().destroy_qp(pair); }
  void operator()(ibv_device** list) const { library().free_device_list(list); }
};
template <class T>
using Object = std::unique_ptr<T, Destroy>;

}  // namespace railyard::transport::verbs
