// Registrations as EFA has them: the provider chooses the key, and the peer names virtual addresses.
#include <fcntl.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <algorithm>

#include "doubles/efa/state.h"
#include "doubles/fake_devices.h"

namespace railyard::test {
namespace efa {
namespace {

constexpr std::uint64_t kFromDmabuf = std::uint64_t{1} << 40;

struct Dmabuf {
  int fd;
  std::uint64_t offset;
  std::size_t bytes;
  std::byte* base;
};

int close_region(fid* object) {
  const std::lock_guard lock(state().mutex);
  auto* const region = shim_of<ShimRegion>(object);
  state().regions.erase(region->key);
  const std::unique_ptr<ShimRegion> closing(region);
  return fi_close(&region->real->fid);
}

int find_range(const fi_mr_attr& request, std::uint64_t flags, iovec& range) {
  if (request.iov_count != 1) return violation("a registration of several ranges");
  if ((flags & kFromDmabuf) == 0) {
    range = *request.mr_iov;
    return 0;
  }
  const auto& dmabuf = *reinterpret_cast<const Dmabuf*>(request.mr_iov);
  if (fcntl(dmabuf.fd, F_GETFD) < 0 || reinterpret_cast<std::uintptr_t>(dmabuf.base) % getpagesize() != 0) {
    return violation("a dmabuf that is not open, or does not start at a page");
  }
  state().counters.dmabufs++;
  range = {dmabuf.base + dmabuf.offset, dmabuf.bytes};
  return 0;
}

}  // namespace

int register_memory(fid* domain, const fi_mr_attr* request, std::uint64_t flags, fid_mr** made) {
  static fi_ops base{.close = close_region};
  const std::lock_guard lock(state().mutex);
  const EfaShim::Settings& settings = state().settings;
  iovec range{};
  if (const int error = find_range(*request, flags, range)) return error;
  const bool on_gpu = request->iface == FI_HMEM_CUDA;
  if (on_gpu && settings.gpu != EfaShim::Gpu::direct && settings.gpu != EfaShim::Gpu::blocking_copies)
    return -FI_EFAULT;
  if (range.iov_len > settings.lockable_bytes) return -FI_ENOMEM;

  const auto start = reinterpret_cast<std::uintptr_t>(range.iov_base);
  const std::uint64_t bytes = std::min<std::uint64_t>(range.iov_len, settings.max_registration_bytes);
  auto* const view = on_gpu ? dynamic_cast<FakeDevices&>(memory::devices()).host_view(range.iov_base, bytes)
                            : static_cast<std::byte*>(range.iov_base);
  const auto* const owner = shim_of<ShimDomain>(domain);
  const std::uint64_t key = ++state().last_key;
  fid_mr* real = nullptr;
  if (const int error = fi_mr_reg(owner->real, view, bytes, request->access, 0, key, 0, &real, nullptr)) return error;
  // The descriptor is the key, so that a stale one can be told.
  const fid_mr face{{.ops = &base}, reinterpret_cast<void*>(key), key};
  *made = state().regions[key] = new ShimRegion{face, real, owner, start, bytes, view, request->access, on_gpu};
  return 0;
}

}  // namespace efa

std::uint64_t EfaShim::remote_rights(const void* address) const {
  const std::lock_guard lock(efa::state().mutex);
  std::uint64_t rights = 0;
  for (const auto& [key, region] : efa::state().regions) {
    if (region->covers(reinterpret_cast<std::uintptr_t>(address), 1)) rights |= region->access;
  }
  return rights & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

bool EfaShim::registered(const void* address) const {
  const std::lock_guard lock(efa::state().mutex);
  return std::ranges::any_of(efa::state().regions, [&](const auto& entry) {
    return entry.second->covers(reinterpret_cast<std::uintptr_t>(address), 1);
  });
}

}  // namespace railyard::test
