// RDMA through libfabric: EFA, and for tests its tcp provider.
#pragma once

#include "transport/transport.h"

namespace railyard::transport::fabric {

Result<std::unique_ptr<Transport>> open(const Options& options);

}  // namespace railyard::transport::fabric
