#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/qualify/acceptance.h"
#include "tools/diagnose/sysfs.h"
#include "tools/report/page.h"
#include "tools/report/verdict.h"
#include "tools/results/csv.h"
#include "tools/results/read_json.h"

namespace railyard::cli {
namespace {

using Regressions = std::vector<bench::Regression>;

Result<double> parse_percent(std::string_view text) {
  const auto percent = to_double(text.ends_with('%') ? text.substr(0, text.size() - 1) : text);
  if (percent && *percent >= 0 && *percent < 100) return *percent;
  return fail(Code::invalid_argument, "'{}' is not a percentage from 0 to below 100", text);
}

class ReportCommand final : public Command {
 public:
  About about() const override {
    return {"report", "Draw results as one HTML page, and compare runs", R"(
      railyard report railyard-results --out report.html
      railyard report today.json --baseline accepted.json --out report.html)"};
  }

  void declare(Options& options) override {
    options.words("RESULTS", sources_, "JSON files of suite, mesh or bench, or folders of them");
    options.text("--out", "FILE.html", page_, "Where to write the page");
    options.text("--csv", "FILE.csv", csv_, "Where to write every result as CSV");
    options.text("--baseline", "FILE", baseline_, "Exit with status 1 if a result is worse than in this one");
    options.flag("--strict", strict_, "Exit with status 1 on any FAIL, and not only on a regression");
    options.value("--tolerance", "PERCENT", tolerance_, parse_percent, "How much worse is no regression (10)");
  }

  Result<Exit> run(Format format) override {
    if (sources_.empty()) return fail(Code::invalid_argument, "name the results to report on");
    if (!page_ && !csv_ && !baseline_ && !strict_)
      return fail(Code::invalid_argument, "say where to write, with --out FILE.html");
    RY_ASSIGN(const auto runs, load());
    std::optional<Regressions> regressions;
    if (baseline_) {
      RY_ASSIGN(regressions, find_regressions(runs.front(), std::span(runs).subspan(1), tolerance_ / 100));
    }
    std::vector<std::string> written;
    if (page_) RY_TRY(write_file_atomically(written.emplace_back(*page_), write_page(runs, regressions)));
    if (csv_) RY_TRY(write_file_atomically(written.emplace_back(*csv_), bench::format_csv(runs)));

    const Regressions found = regressions.value_or(Regressions());
    std::string text = regressions && found.empty() ? "no regression\n" : "";
    for (const auto& one : found) text += printable(fmt::format("regression: {} {}", one.label, one.message)) + "\n";
    for (const std::string& path : written) text += "wrote " + printable(path) + "\n";
    const auto judged = std::span(runs).subspan(baseline_ ? 1 : 0);
    const std::vector<std::string> faults = reasons_to_fail(judged, std::nullopt);
    if (!faults.empty()) text += verdict_text(faults);
    print(format == Format::json ? report_json(runs, found, written, reasons_to_fail(judged, regressions)) : text);
    return found.empty() && (faults.empty() || !strict_) ? Exit::fine : Exit::failed;
  }

 private:
  /// The baseline first.
  Result<std::vector<std::string>> list_files() const {
    std::vector<std::string> files;
    if (baseline_) files.push_back(*baseline_);
    for (const std::string& source : sources_) {
      const std::size_t before = files.size();
      if (!path_exists(source + "/")) files.push_back(source);
      for (const std::string& name : diagnose::list_folder(source)) {
        if (name.ends_with(".json")) files.push_back(std::filesystem::path(source) / name);
      }
      if (files.size() == before) return fail(Code::invalid_argument, "the folder {} holds no .json file", source);
    }
    if (files.size() > bench::kMaxReportRuns)
      return fail(Code::limit, "a report takes at most {} files", bench::kMaxReportRuns);
    return files;
  }

  Result<std::vector<bench::Run>> load() const {
    RY_ASSIGN(const auto files, list_files());
    std::vector<bench::Run> runs;
    for (const std::string& path : files) {
      std::error_code absent;
      const auto is_output = [&](const auto& output) {
        return output && std::filesystem::equivalent(*output, path, absent);
      };
      if (is_output(page_) || is_output(csv_))
        return fail(Code::invalid_argument, "{} holds results, and would be overwritten", path);
      RY_ASSIGN(bench::Run run, bench::load_run(path));
      if (run.kind == "bench") run.name = std::filesystem::path(path).stem();
      if (!run.complete)
        print_warning(fmt::format("{} was cut short, after {} results", path, run.cases.size() + run.pairs.size()));
      complete_verdicts(run);
      runs.push_back(std::move(run));
    }
    return runs;
  }

  std::vector<std::string> sources_;
  std::optional<std::string> page_;
  std::optional<std::string> csv_;
  std::optional<std::string> baseline_;
  double tolerance_ = 10;
  bool strict_ = false;
};

}  // namespace

std::unique_ptr<Command> make_report() { return std::make_unique<ReportCommand>(); }

}  // namespace railyard::cli
