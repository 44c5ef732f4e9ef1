// One of monitor's samples, for a terminal.
#pragma once

#include <string>

#include "tools/diagnose/counters.h"

namespace railyard::cli {

/// In GB/s. No value if the bytes are not counted.
std::optional<double> rate_of(std::optional<std::uint64_t> bytes, double seconds);
/// The share of the NIC's line rate that its busier direction has used.
std::optional<double> line_share(const diagnose::NicTraffic& one, double seconds);

std::string traffic_text(const diagnose::Traffic& traffic);

}  // namespace railyard::cli
