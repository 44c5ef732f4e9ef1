// Where suite and mesh write their results, and how they end.
#pragma once

#include <string>

#include "tools/cli/command.h"
#include "tools/results/recorder.h"

namespace railyard::cli {

class RunOutput {
 public:
  void declare(Options& options);

  Result<bench::Recorder> open(bench::Run run, bool with_log = true) const {
    return bench::Recorder::create(folder_, std::move(run), with_log);
  }
  /// Prints the finished run, and names its files. Exit::failed if it has a fault.
  Exit conclude(const bench::Recorder& recorder, Format format) const;

 private:
  std::string folder_ = "railyard-results";
  bool csv_ = false;
};

}  // namespace railyard::cli
