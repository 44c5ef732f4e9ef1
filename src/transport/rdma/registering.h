// Registering one range of host or GPU memory with a NIC, in the best way that works.
#pragma once

#include "memory/driver_proxy.h"
#include "transport/rdma/domain.h"

namespace railyard::transport::rdma {

/// How GPU memory is handed to a NIC.
struct GpuExport {
  /// Makes the call into the GPU's driver, which a held stream may block.
  memory::DriverProxy* driver = nullptr;
  /// As in memory::Device::export_dmabuf().
  bool by_pcie = false;
};

/// GPU memory is registered as a dma-buf, and where that fails by its address, which takes the peer-memory module.
/// Code::unavailable says that the GPU's driver is blocked for now.
Result<Registration> register_range(const Domain& domain, MemoryRange range, Rights rights, GpuExport how = {});

}  // namespace railyard::transport::rdma
