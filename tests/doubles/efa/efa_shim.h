// libfabric's tcp provider on loopback, dressed as EFA. Operations start and complete in a random order, posting is
// refused now and then, and whatever EFA forbids fails the test.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/units.h"
#include "railyard/result.h"

namespace railyard::test {

/// Tries to load libfabric, and says whether that failed because there is no such file. It is the one cause for which a
/// test that needs libfabric skips.
bool libfabric_is_absent();
inline constexpr const char* kNoLibfabric = "libfabric.so.1 is not installed";

/// Is the fabric transport's library for as long as it lives, which must be longer than any engine. Any thread may call
/// it. Its NICs are efa0, efa1...
class EfaShim {
 public:
  enum class Gpu : std::uint8_t {
    absent,          ///< The library was built without CUDA.
    direct,          ///< It reaches the memory of FakeDevices.
    unregistrable,   ///< It claims to, but the kernel lacks the module.
    blocking_copies  ///< It would copy by itself.
  };
  struct Settings {
    int nics = 2;
    Gpu gpu = Gpu::absent;
    /// Not EFA's 1 GiB, so that ordinary chunks pass it.
    std::size_t max_operation_bytes = 100'000;
    std::size_t queue_depth = 48;
    /// A larger registration succeeds, and covers only this much.
    std::uint64_t max_registration_bytes = 2 * kGiB;
    /// A larger one fails, as past the limit of locked memory.
    std::uint64_t lockable_bytes = UINT64_MAX;
  };
  struct Counters {
    std::atomic<std::uint64_t> operations = 0;
    std::atomic<std::uint64_t> read_bytes = 0;
    std::atomic<std::uint64_t> from_gpu_bytes = 0;
    std::atomic<std::uint64_t> to_gpu_bytes = 0;
    std::atomic<std::uint64_t> overtakings = 0;
    std::atomic<std::uint64_t> dmabufs = 0;
  };
  enum class Fault : std::uint8_t {
    none,
    silent,    ///< Its operations are held, and go out when the fault ends.
    refusing,  ///< Posting says "try again".
    blocking,  ///< Posting does not return until the fault ends.
    failing,   ///< Its operations complete with an error.
    wedged     ///< The same, and closing an endpoint reports a failure.
  };

  static Result<std::shared_ptr<EfaShim>> install(const Settings& settings);
  EfaShim() = default;
  EfaShim(const EfaShim&) = delete;
  EfaShim& operator=(const EfaShim&) = delete;
  ~EfaShim();

  const Counters& counters() const;
  void set_fault(int nic, Fault fault) const;
  /// The rights that peers have at this address, over all live registrations: FI_REMOTE_READ and FI_REMOTE_WRITE.
  std::uint64_t remote_rights(const void* address) const;
  bool registered(const void* address) const;
};

}  // namespace railyard::test
