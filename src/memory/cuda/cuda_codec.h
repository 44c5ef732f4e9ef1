// The codec of a CUDA GPU.
#pragma once

#include <memory>

#include "memory/cuda/health_check.h"
#include "memory/device_codec.h"

namespace railyard::memory::cuda {

/// Loads the kernels, launches each once, and allocates all that the codec will ever need. No stream may be held.
/// If that fails, as on a GPU whose memory is full, the codec declines every job.
std::unique_ptr<DeviceCodec> make_codec(CUcontext context, CUdevice device, HealthCheck& health);

}  // namespace railyard::memory::cuda
