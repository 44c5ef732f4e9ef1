#include "transport/rdma/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace railyard::transport::rdma {
namespace {

constexpr std::uint64_t kLeastLockedBytes = 64 * kMiB;

// The kernel asks for the capability in the first user namespace, so a rootless container's counts for nothing.
bool may_lock_without_limit() {
  const std::vector<std::string> users = words_of(read_attribute("/proc/self/uid_map").value_or(""));
  if (!users.empty() && users != std::vector<std::string>{"0", "0", "4294967295"}) return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

std::optional<std::uint64_t> locked_limit() {
  if (may_lock_without_limit()) return {};
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

}  // namespace

Status check_locked_memory() {
  if (locked_limit().value_or(kLeastLockedBytes) >= kLeastLockedBytes) return {};
  return with_locked_memory_advice(
      fail(Code::limit, "RDMA needs at least {} of locked memory", format_size(kLeastLockedBytes)));
}

Error with_locked_memory_advice(Error error) {
  if (const auto limit = locked_limit()) {
    error.message += fmt::format(
        "; this process may lock only {}: run 'ulimit -l unlimited', or give its container --ulimit memlock=-1 or "
        "IPC_LOCK",
        format_size(*limit));
  }
  return error;
}

}  // namespace railyard::transport::rdma
