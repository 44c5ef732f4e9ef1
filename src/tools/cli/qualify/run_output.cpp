#include "tools/cli/qualify/run_output.h"

#include "base/text.h"
#include "tools/cli/output.h"
#include "tools/cli/qualify/acceptance.h"
#include "tools/cli/qualify/run_text.h"
#include "tools/results/write_json.h"

namespace railyard::cli {

void RunOutput::declare(Options& options) {
  options.text("--out", "DIR", folder_, "Where the log and the results go (railyard-results)");
  options.flag("--csv", csv_, "Write the results as CSV too");
}

Exit RunOutput::conclude(const bench::Recorder& recorder, Format format) const {
  const bench::Run& run = recorder.run();
  std::vector<std::string> reasons;
  std::string notes;
  for (const bench::Verdict& verdict : run.verdicts) {
    if (verdict.fault) reasons.push_back(verdict.message);
    if (!verdict.fault) notes += printable(verdict.message) + "\n";
  }
  const std::string text = (run.kind == "mesh" ? matrix_text(run) : suite_text(run)) + "\n" + verdict_text(reasons) +
                           notes + bad_hosts_text(run);
  print(format == Format::json ? format_run(run) : text);
  const Status csv = csv_ ? recorder.write_csv() : Status();
  if (!csv) print_error(csv.error().message);
  print_note(fmt::format("wrote {}{}{}", recorder.path(".json"),
                         recorder.has_log() ? " and its .log" : " (attach it to a bug report)",
                         csv_ && csv ? " and its .csv" : ""));
  return !run.passed() || !csv ? Exit::failed : Exit::fine;
}

}  // namespace railyard::cli
