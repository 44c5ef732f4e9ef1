// A finished run, for a terminal.
#pragma once

#include <string>

#include "tools/results/run.h"

namespace railyard::cli {

/// A row for each case, with railyard and another program side by side where both ran.
std::string suite_text(const bench::Run& run);
/// A mesh's rates, with senders down and receivers across.
std::string matrix_text(const bench::Run& run);
/// The nodes at fault, and the commands that take them out of service. Empty if there are none.
std::string bad_hosts_text(const bench::Run& run);

}  // namespace railyard::cli
