#include <algorithm>

#include "base/host_port.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/qualify/acceptance.h"
#include "tools/cli/table.h"
#include "tools/doctor/rdma_checks.h"
#include "tools/doctor/remote/checks.h"
#include "tools/doctor/remote/revocation.h"
#include "topology/devices.h"

namespace railyard::cli {
namespace {

using diagnose::Check;
using diagnose::Checks;
using diagnose::Health;

std::ptrdiff_t count_of(const Checks& checks, Health health) {
  return std::count_if(checks.begin(), checks.end(), [health](const Check& check) { return check.health == health; });
}

/// The titles of the checks of one health, which the table above them explains.
std::vector<std::string> titles_of(const Checks& checks, Health health) {
  std::vector<std::string> titles;
  for (const Check& check : checks) {
    if (check.health == health) topology::add_once(titles, check.title());
  }
  return titles;
}

std::vector<std::string> reasons_in(const Checks& checks, bool strict) {
  std::vector<std::string> reasons;
  for (const std::string& title : titles_of(checks, Health::failed)) reasons.push_back("failed: " + title);
  for (const std::string& title : titles_of(checks, Health::warning)) {
    if (strict) reasons.push_back("warning: " + title);
  }
  return reasons;
}

std::string checks_text(const Checks& checks, const std::vector<std::string>& reasons) {
  constexpr Style kStyles[] = {Style::good, Style::plain, Style::dim, Style::warning, Style::bad};  // by Health
  Table table;
  for (const Check& check : checks) {
    table.add(
        {{to_string(check.health), kStyles[static_cast<std::size_t>(check.health)]}, check.name, check.statement()});
    // Findings in a row that have the same remedy share it.
    const bool shared = &check != &checks.back() && (&check + 1)->remedy == check.remedy;
    if (!check.remedy.empty() && !shared)
      table.add({"", "", {"-> " + check.remedy, check.health > Health::skipped ? Style::bold : Style::dim}});
  }
  const std::vector<std::string> warnings = titles_of(checks, Health::warning);
  std::string summary = fmt::format("{} failed, {} warned, {} ok", count_of(checks, Health::failed),
                                    count_of(checks, Health::warning), count_of(checks, Health::ok));
  if (reasons.empty() && !warnings.empty()) summary += "; --strict would fail on " + join(warnings, ", ");
  return table.render() + "\n" + verdict_text(reasons, summary);
}

class DoctorCommand final : public Command {
 public:
  About about() const override {
    return {"doctor", "Check this machine, and the paths to another, and say what to fix",
            "railyard doctor\nrailyard doctor node2 --strict\nrailyard doctor node2 --write-expect good.toml\n"
            "railyard doctor node3 --expect good.toml"};
  }

  void declare(Options& options) override {
    options.word("HOST", host_, "A machine that runs `railyard bench --serve`, as HOST or HOST:PORT");
    options.flag("--strict", strict_, "Exit with status 1 on a warning too");
    declare_rails_variable(options);
    acceptance_.declare_expect(options);
    acceptance_.declare_write(options);
    options.value("--revocation", "host|cuda", revocation_, bench::parse_mem,
                  "Only test that HOST, by revoking a lease, stops all access to this kind of memory");
    options.text("--sysroot", "DIR", sysroot_, "Read DIR/sys, DIR/proc and DIR/dev in place of the live ones");
  }

  Result<Exit> run(Format format) override {
    if (host_) RY_TRY(parse_host_port(*host_));
    if (host_ && !sysroot_.empty()) return fail(Code::invalid_argument, "give HOST or --sysroot, not both");
    if (revocation_) return test_revocation(*revocation_, format);
    RY_ASSIGN(const std::optional<bench::Spec> given, acceptance_.load());
    const bench::Spec spec = given.value_or(bench::Spec());
    RY_ASSIGN(const auto system, diagnose::SystemInfo::collect(sysroot_, all_variables()));
    Checks checks = examine(system);
    std::optional<bench::Target> server;
    if (host_ && validate({}) && bench::check_paths(system, {*host_}, checks)) server = bench::Target{*host_};
    bench::check_transports(system, server, checks);
    check_libraries(system, checks);
    check_hardware(system, spec, checks);

    // Over TCP the probes of the paths most often settle each rail. RDMA ports and rates take a transfer.
    const bool unsettled = std::any_of(checks.begin(), checks.end(), [](const Check& check) {
      return check.name == "path" && (check.health == Health::info || check.health == Health::skipped);
    });
    std::optional<bench::PairRates> rates;
    if (server && (unsettled || system.has_rdma() || spec.has_rates() || acceptance_.writes())) {
      rates = check_rails(system, *server, spec, checks);
    } else if (spec.has_rates()) {
      checks.push_back({"expect", "rates", Health::skipped, "they take another machine", "run doctor HOST, or mesh"});
    }

    const std::vector<std::string> reasons = reasons_in(checks, strict_);
    print(format == Format::json ? checks_json(checks, reasons) : checks_text(checks, reasons));
    const bool written = acceptance_.write(reasons.empty(), spec_from(system, rates));
    return reasons.empty() && written ? Exit::fine : Exit::failed;
  }

 private:
  Result<Exit> test_revocation(bench::Mem mem, Format format) const {
    if (!host_) return fail(Code::invalid_argument, "--revocation needs a HOST");
    const Checks checks = {bench::check_revocation({*host_}, mem)};
    const bool passed = checks.front().health == Health::ok;
    const auto reasons = passed ? std::vector<std::string>() : std::vector{checks.front().evidence};
    print(format == Format::json ? checks_json(checks, reasons) : checks_text(checks, reasons));
    return passed ? Exit::fine : Exit::failed;
  }

  std::optional<std::string> host_;
  std::optional<bench::Mem> revocation_;
  bool strict_ = false;
  std::string sysroot_;
  Acceptance acceptance_;
};

}  // namespace

std::unique_ptr<Command> make_doctor() { return std::make_unique<DoctorCommand>(); }

}  // namespace railyard::cli
