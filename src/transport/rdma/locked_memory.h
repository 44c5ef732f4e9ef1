// An RDMA device locks the memory that is registered with it, and the kernel limits that.
#pragma once

#include "railyard/result.h"

namespace railyard::transport::rdma {

/// Fails, with the remedy, if the limit is too low for even a few channels.
Status check_locked_memory();

/// Adds the limit and the remedy to `error`, if there is a limit.
Error with_locked_memory_advice(Error error);

}  // namespace railyard::transport::rdma
