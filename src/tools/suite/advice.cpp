#include "tools/suite/advice.h"

#include "base/error.h"
#include "tools/diagnose/child.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/suite/keys.h"

namespace railyard::bench {
namespace {

constexpr int kRematches = 3;
constexpr double kLeastGain = 1.05;

TextMap work_of(TextMap settings) {
  std::erase_if(settings, [](const auto& setting) { return find_suite_key(setting.first)->tunes; });
  return settings;
}

/// As bench takes them.
std::string tuning_words(const CaseResult& result) {
  std::vector<std::string> options;
  for (const auto& [key, value] : result.settings) {
    if (find_suite_key(key)->tunes) options.insert(options.end(), {"--" + key, value});
  }
  return diagnose::shell_line(options, result.variables);
}

Result<Verdict> rematch(Case tuned, const std::function<Result<CaseResult>(const Case&)>& rerun) {
  const std::string name =
      std::string(kRematchPrefix) + CaseResult{tuned.name, tuned.program, std::exchange(tuned.varied, {})}.label();
  const Case plain{name + ": defaults", tuned.program, work_of(tuned.settings)};
  tuned.name = name;
  std::vector<double> gains;
  std::string words;
  for (int round = 0; round < kRematches; ++round) {
    RY_ASSIGN(const CaseResult base, rerun(plain));
    RY_ASSIGN(const CaseResult rival, rerun(tuned));
    if (!base.outcome.ok() || !rival.outcome.ok())
      return Verdict{"no_advice", false, "the fastest settings could not be tried again"};
    const double ratio = rival.outcome.figure() / base.outcome.figure();
    gains.push_back(rival.outcome.latency_us ? 1 / ratio : ratio);
    words = tuning_words(rival);
  }
  const double gain = quantile(gains, 0.5);
  if (quantile(gains, 0) > 1 && gain >= kLeastGain) {
    return Verdict{"best_settings", false,
                   fmt::format("best settings: {} ({:.0f}% better than the defaults, and ahead in {} of {} rematches)",
                               words, 100 * (gain - 1), kRematches, kRematches)};
  }
  return Verdict{
      "defaults_best", false,
      fmt::format("keep the defaults: the best other settings, {}, came to {:.2f} to {:.2f} times them in {} rematches",
                  words, quantile(gains, 0), quantile(gains, 1), kRematches)};
}

}  // namespace

Result<std::vector<Verdict>> recommend(const std::vector<Case>& cases, const std::vector<CaseResult>& results,
                                       const std::function<Result<CaseResult>(const Case&)>& rerun) {
  const auto merit = [&](std::size_t i) {
    return results[i].outcome.figure() * (results[i].outcome.latency_us ? -1 : 1);
  };
  std::map<TextMap, std::size_t> best;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    TextMap work = work_of(cases[i].settings);
    const bool tuned = work != cases[i].settings || !cases[i].variables.empty();
    if (cases[i].program != kRailyard || !tuned || !results[i].outcome.has_figure()) continue;
    std::size_t& leader = best.try_emplace(std::move(work), i).first->second;
    if (merit(i) > merit(leader)) leader = i;
  }
  std::vector<Verdict> verdicts;
  for (const auto& [work, index] : best) {
    RY_ASSIGN(Verdict verdict, rematch(cases[index], rerun));
    if (best.size() > 1) verdict.message = results[index].label() + ": " + verdict.message;
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace railyard::bench
