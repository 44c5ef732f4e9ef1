#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/qualify/acceptance.h"
#include "tools/cli/qualify/run_output.h"
#include "tools/diagnose/ucx.h"
#include "tools/doctor/remote/perftest.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/suite/runner.h"

namespace railyard::cli {
namespace {

bench::SuiteObserver suite_progress() {
  const auto title = [](const bench::CaseResult& result, std::size_t number, std::size_t total) {
    return fmt::format("[{}/{}] {}{}", number, total, result.label(),
                       result.program == bench::kRailyard ? "" : ", " + result.program);
  };
  return {[title](const bench::CaseResult& next, std::size_t done, std::size_t total) {
            show_progress(title(next, done + 1, total), static_cast<double>(done) / static_cast<double>(total));
          },
          [title](const bench::CaseResult& result, std::size_t done, std::size_t total) {
            print_note(title(result, done, total) + ": " + result.outcome.describe());
          }};
}

class SuiteCommand final : public Command {
 public:
  About about() const override {
    return {"suite", "Run a matrix of measurements, and keep the results", R"(
      railyard suite hardware --host node2
      railyard suite quick
      railyard suite scaling --host node2
      railyard suite ucx --host node2 --set size=256MiB
      railyard suite nightly.toml --out results --csv)"};
  }

  void declare(Options& options) override {
    options.word("NAME-OR-FILE", name_, "hardware, quick, scaling, ucx, or a TOML file");
    options.text("--host", "HOST", host_, "A machine that runs `railyard bench --serve` (a second process here)");
    options.repeated("--set", "KEY=VALUE", overrides_, "Give every case this setting or variable");
    declare_rails_variable(options);
    acceptance_.declare_expect(options);
    output_.declare(options);
  }

  Result<Exit> run(Format format) override {
    if (!name_) return fail(Code::invalid_argument, "name a suite: hardware, quick, scaling, ucx, or a TOML file");
    RY_ASSIGN(const bench::Suite suite, bench::load_suite(*name_, overrides_));
    RY_ASSIGN(const std::optional<bench::Spec> spec, acceptance_.load());
    RY_TRY(validate({}));
    RY_ASSIGN(bench::Testbed testbed, bench::Testbed::connect(host_));
    RY_ASSIGN(bench::Recorder recorder, output_.open(describe(suite, testbed.server()), !suite.bug_report));
    if (!suite.description.empty()) print_note(suite.name + ": " + suite.description);
    if (suite.bug_report) print_note(host_ ? "running doctor on both machines" : "running doctor");
    RY_TRY(run_suite(suite, spec, testbed, recorder, suite_progress()));
    return output_.conclude(recorder, format);
  }

 private:
  bench::Run describe(const bench::Suite& suite, const bench::HostProfile& server) const {
    bench::Run run = bench::start_run("suite", suite.name);
    run.peer = server.name;
    run.versions["peer railyard"] = server.version;
    if (host_) run.peer_topology = server.topology;
    const auto runs = [&](std::string_view program) {
      return std::any_of(suite.cases.begin(), suite.cases.end(),
                         [&](const bench::Case& one) { return one.program == program; });
    };
    if (runs(bench::kUcxPerftest)) run.versions["ucx"] = diagnose::ucx_version();
    if (runs(bench::kIbWriteBw)) run.versions["perftest"] = bench::perftest_version();
    std::erase_if(run.versions, [](const auto& entry) { return entry.second.empty(); });
    return run;
  }

  std::optional<std::string> name_;
  std::optional<std::string> host_;
  std::vector<std::string> overrides_;
  Acceptance acceptance_;
  RunOutput output_;
};

}  // namespace

std::unique_ptr<Command> make_suite() { return std::make_unique<SuiteCommand>(); }

}  // namespace railyard::cli
