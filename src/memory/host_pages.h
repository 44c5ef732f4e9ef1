// Host memory for railyard's own buffers.
#pragma once

#include <cstddef>

#include "memory/device.h"

namespace railyard::memory {

/// Zeroed pages on NUMA node `numa` (-1: any), which cost nothing until they are used. A forked child does not get
/// them, since copy-on-write could leave this process and a NIC with different pages.
Result<Allocation> map_host_pages(std::size_t bytes, int numa = -1);

}  // namespace railyard::memory
