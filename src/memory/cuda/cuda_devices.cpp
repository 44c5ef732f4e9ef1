#include "memory/cuda/cuda_devices.h"

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "memory/cuda/copy_kernel.h"
#include "memory/cuda/cuda_checksums.h"
#include "memory/cuda/cuda_codec.h"
#include "memory/cuda/cuda_queue.h"
#include "memory/cuda/cuda_sharing.h"
#include "memory/cuda/stream_order.h"

namespace railyard::memory::cuda {
namespace {

Result<std::string> read_pci_address(int ordinal) {
  CUdevice device = 0;
  std::array<char, 32> text{};
  RY_TRY(check(driver().cuDeviceGet(&device, ordinal), "finding a GPU"));
  RY_TRY(check(driver().cuDeviceGetPCIBusId(text.data(), text.size() - 1, device), "reading a GPU's PCI address"));
  return lower(text.data());
}

Result<CUfunction> find_kernel(const void* symbol) {
  cudaFunction_t kernel = nullptr;
  if (const cudaError_t result = cudaGetFuncBySymbol(&kernel, symbol); result != cudaSuccess) {
    return fail(Code::device, "loading the copy kernel: {}", cudaGetErrorString(result));
  }
  return kernel;
}

/// Any thread may call it, once start() has succeeded.
class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const std::atomic<int>& gpus_in_use) : ordinal_(ordinal), gpus_in_use_(gpus_in_use) {}

  Status start() {
    CUdevice device = 0;
    RY_TRY(check(driver().cuDeviceGet(&device, ordinal_), "finding it"));
    RY_TRY(read_names(device));
    RY_TRY(read_ordering(device));
    RY_TRY(check(driver().cuDevicePrimaryCtxRetain(&context_, device), "making its context"));
    const ContextScope scope(context_);
    RY_TRY(checksums_.load(context_));
    RY_ASSIGN(utility_stream_, make_urgent_stream(context_));
    RY_TRY(helper_.start());
    RY_ASSIGN(const OwnedStream helper_stream, make_urgent_stream(context_));
    health_.emplace(context_, helper_stream, helper_);
    RY_ASSIGN(CUfunction order_kernel, find_kernel(order_kernel_symbol()));
    RY_TRY(ring_.emplace(context_, helper_stream, helper_).start(order_kernel));
    RY_TRY(stream_order_.emplace(context_, *ring_, *health_).start());
    codec_ = make_codec(context_, device, *health_);
    sharing_ = make_sharing(context_, ordinal_);
    return load_kernel(device);
  }

  void release_streams() { stream_order_->release_all(); }

  const std::string& pci_address() const override { return pci_address_; }
  const std::string& name() const override { return name_; }

  Status check_range(const void* data, std::size_t bytes) override {
    const CUdeviceptr end = address_of(data) + bytes;
    if (end < bytes) return fail(Code::invalid_argument, "{} bytes at {} are not memory of a GPU", bytes, data);
    const ContextScope scope(context_);
    // A tensor in PyTorch's expandable segments spans several mappings side by side.
    for (CUdeviceptr at = address_of(data); at < end;) {
      RY_ASSIGN(at, end_of_mapping(at));
    }
    return {};
  }

  Result<Fd> export_dmabuf(const void* data, std::size_t bytes, bool by_pcie) override {
    // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which came with CUDA 12.8.
    constexpr unsigned long long kMapByPcie = 1;
    const ContextScope scope(context_);
    int fd = -1;
    RY_TRY(
        check(driver().cuMemGetHandleForAddressRange(&fd, address_of(data), bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                                     by_pcie && linked_to_cpu_ ? kMapByPcie : 0),
              "exporting GPU memory as a dma-buf"));
    return Fd(fd);
  }
  bool needs_rdma_flush() const override { return needs_rdma_flush_; }

  Result<Allocation> allocate_pinned(std::size_t bytes, int numa) override {
    return allocate_registered(context_, bytes, numa);
  }
  Result<std::unique_ptr<CopyQueue>> make_queue() override { return queues_->make_queue(); }

