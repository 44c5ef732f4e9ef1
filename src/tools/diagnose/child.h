// Running another program, for a bounded time.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "railyard/result.h"

namespace railyard::diagnose {

/// The path of a program on PATH.
std::optional<std::string> find_program(const std::string& name);
/// The path of this one.
std::string own_program();

/// The command as a shell would take it, with `variables` before it.
std::string shell_line(const std::vector<std::string>& command, const Variables& variables = {});

/// One thread owns it. The program is killed with this object, or when that thread ends.
class Child {
 public:
  /// The most that is kept of each of its two streams.
  static constexpr std::size_t kMaxOutputBytes = 16 << 20;

  enum class Errors : std::uint8_t { kept, passed_on };

  /// `command` begins with a path. `environment` is all that the program gets. No shell is involved.
  static Result<std::unique_ptr<Child>> start(const std::vector<std::string>& command, const Variables& environment,
                                              Errors errors = Errors::kept);

  Child(pid_t pid, Fd output, Fd errors) : pid_(pid), pipes_{std::move(output), std::move(errors)} {}
  Child(const Child&) = delete;
  ~Child();

  /// Collects its output until it has ended, which it returns, or `timeout` has run out.
  bool wait(Seconds timeout);
  bool succeeded() const { return status_ == 0; }
  /// "exited with status 1" or "was killed by signal 9".
  std::string describe_end() const;

  const std::string& output() const { return texts_[0]; }
  const std::string& errors() const { return texts_[1]; }

 private:
  /// Whether there was anything to take.
  bool collect(int timeout_ms);

  pid_t pid_;
  std::array<Fd, 2> pipes_;
  std::array<std::string, 2> texts_;
  std::optional<int> status_;
};

/// What a short command prints, or nothing if it fails or takes more than five seconds.
std::optional<std::string> output_of(const std::vector<std::string>& command, const Variables& environment);

}  // namespace railyard::diagnose
