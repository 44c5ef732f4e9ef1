// What a suite or a mesh found, as plain data. docs/formats.md describes its file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/bench/measurement.h"
#include "tools/diagnose/rates.h"
#include "tools/doctor/check.h"

namespace railyard::bench {

inline constexpr int kRunVersion = 1;
inline constexpr std::size_t kMaxNodes = 1024;
/// Begins the name of each case that a suite adds to test its best settings.
inline constexpr std::string_view kRematchPrefix = "rematch of ";

using TextMap = std::map<std::string, std::string>;
/// Keys and their values, in the order of a suite file.
using TextPairs = std::vector<std::pair<std::string, std::string>>;

enum class Ending : std::uint8_t { ok, failed, hung, skipped };
std::string_view to_string(Ending ending);

/// The largest packet that arrived over one pair of interfaces.
struct PathMtu {
  std::string interface;
  std::string remote;
  std::uint64_t sent_bytes = 0;  ///< The MTU of `interface`.
  std::uint64_t arrived_bytes = 0;
};

/// How one measurement went. Only `ending`, `error`, `paths` and `attempts` count unless it is ok.
struct Outcome {
  Ending ending = Ending::ok;
  std::string error = {};
  std::string transport = {};
  double gbytes_per_s = 0;
  std::optional<double> latency_us = {};  ///< Of a ping-pong, which is then the figure that counts.
  double seconds = 0;
  std::vector<RailUse> rails = {};
  std::vector<double> series_seconds = {};
  std::vector<Finding> findings = {};
  std::vector<PathMtu> paths = {};
  std::uint64_t attempts = 1;               ///< It is the best of so many.
  std::vector<UnusedNic> unused_nics = {};  ///< As bench gave them. A result file has the rails that they explain.
  bool measured = true;                     ///< False for a test that passes or fails, and has no figure.

  bool ok() const { return ending == Ending::ok; }
  bool has_figure() const { return ok() && measured; }
  double figure() const { return latency_us.value_or(gbytes_per_s); }
  /// "12.3 GB/s", "9.80 us", or the ending.
  std::string describe() const;
  /// The error, or else the finding that says most.
  std::string remark() const;
  /// Whether the engine sent small packets on the rail, and no probe in `paths` has seen large ones arrive.
  bool has_small_mtu(const RailUse& rail) const;
};

/// Skipped where the machine lacks something, and otherwise failed.
Outcome outcome_of(const Error& error);
/// Failed if a byte was wrong.
Outcome outcome_of(const Measurement& measurement);

struct CaseResult {
  std::string name;
  std::string program;    ///< "railyard", "ucx_perftest" or "ib_write_bw".
  TextPairs varied = {};  ///< The settings that tell it from the other cases of its name.
  TextMap settings = {};
  TextMap variables = {};
  std::string command = {};
  std::string server_command = {};
  Outcome outcome = {};
  std::string log = {};  ///< In a bug report: the end of what its programs printed besides their results.

  /// "bandwidth size=1MiB rails=2"
  std::string label() const;
};

struct Node {
  std::string name;  ///< Empty for one that never joined.
  std::string address = {};
  std::uint64_t gpus = 0;
  std::string expected = {};  ///< Of one that never joined: its name, if the launcher tells it.

  bool joined() const { return !name.empty(); }
  const std::string& known_name() const { return joined() ? name : expected; }
};

struct PairResult {
  std::size_t from = 0;
  std::size_t to = 0;
  Outcome outcome = {};
  std::optional<std::size_t> lost = {};  ///< The one of the two that had stopped answering, if that is why it failed.
};

/// A conclusion about a whole run.
struct Verdict {
  std::string kind;
  bool fault = false;
  std::string message;
  std::optional<std::size_t> node = {};
  std::string rail = {};
  std::vector<std::size_t> nodes = {};  ///< In place of `node`, where it is about several.
};

struct Run {
  std::string kind;  ///< "suite", "mesh" or "bench".
  std::string name;
  std::string started = {};  ///< "2026-01-31T12:00:00Z"
  std::string host = {};
  std::string peer = {};
  std::string command = {};
  TextMap variables = {};
  TextMap versions = {};
  std::string topology = {};  ///< As `railyard topo --json` prints it.
  std::string peer_topology = {};
  std::vector<Node> nodes = {};  ///< By rank.
  std::vector<CaseResult> cases = {};
  std::vector<PairResult> pairs = {};
  std::vector<Verdict> verdicts = {};
  bool complete = false;
  std::uint64_t size_bytes = 0;  ///< Of a mesh's transfers. Zero if it is unknown.
  /// False for a run that was cut short, for one of bench, and for one from before dead rails were faults.
  bool judged = false;
  // Only a bug report has these.
  diagnose::Checks doctor = {};
  diagnose::Checks peer_doctor = {};
  TextMap peer_variables = {};

  /// Whether it is complete, and no verdict is a fault.
  bool passed() const;
  /// The names of the nodes that a fault is laid to.
  std::vector<std::string> bad_hosts() const;
  /// "rank 5 (node17)"
  std::string node_label(std::size_t rank) const;
  /// "3 nodes (node1, node2, node7)", with at most eight names; or node_label() for one.
  std::string nodes_label(const std::vector<std::size_t>& ranks) const;
};

/// "64MiB", "1GB" or "1500": one word, which parse_size() reads back exactly.
std::string size_word(std::uint64_t bytes);

using diagnose::format_figure;
using diagnose::format_rate;

/// The value at that fraction of the way through the sorted `values`, or the one above it. Zero if there are none.
double quantile(std::vector<double> values, double fraction);

}  // namespace railyard::bench
