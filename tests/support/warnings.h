// The warnings that the library logs.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "railyard/config.h"

namespace railyard::test {

/// Is the log's sink for as long as it lives, which must be longer than any engine.
class CaughtWarnings {
 public:
  CaughtWarnings() {
    set_log_sink([this](LogLevel level, std::string_view line) {
      const std::lock_guard lock(mutex_);
      if (level == LogLevel::warning) lines_.emplace_back(line);
    });
  }
  CaughtWarnings(const CaughtWarnings&) = delete;
  ~CaughtWarnings() { set_log_sink({}); }

  std::vector<std::string> all() const {
    const std::lock_guard lock(mutex_);
    return lines_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
};

}  // namespace railyard::test
