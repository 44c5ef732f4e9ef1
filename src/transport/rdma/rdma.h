// The transport that libibverbs and libfabric share: one-sided writes and reads, with a rail for each pair of ports.
#pragma once

#include <functional>

#include "transport/rdma/domain.h"
#include "transport/rdma/ports.h"
#include "transport/transport.h"

namespace railyard::transport::rdma {

/// A port that a library has found, and the way to open it.
struct Candidate {
  std::string name;
  std::function<Result<std::unique_ptr<Domain>>()> open;
};

/// A port that does not open keeps its place and is no rail, with a warning. If none does, that is the error. `library`
/// is as in Offer.
Result<std::unique_ptr<Transport>> open(const Options& options, std::string library,
                                        const std::vector<Candidate>& candidates);

}  // namespace railyard::transport::rdma
