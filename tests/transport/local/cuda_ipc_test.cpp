// CUDA IPC between two processes, on each kind of allocation.
#include <gmock/gmock.h>

#include "doubles/cuda/cuda_test_gpu.h"
#include "memory/cuda/driver.h"
#include "transport/local/apart.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a function's
#define RY_DRIVER_CALL(name, ...) \
  must(memory::cuda::check(       \
      reinterpret_cast<decltype(&name)>(must(memory::cuda::find_entry_point(#name)))(__VA_ARGS__), #name))

namespace railyard::test {
namespace {

using ::testing::HasSubstr;

constexpr std::size_t kPieceBytes = 2 << 20;
constexpr std::size_t kTensorBytes = 40 * kPieceBytes;

enum class Allocator { malloc, expandable, unexportable, pool };

// Memory as each of PyTorch's allocators makes it.
class Tensor {
 public:
  explicit Tensor(Allocator allocator) : allocator_(allocator) {
    must_cuda(cudaSetDevice(0));
    if (pieces()) RY_DRIVER_CALL(cuMemAddressReserve, reinterpret_cast<CUdeviceptr*>(&data_), kTensorBytes, 0, 0, 0);
    allocate();
  }

  /// Gives the memory back and takes other memory, which the driver puts at the same address.
  void replace() {
    for (std::size_t at = 0; pieces() && at < kTensorBytes; at += kPieceBytes) {
      RY_DRIVER_CALL(cuMemUnmap, memory::cuda::address_of(data_) + at, kPieceBytes);
    }
    if (!pieces()) must_cuda(cudaFree(data_));
    allocate();
  }

  Buffer buffer() const { return {data_, kTensorBytes, 0}; }
  void store(const std::string& data) const {
    must(must(memory::devices().open(0))->copy(data_, data.data(), data.size()));
  }

 private:
  bool pieces() const { return allocator_ == Allocator::expandable || allocator_ == Allocator::unexportable; }

  void allocate() {
    if (allocator_ == Allocator::malloc) must_cuda(cudaMalloc(&data_, kTensorBytes));
    if (allocator_ == Allocator::pool) must_cuda(cudaMallocAsync(&data_, kTensorBytes, nullptr));
    CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    if (allocator_ == Allocator::expandable) kind.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (std::size_t at = 0; pieces() && at < kTensorBytes; at += kPieceBytes) {
      CUmemGenericAllocationHandle piece = 0;
      RY_DRIVER_CALL(cuMemCreate, &piece, kPieceBytes, &kind, 0);
      RY_DRIVER_CALL(cuMemMap, memory::cuda::address_of(data_) + at, kPieceBytes, 0, piece, 0);
      RY_DRIVER_CALL(cuMemRelease, piece);
    }
    if (pieces()) RY_DRIVER_CALL(cuMemSetAccess, memory::cuda::address_of(data_), kTensorBytes, &access, 1);
    must_cuda(cudaStreamSynchronize(nullptr));
  }

  Allocator allocator_;
  void* data_ = nullptr;
};

constexpr const char* kAllocatorNames[] = {"Malloc", "Expandable", "Unexportable", "Pool"};

class CudaIpcAllocators : public ::testing::TestWithParam<Allocator> {};
INSTANTIATE_TEST_SUITE_P(, CudaIpcAllocators,
                         ::testing::Values(Allocator::malloc, Allocator::expandable, Allocator::unexportable,
                                           Allocator::pool),
                         [](const auto& instance) { return kAllocatorNames[instance.index]; });

}  // namespace

TEST_P(CudaIpcAllocators, WritesAndReadsTakeIpcOrSayOnceWhyNot) {
  const bool shareable = GetParam() == Allocator::malloc || GetParam() == Allocator::expandable;
  Apart{0}.run(
      [&](Party& a) {
        const CaughtWarnings warnings;
        const Tensor tensor(GetParam());
        tensor.store(pattern(kTensorBytes, 1));
        const Region region = a.region(tensor.buffer());
        finish(a.peer().write(region, a.swap(region.descriptor())));
        a.swap();
        a.swap();
        const PeerStats stats = a.peer().stats();
        EXPECT_EQ(stats.transport, "local");
        EXPECT_THAT(stats.reason, HasSubstr(shareable ? "by CUDA IPC" : "cannot take its fastest path: CUDA IPC can"));
        EXPECT_EQ(std::ssize(warnings.all()), shareable ? 0 : 1);
      },
      [](Party& b) {
        const Block& target = b.block(std::string(kTensorBytes, 'x'));
        const Region region = b.region(target.buffer());
        const std::string remote = b.swap(region.descriptor());
        b.swap();
        std::string expected = pattern(kTensorBytes, 1);
        EXPECT_TRUE(same_bytes(target.load(), expected));
        // Strided blocks, of which some lie across two pieces.
        finish(b.peer().read(region, remote, {Span{0, 3, 70'001, 1000, 70'001, 80'000}}));
        for (std::size_t i = 0; i < 1000; i++) std::memmove(&expected[i * 70'001], &expected[3 + i * 80'000], 70'001);
        EXPECT_TRUE(same_bytes(target.load(), expected));
        b.swap();
      });
}

TEST_P(CudaIpcAllocators, NewMemoryAtAnOldAddressGivesNewBytesAndTheOldKeyFails) {
  constexpr std::size_t kChecked = 3 * kPieceBytes;
  Apart{0}.run(
      [&](Party& a) {
        Tensor tensor(GetParam());
        for (int round = 0; round < 4; round++) {
          tensor.store(pattern(kChecked, round));
          const Region region = a.region(tensor.buffer());
          a.swap(region.descriptor());
          finish(a.peer().send({tensor.buffer().data, kChecked, 0}));
          a.swap();
          region.close();
          tensor.replace();
        }
      },
      [&](Party& b) {
        const Block& target = b.block(std::string(kChecked, 'x'));
        const Region region = b.region(target.buffer());
        std::string old;
        for (int round = 0; round < 4; round++) {
          const std::string remote = b.swap();
          EXPECT_TRUE(round == 0 || fails(outcome(b.peer().read(region, old)), Code::revoked));
          finish(b.peer().read(region, old = remote));
          EXPECT_TRUE(same_bytes(target.load(), pattern(kChecked, round)));
          target.store(std::string(kChecked, 'x'));
          finish(b.peer().recv(target.buffer()));
          EXPECT_TRUE(same_bytes(target.load(), pattern(kChecked, round)));
          b.swap();
        }
        EXPECT_THAT(b.peer().stats().reason, HasSubstr(GetParam() <= Allocator::expandable ? "by CUDA IPC" : "by "));
      });
}

TEST(CudaIpc, PagesThatAreReplacedUnderARegionAreReadAfresh) {
  Apart{0}.run(
      [](Party& a) {
        Tensor tensor(Allocator::expandable);
        const Region region = a.region(tensor.buffer());
        const std::string remote = a.swap();
        for (int round = 0; round < 3; round++) {
          tensor.replace();
          tensor.store(pattern(kPieceBytes, round));
          finish(a.peer().write(region, remote, {{0, 0, kPieceBytes}}));
          a.swap();
          a.swap();
        }
      },
      [](Party& b) {
        const Block& target = b.block(std::string(kPieceBytes, 'x'));
        const Region region = b.region(target.buffer());
        b.swap(region.descriptor());
        for (int round = 0; round < 3; round++) {
          b.swap();
          EXPECT_TRUE(same_bytes(target.load(), pattern(kPieceBytes, round)));
          b.swap();
        }
      });
}

TEST(CudaIpc, SmallTensorsLandBetweenTheirNeighboursWhicheverIsClosed) {
  static constexpr std::size_t kSizes[] = {64, 1000, 300'000, 4 << 20};
  static constexpr std::size_t kSlot = 5 << 20;
  Apart{0}.run(
      [](Party& a) {
        const Block& segment = a.block(pattern(4 * kSlot, 1));
        const std::string remote = a.swap();
        std::vector<Region> regions;
        for (std::size_t i = 0; i < 4; i++) regions.push_back(a.region(segment.part(i * kSlot + 512, kSizes[i])));
        // CUDA itself packs small allocations into one block.
        for (const int seed : {3, 4}) regions.push_back(a.region(a.block(pattern(100, seed)).buffer()));
        for (std::size_t i = 0; i < regions.size(); i++) {
          finish(a.peer().write(regions[i], remote, {{0, i * kSlot + 7, regions[i].bytes()}}));
          EXPECT_THAT(a.peer().stats().reason, HasSubstr("by CUDA IPC"));
          regions[i].close();
        }
        a.swap();
      },
      [](Party& b) {
        std::string expected = pattern(6 * kSlot, 2);
        const Block& target = b.block(expected);
        const Region region = b.region(target.buffer());
        b.swap(region.descriptor());
        const std::string source = pattern(4 * kSlot, 1);
        for (std::size_t i = 0; i < 4; i++)
          expected.replace(i * kSlot + 7, kSizes[i], source, i * kSlot + 512, kSizes[i]);
        for (const int seed : {3, 4}) expected.replace((seed + 1) * kSlot + 7, 100, pattern(100, seed));
        b.swap();
        EXPECT_TRUE(same_bytes(target.load(), expected));
      });
}

TEST_P(CudaIpcAllocators, MappingAndUnmappingDoNotWaitForAHeldStream) {
  Apart{0}.run(
      [&](Party& a) {
        const Tensor first(GetParam());
        const Tensor second(GetParam());
        second.store(pattern(kPieceBytes, 1));
        const Region region = a.region(first.buffer());
        finish(a.peer().write(region, a.swap(), {{0, 0, 100}}));
        a.swap();
        a.swap();
        region.close();
        std::this_thread::sleep_for(std::chrono::milliseconds(300));  // so that the reader has begun to unmap it
        must(must(a.peer().send({second.buffer().data, kPieceBytes, 0})).wait(Seconds(5)));
      },
      [](Party& b) {
        CudaTestGpu gpu;
        const Block& target = b.block(std::string(kPieceBytes, 'x'));
        const Block& copy = b.block(std::string(kPieceBytes, 'y'));
        const Region region = b.region(target.buffer());
        b.swap(region.descriptor());
        b.swap();
        const Stream stream = gpu.make_stream();
        const Transfer received = must(b.peer().recv(target.buffer(), 0, {.stream = stream}));
        must(received.hold_stream(0, stream));
        gpu.copy(stream, copy.buffer().data, target.buffer().data, kPieceBytes);
        b.swap();
        must(received.wait(Seconds(5)));
        gpu.synchronize(stream);
        EXPECT_TRUE(same_bytes(copy.load(), pattern(kPieceBytes, 1)));
      });
}

}  // namespace railyard::test
