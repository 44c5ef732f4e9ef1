#include "transport/rdma/own_buffer.h"

#include <sys/mman.h>

#include "base/error.h"
#include "transport/rdma/registering.h"

namespace railyard::transport::rdma {

void OwnBuffer::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

Result<OwnBuffer> OwnBuffer::make(const Domain& domain, std::size_t bytes, Rights rights) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return fail_errno("cannot map a channel's buffer");
  madvise(data, bytes, MADV_DONTFORK);
  OwnBuffer buffer;
  buffer.memory_ = {static_cast<std::byte*>(data), Unmap{bytes}};
  RY_ASSIGN(buffer.registration_, register_range(domain, {buffer.data(), bytes}, rights));
  return buffer;
}

}  // namespace railyard::transport::rdma
