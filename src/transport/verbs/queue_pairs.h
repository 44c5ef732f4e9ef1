// An endpoint on libibverbs: a few reliable connected queue pairs that share one completion queue.
#pragma once

#include "transport/rdma/endpoint.h"
#include "transport/verbs/port.h"

namespace railyard::transport::verbs {

/// Code::limit if the device has no more queue pairs.
Result<std::unique_ptr<rdma::Endpoint>> open_queue_pairs(const Port& port, std::size_t count);

}  // namespace railyard::transport::verbs
