// What to measure. The client chooses all of it, and sends it to the server.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "railyard/config.h"
#include "tools/bench/pattern.h"

namespace railyard::bench {

inline constexpr std::uint64_t kMaxSizeBytes = 1024 * kGiB;
inline constexpr std::uint64_t kMaxIters = 1'000'000'000;
inline constexpr std::uint64_t kMaxInflight = 1024;
inline constexpr std::uint64_t kMaxSoakInflight = 64;
inline constexpr std::uint64_t kMaxGpus = 64;
inline constexpr std::uint64_t kMaxProbeBytes = kMiB;
inline constexpr std::uint64_t kMinFileBytes = 64 * kKiB;
inline constexpr std::uint64_t kMaxFileBytes = kGiB;

enum class Op : std::uint8_t { write, read, send };

/// Whose memory is on a GPU.
struct Mem {
  bool client_cuda = false;
  bool server_cuda = false;
};

/// CUDA ordinals, paired by position. Each pair runs its own transfers.
struct Gpus {
  std::vector<int> client = {0};
  std::vector<int> server = {0};
  bool all = false;  ///< Every GPU, in place of the lists.
};

struct Params {
  std::uint64_t size_bytes = 64 * kMiB;
  std::uint64_t iters = 20;
  std::optional<double> seconds;  ///< Run for this long, in place of `iters`.
  std::uint64_t warmup = 3;
  Op op = Op::write;
  Mem mem;
  Gpus gpus;
  bool both_ways = false;
  std::uint64_t block_bytes = 0;  ///< 0: contiguous.
  std::uint64_t inflight = 1;
  bool latency = false;
  std::uint64_t probe_bytes = 0;  ///< Times small writes of this size beside the transfers. 0: none.
  double idle_seconds = 0;        ///< Then stays connected for this long, and measures the CPU used.
  bool soak = false;              ///< The mixed load of soak/soak.h, in place of a measurement.
  /// For both engines. Only the settings that message.cpp sends to the server count.
  Config engine;
  Data data = {};
};

std::string_view to_string(Op op);
std::string_view to_string(Data::Kind kind);
/// "host", "cuda", or "cuda:host" and the like where the sides differ.
std::string to_string(Mem mem);

/// "auto" and the name of each transport, with '|' between them.
std::string transport_choices();

Result<Op> parse_op(std::string_view text);
/// "random" or "bf16".
Result<Data> parse_data(std::string_view text);
Result<Data> read_data_file(std::string_view path);
Result<Mem> parse_mem(std::string_view text);
/// "all", "0,2-3", or "0:1" for the client's list and then the server's.
Result<Gpus> parse_gpus(std::string_view text);

/// Code::invalid_argument or Code::limit, naming the option as `railyard bench` spells it.
Status check(const Params& params);

/// Whether so much is queued at a time that an engine would spread it over `rails` rails.
bool fills_rails(const Params& params, std::size_t rails);

/// Fills unset engine settings from this process's RAILYARD_* variables, so that they reach the server too.
Result<Params> with_variables(Params params);

/// 8 bytes, then four times as much at each step, ending with `size_bytes`.
std::vector<std::uint64_t> sweep_sizes(std::uint64_t size_bytes);

}  // namespace railyard::bench
