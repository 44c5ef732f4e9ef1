// libibverbs and its NICs, in this process. A work request is carried out as it is posted, unless a fault holds it
// back. Keys, rights, states and queue depths are checked as a NIC would, and a misuse fails the test.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "support/sysroot.h"

namespace railyard::test {

/// Is the verbs transport's library and machine for as long as it lives, which must be longer than any engine. Any
/// thread may call it. Its devices are ibp0, ibp1 and so on, with one port each.
class VerbsDouble {
 public:
  /// How the NICs take the memory of FakeDevices.
  enum class Gpu : std::uint8_t { as_dmabuf, by_address, not_at_all };

  struct Settings {
    int nics = 2;
    /// RoCE on one subnet, with its routable GID at index 3. Else InfiniBand.
    bool roce = false;
    /// GPU n of FakeDevices shares a PCI switch with NIC n. Else the machine lists no GPU.
    bool placed = false;
    /// NIC n reaches only NIC n.
    bool isolated = false;
    Gpu gpu = Gpu::as_dmabuf;
    /// The GPU is CUDA's, which the NICs reach through its driver's copies. They take its memory in either way.
    bool real_gpu = false;
    /// What a NIC writes to a GPU shows only once that NIC has read from the GPU.
    bool holds_gpu_writes = false;
    int queue_pairs = 131072;  ///< Of each NIC of each machine.
    int queue_depth = 32768;
    std::uint64_t lockable_bytes = UINT64_MAX;  ///< A larger registration fails.
    /// Without this, a write of more than 1 KiB moves nothing, so that a benchmark sees only the engine's own cost.
    bool moves_payloads = true;
  };

  struct NicCounts {
    std::uint64_t written_bytes = 0;
    std::uint64_t read_bytes = 0;
    std::uint64_t from_gpu_bytes = 0;
    std::uint64_t to_gpu_bytes = 0;
    int most_queue_pairs = 0;  ///< At one time, on the first machine.
  };
  struct Counts {
    std::uint64_t registrations = 0;
    std::uint64_t gpu_registrations = 0;
    std::uint64_t dmabufs = 0;
    std::uint64_t queue_pairs_made = 0;
    std::uint64_t queue_pairs_used = 0;  ///< Those that have carried more than 1 KiB in one request.
    // Of calls and requests that hold such a payload, and so not of signals alone.
    std::uint64_t posts = 0;
    std::uint64_t work_requests = 0;
    std::uint64_t completions = 0;
    std::uint64_t strictly_ordered_bytes = 0;
    std::vector<NicCounts> nics;
  };
  /// What the latest queue pair was connected with.
  struct Path {
    int gid_index = -1;  ///< -1 if it goes by LID alone.
    int traffic_class = 0;
    int service_level = 0;
    int partition_index = 0;
  };

  enum class Fault : std::uint8_t {
    none,
    silent,     ///< What it sends is held, and arrives when the fault ends, even if its queue pair has gone.
    failing,    ///< Its requests complete with an error.
    link_down,  ///< Silent, and its port says so with an event.
    removed,    ///< The device fails for good.
  };

  explicit VerbsDouble(const Settings& settings);
  VerbsDouble(const VerbsDouble&) = delete;
  VerbsDouble& operator=(const VerbsDouble&) = delete;
  ~VerbsDouble();

  Sysroot& machine() { return machine_; }
  /// The engines made from now on are on a further machine of the same kind, with queue pairs of its own.
  void next_machine() const;
  /// libibverbs no longer lists the device. Call it while no engine is being made.
  void hide_device(int nic) const;
  void set_fault(int nic, Fault fault) const;
  Counts counts() const;
  Path latest_path() const;
  /// How many registrations hold this address.
  int registrations_at(const void* address) const;

 private:
  Sysroot machine_;
};

}  // namespace railyard::test
