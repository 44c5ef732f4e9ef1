// Endpoints and completion queues. Both hold back what they are given, and let it go in a random order.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "doubles/efa/state.h"

namespace railyard::test::efa {
namespace {

using Fault = EfaShim::Fault;

struct Posted {
  bool write;
  iovec here;
  std::uint64_t descriptor;
  fi_rma_iov there;
  fi_addr_t peer;
  void* context;
  std::uint64_t data;
  std::uint64_t flags;
};

struct ShimEndpoint;

struct ShimCompletions : fid_cq {
  fid_cq* real;
  std::size_t size;
  ShimEndpoint* endpoint = nullptr;
  std::vector<fi_cq_data_entry> held = {};
  bool failed = false;
};

struct ShimEndpoint : fid_ep {
  fid_ep* real;
  const ShimDomain* domain;
  ShimCompletions* completions = nullptr;
  std::vector<Posted> unannounced = {};  // with FI_MORE, until one without it is posted
  std::vector<Posted> held = {};
  std::set<void*> contexts = {};  // of the operations that have not completed
};

ShimRegion* find_region(std::uint64_t key, std::uintptr_t address, std::uint64_t bytes, std::uint64_t access) {
  const auto found = state().regions.find(key);
  const bool fits = found != state().regions.end() && found->second->covers(address, bytes);
  return fits && (found->second->access & access) != 0 ? found->second : nullptr;
}

ShimRegion* local_region(const Posted& posted) {
  return find_region(posted.descriptor, reinterpret_cast<std::uintptr_t>(posted.here.iov_base), posted.here.iov_len,
                     posted.write ? FI_WRITE : FI_READ);
}

ssize_t post(fid_ep* endpoint, const fi_msg_rma& message, std::uint64_t flags, bool write) {
  std::unique_lock lock(state().mutex);
  auto& self = *static_cast<ShimEndpoint*>(endpoint);
  state().faults_changed.wait(lock, [&] { return state().faults[self.domain->nic] != Fault::blocking; });
  if (message.iov_count != 1 || message.rma_iov_count != 1) return violation("an operation of several segments");
  const Posted posted{write,
                      *message.msg_iov,
                      reinterpret_cast<std::uintptr_t>(*message.desc),
                      *message.rma_iov,
                      message.addr,
                      message.context,
                      message.data,
                      flags};
  const ShimRegion* const local = local_region(posted);
  if (local == nullptr || local->domain != self.domain) return violation("a buffer that is not registered for this");
  if (posted.here.iov_len > state().settings.max_operation_bytes) return violation("an operation that is too large");
  if (posted.data > UINT32_MAX || (flags & FI_FENCE) != 0) return violation("a fence, or over 32 bits of data");
  if (self.contexts.size() >= state().settings.queue_depth || state().faults[self.domain->nic] == Fault::refusing ||
      state().random() % 16 == 0) {
    return -FI_EAGAIN;
  }
  if (posted.context == nullptr || !self.contexts.insert(posted.context).second) {
    return violation("an operation without a context of its own");
  }
  std::memset(posted.context, 0xa5, sizeof(fi_context2));
  self.unannounced.emplace_back(posted).flags &= ~FI_MORE;
  if ((flags & FI_MORE) != 0) return 0;
  for (const Posted& announced : std::exchange(self.unannounced, {})) self.held.push_back(announced);
  return 0;
}

// False if it is to be tried again.
bool issue(ShimEndpoint& self, Posted& posted) {
  const std::size_t bytes = posted.here.iov_len;
  const ShimRegion* const local = local_region(posted);
  const ShimRegion* const remote =
      find_region(posted.there.key, posted.there.addr, bytes, posted.write ? FI_REMOTE_WRITE : FI_REMOTE_READ);
  if (local == nullptr) violation("a buffer was deregistered under its operation");
  self.completions->failed |=
      local == nullptr || remote == nullptr || state().faults[self.domain->nic] >= Fault::failing;
  if (self.completions->failed) return true;

  const iovec here{local->host_view + (reinterpret_cast<std::uintptr_t>(posted.here.iov_base) - local->start), bytes};
  const fi_rma_iov there{posted.there.addr - remote->start, bytes, remote->key};
  // Debian's tcp provider crashes if a connection closes within a read, or within a write that signals. So reads are
  // copied here, and a signal follows on an empty write of its own: the provider keeps the two in order.
  const bool split = (posted.flags & FI_REMOTE_CQ_DATA) != 0 && bytes > 0;
  if (posted.write) {
    const fi_msg_rma message{&here, nullptr, 1, posted.peer, &there, 1, split ? &self : posted.context, posted.data};
    const ssize_t result = fi_writemsg(self.real, &message, split ? FI_COMPLETION : posted.flags);
    if (result == -FI_EAGAIN) return false;
    self.completions->failed = result != 0;
  } else {
    std::memcpy(here.iov_base, remote->host_view + there.addr, bytes);
    self.completions->held.push_back({.op_context = posted.context, .flags = FI_RMA | FI_READ});
  }
  EfaShim::Counters& counters = state().counters;
  counters.operations += split ? 0 : 1;
  counters.read_bytes += posted.write ? 0 : bytes;
  counters.from_gpu_bytes += (posted.write ? local : remote)->on_gpu ? bytes : 0;
  counters.to_gpu_bytes += (posted.write ? remote : local)->on_gpu ? bytes : 0;
  posted.here.iov_len = 0;
  return !split;
}

// Offers about half of `held` to `take`, shuffled, and keeps the rest.
template <class T, class Take>
void release_some(std::vector<T>& held, Take take) {
  for (std::size_t tries = held.size(); tries > 0; tries--) {
    const std::size_t index = state().random() % (2 * held.size());
    if (index >= held.size() || !take(held[index])) continue;
    state().counters.overtakings += index > 0 ? 1 : 0;
    held.erase(held.begin() + static_cast<std::ptrdiff_t>(index));
  }
}

ssize_t read_completions(fid_cq* queue, void* buffer, std::size_t most) {
  const std::lock_guard lock(state().mutex);
  auto& self = *static_cast<ShimCompletions*>(queue);
  ShimEndpoint& endpoint = *self.endpoint;
  if (state().faults[endpoint.domain->nic] == Fault::silent) return -FI_EAGAIN;
  release_some(endpoint.held, [&](Posted& posted) { return issue(endpoint, posted); });

  fi_cq_data_entry entries[64];
  const ssize_t arrived = fi_cq_read(self.real, entries, std::size(entries));
  for (ssize_t i = 0; i < arrived; i++) {
    if (entries[i].op_context != &endpoint) self.held.push_back(entries[i]);
  }
  if (self.held.size() > self.size) return violation("a completion queue has overrun");
  if (self.failed || arrived == -FI_EAVAIL) return -FI_EAVAIL;

  std::size_t count = 0;
  release_some(self.held, [&](const fi_cq_data_entry& entry) {
    if (count == most) return false;
    endpoint.contexts.erase(entry.op_context);
    static_cast<fi_cq_data_entry*>(buffer)[count++] = entry;
    return true;
  });
  return count > 0 ? static_cast<ssize_t>(count) : -FI_EAGAIN;
}

ssize_t read_error(fid_cq* /*queue*/, fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
  entry->err = FI_ECONNABORTED;
  return 1;
}

int close_endpoint(fid* endpoint) {
  const int nic = shim_of<ShimEndpoint>(endpoint)->domain->nic;
  const int result = close_wrapper<ShimEndpoint>(endpoint);
  const std::lock_guard lock(state().mutex);
  return state().faults[nic] == Fault::wedged ? -FI_EBUSY : result;
}

int bind(fid* endpoint, fid* other, std::uint64_t flags) {
  const std::lock_guard lock(state().mutex);
  ShimEndpoint& self = *shim_of<ShimEndpoint>(endpoint);
  if (other->fclass != FI_CLASS_CQ) return fi_ep_bind(self.real, other, flags);
  self.completions = shim_of<ShimCompletions>(other);
  self.completions->endpoint = &self;
  return fi_ep_bind(self.real, &self.completions->real->fid, flags);
}

int control(fid* endpoint, int command, void* argument) {
  const std::lock_guard lock(state().mutex);
  return fi_control(&shim_of<ShimEndpoint>(endpoint)->real->fid, command, argument);
}

int get_name(fid* endpoint, void* address, std::size_t* bytes) {
  return fi_getname(&shim_of<ShimEndpoint>(endpoint)->real->fid, address, bytes);
}

int set_option(fid* /*endpoint*/, int /*level*/, int option, const void* /*value*/, std::size_t /*bytes*/) {
  constexpr int kCudaApiPermitted = 10;
  return option == kCudaApiPermitted && state().settings.gpu == EfaShim::Gpu::blocking_copies ? -FI_EOPNOTSUPP : 0;
}

}  // namespace

int open_completions(fid_domain* domain, fi_cq_attr* request, fid_cq** made, void* context) {
  static fi_ops base{.close = close_wrapper<ShimCompletions>};
  static fi_ops_cq calls{.read = read_completions, .readerr = read_error};
  const std::lock_guard lock(state().mutex);
  if (request->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  fid_cq* real = nullptr;
  if (const int error = fi_cq_open(static_cast<ShimDomain*>(domain)->real, request, &real, context)) return error;
  *made = new ShimCompletions{{{.fclass = FI_CLASS_CQ, .ops = &base}, &calls}, real, request->size};
  return 0;
}

int open_endpoint(fid_domain* domain, fi_info* /*info*/, fid_ep** made, void* context) {
  static fi_ops base{.close = close_endpoint, .bind = bind, .control = control};
  static fi_ops_ep calls{.setopt = set_option};
  static fi_ops_cm names{.getname = get_name};
  static fi_ops_rma rma{.readmsg = [](fid_ep* self, const fi_msg_rma* message,
                                      std::uint64_t flags) { return post(self, *message, flags, false); },
                        .writemsg = [](fid_ep* self, const fi_msg_rma* message,
                                       std::uint64_t flags) { return post(self, *message, flags, true); }};
  const std::lock_guard lock(state().mutex);
  const auto* const owner = static_cast<ShimDomain*>(domain);
  fid_ep* real = nullptr;
  if (const int error = fi_endpoint(owner->real, state().real_info, &real, context)) return error;
  *made = new ShimEndpoint{{.fid = {.ops = &base}, .ops = &calls, .cm = &names, .rma = &rma}, real, owner};
  return 0;
}

}  // namespace railyard::test::efa
