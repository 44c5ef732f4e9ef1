// Host memory that belongs to one end of a channel, and is registered with its NIC.
#pragma once

#include <memory>

#include "transport/rdma/domain.h"
#include "transport/rdma/protocol.h"

namespace railyard::transport::rdma {

class OwnBuffer {
 public:
  static Result<OwnBuffer> make(const Domain& domain, std::size_t bytes, Rights rights);

  std::byte* data() const { return memory_.get(); }
  std::size_t bytes() const { return memory_.get_deleter().bytes; }
  void* descriptor() const { return registration_.descriptor; }
  Window window() const { return {0, bytes(), registration_.address, registration_.key}; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Unmap> memory_{nullptr, Unmap{0}};
  Registration registration_;
};

}  // namespace railyard::transport::rdma
