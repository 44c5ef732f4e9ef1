// A matrix of cases, as plain data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tools/results/run.h"

namespace railyard::bench {

inline constexpr std::size_t kMaxCases = 10'000;
inline constexpr std::uint64_t kMaxSuiteBytes = 4 * kMiB;

/// The value of `rails` that stands for a case with each number of them.
inline constexpr std::string_view kEachRailCount = "1..all";
/// In a variable's value, the number of rails that the case uses.
inline constexpr std::string_view kRailCountMark = "{rails}";

/// One run of one program. It has only the settings and variables that bear on that program.
struct Case {
  std::string name;
  std::string program;
  TextMap settings = {};
  TextMap variables = {};
  TextPairs varied = {};
  std::vector<std::string> needs = {};

  std::string setting(const std::string& key, std::string_view fallback = {}) const {
    return std::string(settings.contains(key) ? settings.at(key) : fallback);
  }
  bool has_need(std::string_view need) const { return std::find(needs.begin(), needs.end(), need) != needs.end(); }
  bool operator==(const Case&) const = default;
};

struct Suite {
  std::string name;
  std::string description = {};
  bool recommend = false;
  /// Whether doctor runs first on both machines, and the result file is the only file, with all that a report needs.
  bool bug_report = false;
  std::vector<Case> cases = {};
};

/// Reads a suite file's text. Errors begin with `source` and the line. Each of `overrides`, as "key=value", replaces
/// that key in every case.
Result<Suite> parse_suite(std::string_view contents, const std::string& source,
                          const std::vector<std::string>& overrides = {});

/// A built-in suite, or else a file.
Result<Suite> load_suite(const std::string& name_or_path, const std::vector<std::string>& overrides = {});

}  // namespace railyard::bench
