#include "transport/rdma/own_buffer.h"

#include "base/error.h"
#include "memory/host_pages.h"
#include "transport/rdma/registering.h"

namespace railyard::transport::rdma {

Result<OwnBuffer> OwnBuffer::make(const Domain& domain, std::size_t bytes, Rights rights) {
  OwnBuffer buffer;
  RY_ASSIGN(buffer.memory_, memory::map_host_pages(bytes));
  buffer.bytes_ = bytes;
  RY_ASSIGN(buffer.registration_, register_range(domain, {buffer.data(), bytes}, rights));
  return buffer;
}

}  // namespace railyard::transport::rdma
