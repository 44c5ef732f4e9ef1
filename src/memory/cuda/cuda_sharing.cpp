#include "memory/cuda/cuda_sharing.h"

#include <fcntl.h>

#include <cstring>

#include "base/error.h"
#include "memory/cuda/allocations.h"
#include "memory/driver_proxy.h"

namespace railyard::memory::cuda {
namespace {

// A worker waits for a query, and only a helper thread for a mapping.
constexpr std::chrono::milliseconds kQueryPatience(100);
constexpr std::chrono::milliseconds kMappingPatience(500);

// CU_MEM_HANDLE_TYPE_FABRIC, which came with CUDA 12.3. PyTorch makes expandable segments of this kind where NVLink
// spans machines.
constexpr auto kFabricHandle = static_cast<CUmemAllocationHandleType>(0x8);

struct SharedHandle {
  enum class Kind : std::uint32_t { address, ipc, descriptor, fabric };

  Kind kind = Kind::address;
  int owner = 0;  // of an address
  CUdeviceptr address = 0;
  CUipcMemHandle ipc = {};
  std::array<unsigned char, 64> fabric = {};  // a CUmemFabricHandle

  std::string bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
};

class CudaSharing final : public Sharing {
 public:
  CudaSharing(CUcontext context, int ordinal) : context_(context), ordinal_(ordinal) {}

  Result<Origin> locate(const std::byte* data) override {
    return queries_.call([this, data] { return locate_now(data); });
  }

  Result<Share> share(const Origin& origin, std::optional<int> reader_here) override {
    return queries_.call([this, origin, reader_here] { return share_now(origin, reader_here); });
  }

  Result<Allocation> map(const Share& share, std::uint64_t bytes, bool from_here) override {
    Share own{share.handle, Fd(share.descriptor ? fcntl(share.descriptor.get(), F_DUPFD_CLOEXEC, 0) : -1)};
    if (share.descriptor && !own.descriptor) return fail_errno("importing an expandable segment");
    return mappings_.call([this, own = std::move(own), bytes, from_here] { return map_now(own, bytes, from_here); });
  }

 private:
  Result<Origin> locate_now(const std::byte* data) const {
    const ContextScope scope(context_);
    CUdeviceptr base = 0;
    Origin origin;
    RY_TRY(check(driver().cuMemGetAddressRange(&base, &origin.bytes, address_of(data)), "finding an allocation"));
    origin.base = reinterpret_cast<const std::byte*>(base);
    RY_TRY(check(driver().cuPointerGetAttribute(origin.identity.data(), CU_POINTER_ATTRIBUTE_BUFFER_ID, base),
                 "identifying an allocation"));
    // Not every kind of memory has this one, which follows the physical pages.
    driver().cuPointerGetAttribute(&origin.identity[1], CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, base);
    return origin;
  }

  Result<Share> share_now(const Origin& origin, std::optional<int> reader_here) const {
    const ContextScope scope(context_);
    SharedHandle handle{.owner = ordinal_};
    const CUdeviceptr base = address_of(origin.base);
    std::uint64_t from_malloc = 0;
    driver().cuPointerGetAttribute(&from_malloc, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, base);
    // Peer access opens only cudaMalloc's memory to another GPU.
    if (reader_here == ordinal_ || (reader_here && from_malloc != 0)) {
      handle.address = base;
      return Share{handle.bytes()};
    }
    if (from_malloc == 0) return share_piece(origin);
    handle.kind = SharedHandle::Kind::ipc;
    RY_TRY(check(driver().cuIpcGetMemHandle(&handle.ipc, base), "making a CUDA IPC handle"));
    return Share{handle.bytes()};
  }

  Result<Allocation> map_now(const Share& share, std::uint64_t bytes, bool from_here) const {
    const ContextScope scope(context_);
    if (SharedHandle handle; share.handle.size() == sizeof handle) {
      std::memcpy(&handle, share.handle.data(), sizeof handle);
      if (handle.kind == SharedHandle::Kind::address && from_here) return reach(handle.address, handle.owner);
      if (handle.kind == SharedHandle::Kind::ipc) return open_handle(handle.ipc, bytes);
      if (handle.kind == SharedHandle::Kind::fabric) return map_piece(handle.fabric.data(), kFabricHandle, bytes);
      if (handle.kind == SharedHandle::Kind::descriptor && share.descriptor) {
        return map_piece(reinterpret_cast<void*>(static_cast<std::intptr_t>(share.descriptor.get())),
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, bytes);
      }
    }
    return fail(Code::protocol, "a CUDA IPC handle is malformed");
  }

