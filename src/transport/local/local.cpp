#include "transport/local/local.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/files.h"
#include "base/random.h"
#include "base/units.h"
#include "transport/local/ends.h"
#include "wire/handshake.h"

namespace railyard::transport::local {
namespace {

// Half a millisecond within one GPU, so that a launch counts for little. On a slower link they are cut shorter.
constexpr std::size_t kGpuChunkBytes = kGiB;

std::atomic<Method> method_limit = Method::same_process;

struct LocalOffer {
  /// Names this machine's kMeetingFolder, if the engine will meet peers of other network namespaces there. Else 0.
  std::uint64_t meeting_place = 0;
  RY_FIELDS(meeting_place)
};

Result<std::uint64_t> identify_meeting_place() {
  struct stat folder {};
  const auto boot = read_attribute("/proc/sys/kernel/random/boot_id");
  if (!boot) RY_TRY(check_descriptor_left("reading this machine's boot id"));
  if (!boot || stat(kMeetingFolder, &folder) != 0) return std::uint64_t{0};
  return wire::fingerprint(fmt::format("{} {} {}", *boot, folder.st_dev, folder.st_ino));
}

// Whether this process may make what a channel needs.
Status probe_system() {
  RY_TRY(SharedRing::make_memory());
  return Listener(random_id(), false).open();
}

class Local final : public Transport {
 public:
  explicit Local(LocalOffer offer) : offer_(offer) { engine_.most_direct = method_limit; }

  std::string offer() const override { return wire::encode(offer_); }

  Result<std::vector<Rail>> pair(const Counterpart& counterpart) override {
    const auto theirs = wire::decode<LocalOffer>(counterpart.offer);
    if (!theirs) return fail(Code::protocol, "the peer's offer is malformed");
    const bool by_path = !counterpart.same_network;
    if (by_path && offer_.meeting_place == 0) {
      return fail(Code::unavailable, "the peer is on another machine, or in another network namespace");
    }
    if (by_path && theirs->meeting_place != offer_.meeting_place) {
      return fail(Code::unavailable,
                  "the peer is on another machine; or it is in another network namespace, and does not both ask for "
                  "this transport and share {}",
                  kMeetingFolder);
    }
    Capabilities memory{.max_blocks = SIZE_MAX, .window_chunks = kWindowChunks};
    Capabilities gpu = memory;
    gpu.direct_device = gpu.shortcut = true;
    gpu.chunk_bytes = kGpuChunkBytes;
    gpu.channels = 1;
    return std::vector<Rail>{
        {wire::fingerprint("local memory"), "memory", "memory", memory, std::make_shared<RailState>(false, by_path)},
        {wire::fingerprint("local gpu"), "gpu", "gpu", gpu, std::make_shared<RailState>(true, by_path)}};
  }

  bool reaches(const Rail& rail, const schedule::Path& path) const override {
    return !path.pull && (!state_of(rail)->gpus || (path.local_device != kHost && path.remote_device != kHost));
  }
  std::string method(const Rail& rail) const override { return state_of(rail)->method(); }

  Result<std::unique_ptr<Sender>> make_sender(ChannelSetup setup) override {
    return local::make_sender(engine_, state_of(setup.rail));
  }
  Result<std::unique_ptr<Receiver>> make_receiver(ChannelSetup setup) override {
    return local::make_receiver(engine_, state_of(setup.rail));
  }

  Status prepare_device(int ordinal) override { return engine_.gpus.prepare(ordinal); }

 private:
  static std::shared_ptr<RailState> state_of(const Rail& rail) {
    return std::static_pointer_cast<RailState>(rail.state);
  }

  LocalOffer offer_;
  EngineState engine_;
};

}  // namespace

std::string RailState::method() const {
  const std::lock_guard lock(mutex_);
  return method_;
}

void RailState::set_method(Method method, std::string_view why_no_better) {
  const std::lock_guard lock(mutex_);
  if (method < least_direct_) return;
  least_direct_ = method;
  if (method == Method::same_process) {
    method_ = gpus ? "GPU copies within the process" : "copies within the process";
  } else if (gpus) {
    method_ = "CUDA IPC";
  } else if (method == Method::cross_memory_attach) {
    method_ = "cross-memory attach and shared memory";
  } else {
    method_ = fmt::format("shared memory, not cross-memory attach: {}", why_no_better);
  }
}

Result<std::unique_ptr<Transport>> open(const Options& options) {
  // A shortage of descriptors passes, and must not cost the engine this transport for life.
  if (const Status allowed = probe_system(); !allowed && allowed.error().code != Code::limit) return allowed.error();
  LocalOffer offer;
  if (options.forced) {
    RY_ASSIGN(offer.meeting_place, identify_meeting_place());
  }
  return std::unique_ptr<Transport>(std::make_unique<Local>(offer));
}

void limit_method(Method most_direct) { method_limit = most_direct; }

}  // namespace railyard::transport::local
