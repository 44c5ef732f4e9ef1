// Parameters and measurements as JSON. The fields are described in docs/formats.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/measurement.h"

namespace railyard::bench {

/// The document of `railyard bench --json`, as one line. Any `others` are listed under `key`.
std::string format_document(const Measurement& measurement, std::string_view key = {},
                            const std::vector<Measurement>& others = {});

/// The port in the line that `railyard bench --serve --json` prints.
std::optional<std::uint64_t> parse_server_port(std::string_view line);

}  // namespace railyard::bench
