// A run's log and result file, written as it goes.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.h"
#include "tools/results/run.h"

namespace railyard::bench {

/// This machine, as `railyard topo --json` prints it. Empty if it cannot be read.
std::string own_topology();

/// The releases of railyard, Linux and the drivers, and the firmware of each RDMA device.
TextMap own_versions();

/// A run that starts now, with this process's command line, tuning variables, versions and topology.
Run start_run(std::string kind, std::string name);

/// One thread owns it. The result file is whole JSON after each call, and never replaces another.
class Recorder {
 public:
  /// Makes `folder`, and in it NAME-TIME.json and, `with_log`, NAME-TIME.log.
  static Result<Recorder> create(const std::string& folder, Run run, bool with_log = true);

  const Run& run() const { return run_; }
  bool has_log() const { return static_cast<bool>(log_); }
  /// `ending` is ".json", ".log" or ".csv".
  std::string path(std::string_view ending) const { return stem_ + std::string(ending); }

  /// These two are for the time before the first result.
  Status replace_run(Run run);
  Status set_nodes(std::vector<Node> nodes);
  Status add(CaseResult result);
  Status add(PairResult result);
  /// Replaces the pairs' results, after some were measured again.
  Status amend(std::vector<PairResult> pairs);
  Status finish(std::vector<Verdict> verdicts);
  Status write_csv() const;

  /// Adds each line of `text` to the log, after the time.
  void log(std::string_view text) const;

 private:
  Recorder(Run run, std::string stem, Fd results, Fd log)
      : run_(std::move(run)), stem_(std::move(stem)), results_(std::move(results)), log_(std::move(log)) {}

  Status append_entry(const std::string& entry);
  Status append(const std::string& text);

  Run run_;
  std::string stem_;
  Fd results_;
  Fd log_;
  std::size_t tail_at_ = 0;
};

}  // namespace railyard::bench