  static Result<Share> share_piece(const Origin& origin) {
    CUmemGenericAllocationHandle piece = 0;
    if (driver().cuMemRetainAllocationHandle(&piece, const_cast<std::byte*>(origin.base)) != CUDA_SUCCESS) {
      return fail(Code::unavailable, "CUDA IPC cannot share managed memory or that of cudaMallocAsync; use cudaMalloc");
    }
    int descriptor = -1;
    const CUresult exported =
        driver().cuMemExportToShareableHandle(&descriptor, piece, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    SharedHandle by_fabric{.kind = SharedHandle::Kind::fabric};
    const bool is_fabric =
        exported != CUDA_SUCCESS &&
        driver().cuMemExportToShareableHandle(by_fabric.fabric.data(), piece, kFabricHandle, 0) == CUDA_SUCCESS;
    driver().cuMemRelease(piece);
    if (is_fabric) return Share{by_fabric.bytes()};
    RY_TRY(check(exported,
                 "CUDA IPC can share an expandable segment only if it was made for export as a file descriptor (in "
                 "PyTorch, set TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1)"));
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return Share{SharedHandle{.kind = SharedHandle::Kind::descriptor}.bytes(), Fd(descriptor)};
  }

  template <class Release>
  Allocation mapped_until(CUdeviceptr address, Release release) const {
    return {reinterpret_cast<std::byte*>(address), between_holds(context_, release)};
  }

  Result<Allocation> reach(CUdeviceptr address, int owner) const {
    if (owner != ordinal_) {
      RY_ASSIGN(Device* const device, devices().open(owner));
      auto* const theirs = static_cast<CudaSharing&>(device->sharing()).context_;
      const CUresult enabled = driver().cuCtxEnablePeerAccess(theirs, 0);
      if (enabled != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        RY_TRY(check(enabled, fmt::format("giving GPU {} peer access to GPU {}", ordinal_, owner)));
      }
    }
    return Allocation(reinterpret_cast<std::byte*>(address), [](std::byte*) {});
  }

  Result<Allocation> open_handle(const CUipcMemHandle& handle, std::uint64_t bytes) const {
    CUdeviceptr address = 0;
    RY_TRY(check(driver().cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                 "opening a CUDA IPC handle, which needs peer access between the GPUs and, in containers, the host's "
                 "IPC and PID namespaces"));
    Allocation mapping = mapped_until(address, [](std::byte* data) { driver().cuIpcCloseMemHandle(address_of(data)); });
    CUdeviceptr base = 0;
    std::size_t mapped_bytes = 0;
    RY_TRY(check(driver().cuMemGetAddressRange(&base, &mapped_bytes, address), "measuring a CUDA IPC mapping"));
    if (bytes > base + mapped_bytes - address) return fail(Code::protocol, "a CUDA IPC handle has the wrong size");
    return mapping;
  }

  Result<Allocation> map_piece(void* shared, CUmemAllocationHandleType type, std::uint64_t bytes) const {
    CUmemGenericAllocationHandle piece = 0;
    RY_TRY(check(driver().cuMemImportFromShareableHandle(&piece, shared, type), "importing an expandable segment"));
    CUdeviceptr address = 0;
    const CUresult reserved = driver().cuMemAddressReserve(&address, bytes, 0, 0, 0);
    const CUresult mapped = reserved == CUDA_SUCCESS ? driver().cuMemMap(address, bytes, 0, piece, 0) : reserved;
    driver().cuMemRelease(piece);  // a mapping keeps the memory by itself
    if (reserved == CUDA_SUCCESS && mapped != CUDA_SUCCESS) driver().cuMemAddressFree(address, bytes);
    RY_TRY(check(mapped, "mapping an expandable segment"));

    Allocation mapping = mapped_until(address, [bytes](std::byte* data) {
      driver().cuMemUnmap(address_of(data), bytes);
      driver().cuMemAddressFree(address_of(data), bytes);
    });
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, ordinal_}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    RY_TRY(check(driver().cuMemSetAccess(address, bytes, &access, 1),
                 "opening an expandable segment, which needs peer access between the GPUs"));
    return mapping;
  }

  CUctx_st* const context_;
  const int ordinal_;
  DriverProxy queries_{kQueryPatience};
  DriverProxy mappings_{kMappingPatience};
};

}  // namespace

std::unique_ptr<Sharing> make_sharing(CUcontext context, int ordinal) {
  return std::make_unique<CudaSharing>(context, ordinal);
}

}  // namespace railyard::memory::cuda
