// The CUDA driver's entry points, found at run time, and the scope in which to call them.
//
// The driver's interface is used rather than the runtime's because it has no hidden state: it makes no context by
// itself, and leaves no "last error" for the application to trip over.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string_view>

#include "memory/device.h"

// cuda.h renames some of these to their current versions, such as cuMemAlloc_v2, here and where they are called.
#define RY_CUDA_ENTRY_POINTS(X)     \
  X(cuCtxEnablePeerAccess)          \
  X(cuCtxGetCurrent)                \
  X(cuCtxGetDevice)                 \
  X(cuCtxGetStreamPriorityRange)    \
  X(cuCtxSetCurrent)                \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetName)                \
  X(cuDeviceGetPCIBusId)            \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuFuncSetAttribute)             \
  X(cuGetErrorString)               \
  X(cuIpcCloseMemHandle)            \
  X(cuIpcGetMemHandle)              \
  X(cuIpcOpenMemHandle)             \
  X(cuLaunchKernel)                 \
  X(cuMemAddressFree)               \
  X(cuMemAddressReserve)            \
  X(cuMemAlloc)                     \
  X(cuMemExportToShareableHandle)   \
  X(cuMemFree)                      \
  X(cuMemGetAddressRange)           \
  X(cuMemGetHandleForAddressRange)  \
  X(cuMemHostGetDevicePointer)      \
  X(cuMemHostRegister)              \
  X(cuMemHostUnregister)            \
  X(cuMemImportFromShareableHandle) \
  X(cuMemMap)                       \
  X(cuMemRelease)                   \
  X(cuMemRetainAllocationHandle)    \
  X(cuMemSetAccess)                 \
  X(cuMemUnmap)                     \
  X(cuMemcpyAsync)                  \
  X(cuMemsetD8Async)                \
  X(cuPointerGetAttribute)          \
  X(cuPointerGetAttributes)         \
  X(cuStreamCreateWithPriority)     \
  X(cuStreamDestroy)                \
  X(cuStreamIsCapturing)            \
  X(cuStreamQuery)                  \
  X(cuStreamSynchronize)            \
  X(cuStreamWriteValue32)           \
  X(cuThreadExchangeStreamCaptureMode)

namespace railyard::memory::cuda {

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here
#define RY_DECLARE(name) decltype(&::name) name = nullptr;
  RY_CUDA_ENTRY_POINTS(RY_DECLARE)
#undef RY_DECLARE
};

/// Loads the driver on the first call, and counts its GPUs. Makes no context.
Result<int> load_driver();
/// Once load_driver() has succeeded.
const Driver& driver();
/// The address of the entry point `name`, as of that version of CUDA.
Result<void*> find_entry_point(const char* name, unsigned version = 12000);

/// Code::device, saying "`doing`: " and the driver's reason, unless `result` is success.
Status check(CUresult result, std::string_view doing);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// While it lives, this thread's calls go to `context`, and neither fail nor break a graph capture on another thread.
/// If the driver has shut down, as the process exits, those calls report it.
class ContextScope final : public CurrentDevice {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() override;

 private:
  CUcontext previous_ = nullptr;
  bool switched_ = false;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace railyard::memory::cuda
