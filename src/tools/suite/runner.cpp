#include "tools/suite/runner.h"

#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/diagnose/secrets.h"
#include "tools/doctor/remote/checks.h"
#include "tools/suite/advice.h"
#include "tools/suite/diagnostics.h"
#include "tools/suite/rail_verdicts.h"

namespace railyard::bench {
namespace {

std::vector<Case> with_each_rail_count(const std::vector<Case>& cases, Testbed& testbed) {
  std::vector<Case> all;
  for (const Case& one : cases) {
    const auto rails = one.setting("rails") == kEachRailCount ? testbed.rails_for(one) : Error();
    if (!rails) all.push_back(one);
    for (std::size_t count = 1; rails && count <= rails->size(); ++count) {
      Case& counted = all.emplace_back(one);
      counted.settings["rails"] = std::to_string(count);
      for (auto& [key, value] : counted.varied) {
        if (key == "rails") value = std::to_string(count);
      }
    }
  }
  return all;
}

std::vector<Verdict> note_fallbacks(const std::vector<Case>& cases, const Run& run, const Testbed& testbed) {
  const auto falls_back = [&](const std::string& key, const char* asked, const char* lesser) {
    return std::any_of(cases.begin(), cases.end(), [&](const Case& one) {
      return one.setting(key) == asked && testbed.resolved(one).setting(key) == lesser;
    });
  };
  std::vector<Verdict> verdicts;
  if (falls_back("mem", "auto", "host"))
    verdicts.push_back({"host_memory", false, "ran on host memory, for want of a GPU on both sides"});
  if (falls_back("transport", "network", "tcp")) {
    verdicts.push_back({"over_tcp", false, "ran over TCP, for want of two machines with EFA or RDMA"});
  }
  const auto used_fabric = [](const CaseResult& one) { return one.outcome.transport == "fabric"; };
  if (!testbed.both_have("rdma") && std::any_of(run.cases.begin(), run.cases.end(), used_fabric))
    verdicts.push_back({"tcp_provider", false, "fabric ran on libfabric's tcp provider, which says nothing of RDMA"});
  return verdicts;
}

/// A bug report skips many cases for a few causes, so it gives the causes in place of the cases.
void note_causes_of_skips(const Run& run, std::vector<Verdict>& verdicts) {
  std::map<std::string, std::size_t> counts;
  for (const CaseResult& result : run.cases) {
    if (result.outcome.ending == Ending::skipped) ++counts[result.outcome.error];
  }
  for (const auto& [cause, count] : counts)
    verdicts.push_back({"skipped", false, fmt::format("skipped {} case{}: {}", count, count == 1 ? "" : "s", cause)});
}

/// The end of what a case's programs printed. The lines in which ib_write_bw shows its memory keys are left out.
std::string shareable_log(const std::string& printed) {
  constexpr std::size_t kMostBytes = 8 * kKiB;
  const std::string clean = diagnose::without_secrets(printed, all_variables());
  std::string kept;
  for (const std::string_view line : split(clean, '\n')) {
    if (!trim(line).empty() && !line.starts_with("$ ") && line.find(" RKey ") == std::string_view::npos)
      kept.append(line).push_back('\n');
  }
  return kept.substr(kept.size() - std::min(kept.size(), kMostBytes));
}

void count_endings(const Run& run, bool bug_report, std::vector<Verdict>& verdicts) {
  if (bug_report) note_causes_of_skips(run, verdicts);
  for (const Ending ending : {Ending::skipped, Ending::failed, Ending::hung}) {
    if (bug_report && ending == Ending::skipped) continue;
    std::vector<std::string> names;
    std::size_t count = 0;
    for (const CaseResult& result : run.cases) {
      if (result.outcome.ending != ending) continue;
      ++count;
      if (names.size() < 10 && std::find(names.begin(), names.end(), result.label()) == names.end())
        names.push_back(result.label());
    }
    if (count == 0) continue;
    verdicts.push_back({std::string(to_string(ending)), ending != Ending::skipped,
                        fmt::format("{} of {} cases {}: {}{}", count, run.cases.size(), to_string(ending),
                                    join(names, "; "), names.size() == 10 ? "; ..." : "")});
  }
}

Status hold_against(const Spec& spec, const Testbed& testbed, std::vector<Verdict>& verdicts) {
  RY_ASSIGN(const auto system, diagnose::SystemInfo::collect("", all_variables()));
  diagnose::Checks checks;
  check_hardware(system, spec, checks);
  if (spec.has_rates()) check_rails(system, testbed.target(), spec, checks);
  for (const diagnose::Check& check : checks) {
    const auto names_it = [&](const Verdict& verdict) {
      return !check.subject.empty() && verdict.rail == check.subject;
    };
    if (check.health != diagnose::Health::failed || std::any_of(verdicts.begin(), verdicts.end(), names_it)) continue;
    verdicts.push_back({"below_spec", true, check.statement()});
  }
  return {};
}

}  // namespace

Status run_suite(const Suite& suite, const std::optional<Spec>& spec, Testbed& testbed, Recorder& recorder,
                 const SuiteObserver& observer) {
  if (suite.bug_report) {
    Run run = recorder.run();
    examine_machines(testbed, run);
    RY_TRY(recorder.replace_run(std::move(run)));
  }
  const std::vector<Case> cases = with_each_rail_count(suite.cases, testbed);
  const auto run_one = [&](const Case& one) -> Result<CaseResult> {
    const std::size_t done = recorder.run().cases.size();
    const std::size_t total = std::max(cases.size(), done + 1);
    observer.before({one.name, one.program, one.varied}, done, total);
    std::string printed;
    CaseResult result = testbed.run(one, [&](std::string_view text) {
      recorder.log(text);
      printed.append(text).push_back('\n');
    });
    result.outcome.error = diagnose::without_secrets(result.outcome.error, all_variables());
    if (suite.bug_report) result.log = shareable_log(printed);
    recorder.log(fmt::format("{}, {}: {}; {}", result.label(), result.program, result.outcome.describe(),
                             result.outcome.remark()));
    RY_TRY(recorder.add(result));
    observer.after(result, done + 1, total);
    return result;
  };
  for (const Case& one : cases) RY_TRY(run_one(one));

  std::vector<Verdict> advice;
  if (suite.recommend) {
    RY_ASSIGN(advice, recommend(cases, std::vector(recorder.run().cases), run_one));
  }
  std::vector<Verdict> verdicts = examine_rails(recorder.run(), testbed);
  add_doctor_verdicts(recorder.run(), verdicts);
  if (spec) RY_TRY(hold_against(*spec, testbed, verdicts));
  for (Verdict& note : note_fallbacks(cases, recorder.run(), testbed)) verdicts.push_back(std::move(note));
  count_endings(recorder.run(), suite.bug_report, verdicts);
  verdicts.insert(verdicts.end(), advice.begin(), advice.end());
  return recorder.finish(std::move(verdicts));
}

}  // namespace railyard::bench
