// The command line that runs a case, and what ucx_perftest prints. Pure functions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/suite/suite.h"

namespace railyard::bench {

/// What follows `railyard bench HOST:PORT`. The case has no "auto" memory, "network" transport or number of rails.
std::vector<std::string> bench_arguments(const Case& one);

/// The same work for ib_write_bw, as perftest_options() takes it, or Code::unavailable if it has none.
Result<Params> perftest_work(const Case& one);

struct UcxRun {
  std::vector<std::string> arguments;  ///< What follows `ucx_perftest HOST -p PORT`.
  std::string transports;              ///< For UCX_TLS. Empty leaves the choice to UCX.
  std::uint64_t bytes = 0;             ///< With the warm-up's.
};

/// The same work for ucx_perftest, or Code::unavailable if it has none.
Result<UcxRun> ucx_run(const Case& one, bool efa);

/// UCX's name for the NIC of one of railyard's rails.
std::string ucx_device(const RailUse& rail);

struct UcxFigures {
  double gbytes_per_s = 0;
  double latency_us = 0;  ///< The median.
};

/// From the last row of `ucx_perftest -f -v`, among any lines of its log.
Result<UcxFigures> parse_ucx_figures(std::string_view output);

/// The first error in UCX's log, or else the last line.
std::string ucx_complaint(std::string_view output);

}  // namespace railyard::bench
