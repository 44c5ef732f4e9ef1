// One NIC as libfabric opens it, and registering memory there.
#pragma once

#include <rdma/fi_domain.h>

#include "transport/fabric/providers.h"
#include "transport/rdma/domain.h"

namespace railyard::transport::fabric {

/// Any thread may call it.
class Domain final : public rdma::Domain {
 public:
  static Result<std::unique_ptr<rdma::Domain>> open(const Provider& provider, FoundNic nic);
  Domain(const Provider& provider, FoundNic nic);

  const Provider& provider() const { return provider_; }
  const fi_info& info() const { return *info_; }
  fid_domain* get() const { return domain_.get(); }

  Result<rdma::Registration> register_memory(const rdma::MemoryRange& range, rdma::Rights rights) const override;
  Result<std::unique_ptr<rdma::Endpoint>> open_endpoint(std::size_t queue_pairs) const override;
  Status check_gpu_direct() const override;

 private:
  bool has_mode(int bit) const { return (info().domain_attr->mr_mode & bit) != 0; }

  const Provider& provider_;
  Info info_;
  Object<fid_fabric> fabric_;
  Object<fid_domain> domain_;
};

}  // namespace railyard::transport::fabric
