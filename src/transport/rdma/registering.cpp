#include "transport/rdma/registering.h"

#include <unistd.h>

#include "base/units.h"
#include "memory/device.h"
#include "transport/rdma/locked_memory.h"

namespace railyard::transport::rdma {
namespace {

Result<Registration> register_as_dmabuf(const Domain& domain, MemoryRange range, Rights rights, GpuExport how) {
  if (!domain.traits().takes_dmabufs) return fail(Code::system, "the NIC's library is too old for one");
  RY_ASSIGN(memory::Device* const gpu, memory::devices().open(range.device));
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(range.data) % page_bytes;
  const std::size_t bytes = (offset + range.bytes + page_bytes - 1) / page_bytes * page_bytes;
  RY_ASSIGN(const Fd exported, how.driver->call([gpu, start = range.data - offset, bytes, by_pcie = how.by_pcie] {
    return gpu->export_dmabuf(start, bytes, by_pcie);
  }));
  range.dmabuf = exported.get();
  return domain.register_memory(range, rights);
}

Result<Registration> register_gpu_range(const Domain& domain, MemoryRange range, Rights rights, GpuExport how) {
  auto as_dmabuf = register_as_dmabuf(domain, range, rights, how);
  if (as_dmabuf || as_dmabuf.error().code == Code::unavailable) return as_dmabuf;
  auto by_address = domain.register_memory(range, rights);
  if (by_address) return by_address;
  return fail(Code::system,
              "neither as a dma-buf ({}), which takes Linux 5.12 and NVIDIA's open kernel modules, nor by its address "
              "({}), which takes the nvidia_peermem module",
              as_dmabuf.error().message, by_address.error().message);
}

}  // namespace

Result<Registration> register_range(const Domain& domain, MemoryRange range, Rights rights, GpuExport how) {
  const bool on_host = range.device == kHost;
  auto made = on_host ? domain.register_memory(range, rights) : register_gpu_range(domain, range, rights, how);
  if (made) return made;
  const Error error = with_context(fmt::format("{} cannot register {} of {} memory", domain.name(),
                                               format_size(range.bytes), on_host ? "host" : "GPU"),
                                   made.error());
  return on_host && domain.traits().hardware ? with_locked_memory_advice(error) : error;
}

}  // namespace railyard::transport::rdma
