// doctor's findings on both machines of a suite, for a bug report.
#pragma once

#include <vector>

#include "tools/results/run.h"
#include "tools/suite/testbed.h"

namespace railyard::bench {

/// Runs doctor here and on the server, and adds their findings, and the server's versions and variables, to `run`.
/// A doctor that crashes or cannot be reached becomes a finding too.
void examine_machines(const Testbed& testbed, Run& run);

/// Adds a fault for each finding that failed, unless `verdicts` names its rail already, and a note for each warning.
void add_doctor_verdicts(const Run& run, std::vector<Verdict>& verdicts);

}  // namespace railyard::bench
