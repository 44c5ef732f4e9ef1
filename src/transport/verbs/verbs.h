// InfiniBand and RoCE through libibverbs. It needs no IP address on the NIC and no connection manager: the two ends of
// a channel learn each other's addresses over the engine's own links.
#pragma once

#include "transport/transport.h"

namespace railyard::transport::verbs {

Result<std::unique_ptr<Transport>> open(const Options& options);

}  // namespace railyard::transport::verbs
