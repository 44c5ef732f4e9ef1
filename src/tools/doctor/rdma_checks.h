// What an engine makes of this machine's RDMA ports. The other checks read what the kernel says of them; these ask an
// engine, so they also find a missing library, too little locked memory, or GPU memory that a NIC refuses.
#pragma once

#include <vector>

#include "railyard/rdma.h"
#include "tools/doctor/doctor.h"

namespace railyard::diagnose {

/// Adds the `rdma` checks, of the ports used, and a `gpudirect` check for each GPU that a port knows.
void judge_rdma_ports(const std::vector<RdmaPortUse>& ports, Checks& checks);

/// On a live machine with RDMA, starts an engine as a program would, registers a little memory of each GPU with it, and
/// judges its ports.
void check_rdma(const SystemInfo& system, Checks& checks);

/// The RDMA and NVIDIA libraries that this process has loaded so far. Their files' names tell their releases.
void check_libraries(const SystemInfo& system, Checks& checks);

}  // namespace railyard::diagnose
