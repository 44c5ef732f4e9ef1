// Reading what suite, mesh and bench write as JSON.
#pragma once

#include <string>
#include <string_view>

#include "base/units.h"
#include "tools/results/run.h"

namespace railyard::bench {

inline constexpr std::uint64_t kMaxRunBytes = 2 * kGiB;
inline constexpr int kMaxRunNesting = 32;

/// A document of suite or mesh that was cut short gives the results that it holds whole, and is not `complete`.
/// One of bench gives a case for each of its measurements, and one that is an error gives a case that is not ok.
Result<Run> parse_run(std::string_view contents);
/// The same, with the path in any error.
Result<Run> load_run(const std::string& path);

/// The checks in what `railyard doctor --json` prints.
Result<diagnose::Checks> parse_checks(std::string_view document);

/// The inverse of format_entry(). It does not check the ranks.
Result<PairResult> parse_pair(std::string_view line);

}  // namespace railyard::bench
