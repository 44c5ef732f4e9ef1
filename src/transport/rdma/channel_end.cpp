#include "transport/rdma/channel_end.h"

namespace railyard::transport::rdma {

GpuRoute choose_gpu_route(Nic& nic, const Payload& payload, bool in_place) {
  const memory::Layout& layout = payload.grant->layout();
  if (layout.single_use() && layout.bytes() <= kSmallGpuBytes) return GpuRoute::host_slot;
  if (const Status reached = nic.check_reach(layout.device()); !reached) {
    nic.warn_of_staging(layout.device(), reached.error());
    return GpuRoute::host_slot;
  }
  if (in_place) {
    Stretches found;
    const Result<bool> ready = nic.registry().locate(payload.grant, payload.runs, found);
    if (ready) return *ready ? GpuRoute::in_place : GpuRoute::undecided;
    nic.warn_of_copying(ready.error());
  }
  if (nic.has_gpu_slots(layout.device())) return GpuRoute::gpu_slot;
  nic.warn_of_staging(layout.device(), {Code::limit,
                                        "small blocks are gathered in slots on the GPU, and at its first use 64 MiB "
                                        "could not be had and registered there"});
  return GpuRoute::host_slot;
}

}  // namespace railyard::transport::rdma
