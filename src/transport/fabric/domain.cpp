#include "transport/fabric/domain.h"

#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "memory/device.h"
#include "transport/fabric/endpoint.h"

namespace railyard::transport::fabric {
namespace {

// FI_MR_DMABUF and fi_mr_dmabuf, which older headers lack.
constexpr std::uint32_t kFirstWithDmabuf = FI_VERSION(1, 20);
constexpr std::uint64_t kFromDmabuf = std::uint64_t{1} << 40;
struct Dmabuf {
  int fd;
  std::uint64_t offset;
  std::size_t bytes;
  void* base;
};

rdma::DomainTraits traits_of(const Provider& provider, const FoundNic& nic) {
  const fi_info& info = *nic.info;
  // The variable is libfabric's own switch for dma-bufs, which older kernels and firmware on EFA may need turned off.
  const std::string dmabufs = lower(env("FI_HMEM_CUDA_USE_DMABUF").value_or("1"));
  return {.name = nic.name,
          .subnet = nic.subnet,
          .hardware = provider.hardware,
          .closing_shuts_out = !provider.hardware,
          // Up to libfabric 1.17, tcp under ofi_rxm crashes if a connection closes in the middle of a read.
          .can_read = std::string_view(info.fabric_attr->prov_name) != "tcp;ofi_rxm",
          .takes_gpu_memory = (info.caps & FI_HMEM) != 0,
          .takes_dmabufs = library().version >= kFirstWithDmabuf && dmabufs != "0" && dmabufs != "false" &&
                           dmabufs != "no" && dmabufs != "off",
          .registers_local_memory = (info.domain_attr->mr_mode & FI_MR_LOCAL) != 0,
          .least_block_bytes = provider.least_block_bytes,
          .device_queue_pairs = info.domain_attr->ep_cnt};
}

}  // namespace

Domain::Domain(const Provider& provider, FoundNic nic)
    : rdma::Domain(traits_of(provider, nic)), provider_(provider), info_(std::move(nic.info)) {}

Result<std::unique_ptr<rdma::Domain>> Domain::open(const Provider& provider, FoundNic nic) {
  auto self = std::make_unique<Domain>(provider, std::move(nic));
  fi_info* const info = self->info_.get();
  RY_TRY(open_object(self->fabric_, "cannot open its fabric",
                     [&](fid_fabric** made) { return library().fabric(info->fabric_attr, made, nullptr); }));
  RY_TRY(open_object(self->domain_, "cannot open it",
                     [&](fid_domain** made) { return fi_domain(self->fabric_.get(), info, made, nullptr); }));
  return std::unique_ptr<rdma::Domain>(std::move(self));
}

Result<rdma::Registration> Domain::register_memory(const rdma::MemoryRange& range, rdma::Rights rights) const {
  const iovec plain{range.data, range.bytes};
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(range.data) % getpagesize();
  const Dmabuf dmabuf{range.dmabuf, offset, range.bytes, range.data - offset};
  Padded<fi_mr_attr> padded;
  fi_mr_attr& request = padded.value;
  request.mr_iov = range.dmabuf < 0 ? &plain : reinterpret_cast<const iovec*>(&dmabuf);
  request.iov_count = 1;
  request.access = FI_WRITE | (rights.local_write ? FI_READ : 0) | (rights.remote_write ? FI_REMOTE_WRITE : 0) |
                   (rights.remote_read ? FI_REMOTE_READ : 0);
  const std::size_t key_bytes = info().domain_attr->mr_key_size;
  if (!has_mode(FI_MR_PROV_KEY)) request.requested_key = random_id() >> (key_bytes % 8 == 0 ? 0 : 64 - 8 * key_bytes);
  std::unique_ptr<memory::CurrentDevice> current;
  if (range.device != kHost) {
    request.iface = FI_HMEM_CUDA;
    request.device.cuda = range.device;
    RY_ASSIGN(memory::Device* const gpu, memory::devices().open(range.device));
    RY_ASSIGN(current, gpu->make_current());
  }

  Object<fid_mr> object;
  RY_TRY(open_object(object, "fi_mr_regattr", [&](fid_mr** made) {
    return fi_mr_regattr(get(), &request, range.dmabuf < 0 ? 0 : kFromDmabuf, made);
  }));
  fid_mr* const region = object.get();
  return rdma::Registration{std::move(object), fi_mr_desc(region), fi_mr_key(region),
                            has_mode(FI_MR_VIRT_ADDR) ? reinterpret_cast<std::uintptr_t>(range.data) : 0};
}

Result<std::unique_ptr<rdma::Endpoint>> Domain::open_endpoint(std::size_t /*queue_pairs*/) const {
  RY_ASSIGN(auto endpoint, Endpoint::open(*this));
  return std::unique_ptr<rdma::Endpoint>(std::move(endpoint));
}

Status Domain::check_gpu_direct() const {
  if (!traits().takes_gpu_memory) {
    return fail(Code::unavailable, "libfabric's {} provider takes no GPU memory here{}", provider_.name,
                provider_.hardware ? ": that takes a build with CUDA, and libcudart.so on the library path" : "");
  }
  RY_ASSIGN(const auto endpoint, Endpoint::open(*this));
  return endpoint->peer_to_peer() ? Status() : fail(Code::unavailable, "{} has no GPUDirect RDMA", name());
}

}  // namespace railyard::transport::fabric
