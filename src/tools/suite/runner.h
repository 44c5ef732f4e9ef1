// Running a whole suite.
#pragma once

#include <functional>

#include "tools/expect/spec.h"
#include "tools/results/recorder.h"
#include "tools/suite/testbed.h"

namespace railyard::bench {

struct SuiteObserver {
  /// `done` of `total` cases have run. The total grows with any rematches.
  std::function<void(const CaseResult& next, std::size_t done, std::size_t total)> before;
  std::function<void(const CaseResult& result, std::size_t done, std::size_t total)> after;
};

/// Holds the machines against `spec` too. Fails only if the results cannot be written.
Status run_suite(const Suite& suite, const std::optional<Spec>& spec, Testbed& testbed, Recorder& recorder,
                 const SuiteObserver& observer);

}  // namespace railyard::bench
