// Which rails of a suite's two machines are at fault.
#pragma once

#include <vector>

#include "tools/suite/testbed.h"

namespace railyard::bench {

/// From the results alone: the rails that changed bytes, and those that carried nothing in any case although they were
/// tried again or never came up.
std::vector<Verdict> judge_case_rails(const Run& run);

/// After the cases have run. It tries again each rail that they left idle, and probes each rail's MTU.
std::vector<Verdict> examine_rails(const Run& run, const Testbed& testbed);

}  // namespace railyard::bench
