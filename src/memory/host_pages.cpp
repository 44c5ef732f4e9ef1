#include "memory/host_pages.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/units.h"
#include "topology/placement.h"

namespace railyard::memory {

Result<Allocation> map_host_pages(std::size_t bytes, int numa) {
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return fail_errno(fmt::format("cannot map {} for a buffer", format_size(bytes)));
  madvise(data, bytes, MADV_DONTFORK);
  topology::Placement::bind_memory(data, bytes, numa);
  return Allocation(static_cast<std::byte*>(data), [bytes](std::byte* start) { munmap(start, bytes); });
}

}  // namespace railyard::memory
