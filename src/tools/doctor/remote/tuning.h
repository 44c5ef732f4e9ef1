// The variables that a suite may set, and so all that a client can pass to a program on a server.
#pragma once

#include <string>
#include <string_view>

#include "railyard/result.h"

namespace railyard::bench {

inline constexpr std::string_view kRailyard = "railyard";
inline constexpr std::string_view kUcxPerftest = "ucx_perftest";
inline constexpr std::string_view kIbWriteBw = "ib_write_bw";

/// The program that reads a variable of this name.
inline std::string_view reader_of(std::string_view name) { return name.starts_with("UCX_") ? kUcxPerftest : kRailyard; }

/// Fails unless the name is on a fixed list of tuning variables, none of which names a file or a library, and the
/// value is short and made of letters, digits and `_.,:;^=+-`.
Status check_tuning(const std::string& name, std::string_view value);

}  // namespace railyard::bench
