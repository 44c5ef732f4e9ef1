// The documents that the commands print with --json. Each is one line that ends with a newline. Those of bench's
// measurements, of runs and of machines are written beside their readers, in bench/, results/ and topology/.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "railyard/result.h"

namespace railyard::bench {
struct Regression;
struct Run;
struct SoakReport;
}  // namespace railyard::bench

namespace railyard::diagnose {
struct Check;
struct Traffic;
}  // namespace railyard::diagnose

namespace railyard::topology {
struct Launch;
struct Setting;
}  // namespace railyard::topology

namespace railyard::cli {

std::string version_json();
std::string error_json(const Error& error);
std::string plugin_json(const std::string& path);

/// A key that a server has made up, and the command with which a client uses it.
struct NewKey {
  std::string key;
  std::string command;
};
std::string listening_json(std::uint16_t port, bool open, const std::optional<NewKey>& new_key);

std::string soak_json(std::uint64_t seed, const bench::SoakReport& report);
std::string affinity_json(const std::vector<std::string>& files, const std::vector<topology::Setting>& settings,
                          const std::vector<std::string>& warnings);
std::string launch_json(const topology::Launch& launch);

/// In these two, the verdict is FAIL if there are any `reasons`.
std::string checks_json(const std::vector<diagnose::Check>& checks, const std::vector<std::string>& reasons);
std::string report_json(std::span<const bench::Run> runs, const std::vector<bench::Regression>& regressions,
                        const std::vector<std::string>& written, const std::vector<std::string>& reasons);

/// One sample for the list that monitor prints, without a newline. What a NIC does not count is null.
std::string traffic_json(const diagnose::Traffic& traffic);

}  // namespace railyard::cli
