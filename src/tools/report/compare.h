// Matching the results of different runs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/results/run.h"

namespace railyard::bench {

/// What stands for a case or a pair in one run: its median if it was repeated, or any failure.
struct Summary {
  std::string label;
  std::string program;
  const Outcome* outcome;
  const CaseResult* of_case;  ///< Null for a pair.

  /// The same for the same case of two runs, in whatever order their files list its settings.
  std::string key() const;
};

/// In the order in which they first ran. It points into `run`.
std::vector<Summary> summarise(const Run& run);

struct Regression {
  std::string run;
  std::string label;
  std::string message;
};

/// Whatever was ok in `baseline` and is now slower by more than the fraction `tolerance`, or no longer ok, or absent.
/// The pairs of a mesh match by their hosts, and not by rank.
/// Each run of the baseline's kind and name counts; where there is none, each of its kind. Fails if that compares
/// nothing.
Result<std::vector<Regression>> find_regressions(const Run& baseline, std::span<const Run> runs, double tolerance);

}  // namespace railyard::bench
