#include "tools/suite/diagnostics.h"

#include <algorithm>

#include "base/error.h"
#include "tools/diagnose/secrets.h"
#include "tools/results/read_json.h"

namespace railyard::bench {
namespace {

using diagnose::Check;
using diagnose::Checks;
using diagnose::Health;

Checks findings_in(const Result<std::string>& document) {
  Result<Checks> checks = document ? parse_checks(*document) : document.error();
  if (!checks)
    checks = Checks{{"doctor", "", Health::failed, checks.error().message, "run `railyard doctor` on that machine"}};
  const Variables environment = all_variables();
  for (Check& check : *checks) check.evidence = diagnose::without_secrets(check.evidence, environment);
  return *std::move(checks);
}

}  // namespace

void examine_machines(const Testbed& testbed, Run& run) {
  if (testbed.is_local()) {
    run.doctor = findings_in(run_doctor({}));
    return;
  }
  run.doctor = findings_in(run_doctor({testbed.target().address}));
  if (testbed.server().open) {
    run.peer_doctor = {{"doctor", "", Health::warning, "a server with --open does not tell doctor's findings",
                        "start it without, and use its RAILYARD_KEY"}};
    return;
  }
  const Result<Diagnostics> there = ask_diagnostics(testbed.target());
  run.peer_doctor = findings_in(there ? Result<std::string>(there->findings) : there.error());
  if (!there) return;
  run.peer_variables = there->variables;
  for (const auto& [part, release] : there->versions) run.versions["peer " + part] = release;
}

void add_doctor_verdicts(const Run& run, std::vector<Verdict>& verdicts) {
  const auto add = [&](const std::string& side, const std::string& host, const Check& check) {
    if (check.health < Health::warning) return;
    const bool failed = check.health == Health::failed;
    verdicts.push_back({"doctor", failed,
                        fmt::format("{}{} on the {}, {}: {} -> {}", failed ? "" : "warning: ", check.name, side, host,
                                    check.statement(), check.remedy)});
  };
  for (const Check& check : run.doctor) {
    const auto names_it = [&](const Verdict& one) { return !one.rail.empty() && one.rail == check.subject; };
    if (std::none_of(verdicts.begin(), verdicts.end(), names_it)) add("client", run.host, check);
  }
  for (const Check& check : run.peer_doctor) add("server", run.peer, check);
}

}  // namespace railyard::bench
