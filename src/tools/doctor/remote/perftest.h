// ib_write_bw, of linux-rdma's perftest: its command line, and what it prints.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/machine.h"
#include "tools/bench/params.h"
#include "transport/verbs/settings.h"

namespace railyard::bench {

/// The options for one side, which must be the same work on both. Of `work`, the size, the iterations or seconds and
/// the number in flight count, and engine.rails is the name of one RDMA port of `machine`. The port's GID and the
/// rest follow the verbs transport's `settings`, so that the two programs take the same path.
///
/// No text of `work` is copied into the result, so a server may call it with what a client has sent.
Result<std::vector<std::string>> perftest_options(const Params& work, const Machine& machine,
                                                  const transport::verbs::Settings& settings);

struct PerftestFigures {
  std::uint64_t bytes = 0;
  double gbytes_per_s = 0;  ///< The average.
};

/// Code::unavailable if it ran and could not time itself, which happens on a busy or virtual machine.
Result<PerftestFigures> parse_perftest_figures(std::string_view output);

/// "6.06", from the ib_write_bw on PATH. Empty if there is none.
std::string perftest_version();

}  // namespace railyard::bench
