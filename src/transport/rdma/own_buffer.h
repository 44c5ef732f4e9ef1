// Host memory that belongs to one end of a channel, and is registered with its NIC.
#pragma once

#include "memory/device.h"
#include "transport/rdma/domain.h"
#include "transport/rdma/protocol.h"

namespace railyard::transport::rdma {

class OwnBuffer {
 public:
  static Result<OwnBuffer> make(const Domain& domain, std::size_t bytes, Rights rights);

  std::byte* data() const { return memory_.get(); }
  std::size_t bytes() const { return bytes_; }
  void* descriptor() const { return registration_.descriptor; }
  Window window() const { return {0, bytes(), registration_.address, registration_.key}; }

 private:
  memory::Allocation memory_;
  std::size_t bytes_ = 0;
  Registration registration_;
};

}  // namespace railyard::transport::rdma
