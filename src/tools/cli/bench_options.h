// The options of `railyard bench`, and what they ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/params.h"
#include "tools/bench/server.h"
#include "tools/cli/options.h"

namespace railyard::cli {

/// The options that set an engine's Config: --transport, --rails and so on.
void declare_engine_options(Options& options, Config& config);

class BenchOptions {
 public:
  void declare(Options& options);

  /// Fails on options that do not go together.
  Status check() const;
  /// The runs to make, in order: one, a sweep, or one for each placement.
  Result<std::vector<bench::Params>> runs() const;

  const std::optional<std::string>& rails() const { return params_.engine.rails; }
  bool compares_placements() const { return params_.engine.affinity == "compare"; }

  std::optional<std::string> host;
  bool serve = false;
  bool open = false;
  bool sweep = false;
  bool quiet = false;
  bool verbose = false;
  bench::ServerOptions server;

 private:
  Result<bench::Params> first_run() const;

  bench::Params params_;
  std::optional<bench::Data> file_;
  std::optional<std::uint64_t> size_bytes_;
  std::optional<std::uint64_t> iters_;
  std::optional<std::uint64_t> warmup_;
  std::optional<std::string> client_option_;  // the name of one that was given
  std::optional<std::string> server_option_;
};

}  // namespace railyard::cli