  Result<std::unique_ptr<StreamMark>> mark(Stream stream) override {
    return stream_order_->mark(static_cast<CUstream>(stream));
  }
  Status hold(Stream stream, const HoldKeeper& keep) override {
    // Counted before the check, so that a GPU which is being opened either is seen here or waits for this hold.
    const DriverGate::Hold counted = DriverGate::instance().begin_hold();
    if (gpus_in_use_ > 1) {
      return fail(Code::unavailable, "a held stream's kernel cannot copy for the other GPUs that this process uses");
    }
    return stream_order_->hold(static_cast<CUstream>(stream), keep);
  }

  Sharing& sharing() override { return *sharing_; }
  Result<std::unique_ptr<ChecksumQueue>> make_checksum_queue() override { return checksums_.make_queue(); }
  DeviceCodec& codec() override { return *codec_; }

  Result<std::unique_ptr<CurrentDevice>> make_current() override {
    return std::unique_ptr<CurrentDevice>(std::make_unique<ContextScope>(context_));
  }

  Result<Allocation> allocate(std::size_t bytes) override { return allocate_on_gpu(context_, bytes); }

  Status copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return {};
    DriverGate::Pass pass = DriverGate::instance().try_pass();
    if (!pass) return copy_through_queue(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
    const ContextScope scope(context_);
    RY_TRY(check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes, utility_stream_.get()), "copying"));
    pass.reset();
    return check(driver().cuStreamSynchronize(utility_stream_.get()), "copying");
  }

 private:
  // Unlike the driver's copy, a queue's cannot end up behind a held stream.
  Status copy_through_queue(std::byte* to, const std::byte* from, std::size_t bytes) {
    const std::size_t step = std::min<std::size_t>(bytes, kMiB);
    RY_ASSIGN(const Allocation bounce, allocate_pinned(step, -1));
    RY_ASSIGN(const auto queue, make_queue());
    const auto carry = [&](const Move& move, const std::byte* far_end) -> Status {
      if (!check_range(far_end, move.bytes)) {
        std::memcpy(move.to, move.from, move.bytes);
        return {};
      }
      RY_ASSIGN(const std::uint64_t batch, queue->submit({&move, 1}));
      for (std::uint64_t finished = 0; finished < batch; std::this_thread::yield()) {
        RY_ASSIGN(finished, queue->finished());
      }
      return {};
    };
    for (std::size_t at = 0; at < bytes; at += step) {
      const std::size_t part = std::min(step, bytes - at);
      RY_TRY(carry({bounce.get(), from + at, part}, from + at));
      RY_TRY(carry({to + at, bounce.get(), part}, to + at));
    }
    return {};
  }

  Status read_names(CUdevice device) {
    std::array<char, 256> text{};
    RY_TRY(check(driver().cuDeviceGetName(text.data(), text.size() - 1, device), "reading its name"));
    name_ = text.data();
    RY_ASSIGN(pci_address_, read_pci_address(ordinal_));
    return {};
  }

  // From Hopper on, a GPU orders what comes to it over one path. Where the CPU has a link of its own to the GPU, as
  // Grace has, the flag that releases a stream may take another path than the NIC's writes.
  Status read_ordering(CUdevice device) {
    constexpr int kHopper = 9;
    int generation = 0;
    int ordering = 0;
    int shares_page_tables = 0;
    for (const auto& [value, attribute] :
         {std::pair(&generation, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
          std::pair(&ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING),
          std::pair(&shares_page_tables, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)}) {
      RY_TRY(check(driver().cuDeviceGetAttribute(value, attribute, device), "asking how it orders a NIC's writes"));
    }
    linked_to_cpu_ = shares_page_tables != 0;
    needs_rdma_flush_ = generation < kHopper || ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER || linked_to_cpu_;
    return {};
  }

  // Loading at the first real launch could wait for the whole device, and so for a stream that waits for that launch.
  Status load_kernel(CUdevice device) {
    RY_ASSIGN(CUfunction kernel, find_kernel(copy_kernel_symbol()));
    int sm_count = 0;
    RY_TRY(check(driver().cuDeviceGetAttribute(&sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
                 "counting its SMs"));
    queues_.emplace(context_, kernel, sm_count, *ring_, *health_);
    RY_ASSIGN(const auto queue, make_queue());
    queue->configure({.path = CopyPath::kernel});
    RY_TRY(queue->submit({}));
    return {};
  }

  Result<CUdeviceptr> end_of_mapping(CUdeviceptr at) const {
    unsigned type = 0;
    int owner = -1;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* answers[] = {&type, &owner};
    CUdeviceptr base = 0;
    std::size_t bytes = 0;
    if (driver().cuPointerGetAttributes(std::size(asked), asked, answers, at) != CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE || driver().cuMemGetAddressRange(&base, &bytes, at) != CUDA_SUCCESS ||
        base + bytes <= at) {
      return fail(Code::invalid_argument, "address {:#x} is not memory of GPU {}", at, ordinal_);
    }
    if (owner != ordinal_) {
      return fail(Code::invalid_argument, "address {:#x} is not memory of GPU {}, but of GPU {}", at, ordinal_, owner);
    }
    return base + bytes;
  }

  const int ordinal_;
  const std::atomic<int>& gpus_in_use_;
  CUcontext context_ = nullptr;
  std::string pci_address_;
  std::string name_;
  bool linked_to_cpu_ = false;
  bool needs_rdma_flush_ = true;
  OwnedStream utility_stream_;
  std::optional<HealthCheck> health_;
  std::optional<OrderRing> ring_;
  std::optional<StreamOrder> stream_order_;
  std::optional<QueueFactory> queues_;
  std::unique_ptr<Sharing> sharing_;
  ChecksumFactory checksums_;
  std::unique_ptr<DeviceCodec> codec_;
  BackgroundTasks helper_{
      "ry-cuda"};  // calls the driver for the ring and the health check; last, so that it stops first
};

/// Any thread may call it. Opening one GPU does not delay the users of another.
class CudaDevices final : public Devices {
 public:
  static CudaDevices& instance() {
    static auto* const all = new CudaDevices;
    return *all;
  }

  Result<int> count() override {
    RY_ASSIGN(const int gpus, load_driver());
    if (generation_ != fork_generation()) {
      return fail(Code::unavailable, "no GPU can be used: CUDA does not survive a fork; spawn this process instead");
    }
    return std::min<int>(gpus, slots_.size());
  }

  Result<Device*> open(int ordinal) override {
    RY_ASSIGN(const int gpus, count());
    if (ordinal < 0 || ordinal >= gpus) {
      return fail(Code::invalid_argument, "there is no GPU {}: this process sees {}", ordinal, gpus);
    }
    Slot& slot = slots_[ordinal];
    const std::lock_guard lock(slot.opening);
    if (slot.device == nullptr) {
      gpus_in_use_++;
      DriverGate::instance().wait_until_unheld();
      auto device = std::make_unique<CudaDevice>(ordinal, gpus_in_use_);
      if (const Status started = device->start(); !started) {
        gpus_in_use_--;
        return with_context(fmt::format("GPU {}", ordinal), started.error());
      }
      slot.device = device.release();
      // Registered after the runtime's own handler, so that it runs before it.
      std::atexit([] { instance().release_streams(); });
    }
    return slot.device.load();
  }

  Result<std::string> pci_address(int ordinal) override {
    RY_TRY(count());
    return read_pci_address(ordinal);
  }

  std::optional<int> current() override {
    CUdevice device = 0;
    if (!count() || driver().cuCtxGetDevice(&device) != CUDA_SUCCESS) return std::nullopt;
    return device;
  }

 private:
  struct Slot {
    std::mutex opening;
    std::atomic<CudaDevice*> device = nullptr;
  };

  void release_streams() {
    if (generation_ != fork_generation()) return;
    for (Slot& slot : slots_) {
      if (CudaDevice* device = slot.device) device->release_streams();
    }
  }

  const int generation_ = fork_generation();
  std::atomic<int> gpus_in_use_ = 0;
  std::array<Slot, 64> slots_;
};

}  // namespace

Devices& cuda_devices() { return CudaDevices::instance(); }

}  // namespace railyard::memory::cuda
