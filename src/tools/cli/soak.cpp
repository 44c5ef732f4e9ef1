#include "tools/soak/soak.h"

#include "base/random.h"
#include "tools/bench/local_server.h"
#include "tools/bench/pattern.h"
#include "tools/cli/bench_options.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/table.h"

namespace railyard::cli {
namespace {

std::string soak_text(const bench::SoakReport& report) {
  Table table({{""}, {"here", Align::right}, {"server", Align::right}});
  const auto row = [&](const char* label, auto text) { table.add({label, text(report.client), text(report.server)}); };
  using Tally = const bench::SoakTally&;
  row("transfers started", [](Tally t) { return std::to_string(t.transfers); });
  row("  cancelled", [](Tally t) { return std::to_string(t.cancelled); });
  row("  revoked", [](Tally t) { return std::to_string(t.revoked); });
  row("  verified", [](Tally t) { return format_size(t.bytes); });
  row("notifications", [](Tally t) { return std::to_string(t.notifications); });
  row("rail failures", [](Tally t) { return std::to_string(t.rail_failures); });
  row("memory, early and late",
      [](Tally t) { return format_size(t.rss_bytes.early) + ", " + format_size(t.rss_bytes.late); });
  row("descriptors, likewise", [](Tally t) { return fmt::format("{}, {}", t.descriptors.early, t.descriptors.late); });
  return fmt::format("{}\n{} after {:.0f} s over {}: no wrong byte, hang, or lost or doubled notification{}\n",
                     table.render(), styled(Style::good, "passed"), report.seconds, report.peer.transport,
                     report.growth_judged ? ", and no growth" : " (too short to judge growth)");
}

class SoakCommand final : public Command {
 public:
  About about() const override {
    return {"soak", "Run a long mixed load, and check every byte and notification", R"(
      railyard soak --seconds 30
      railyard soak node2 --mem cuda --seconds 3600)"};
  }

  void declare(Options& options) override {
    options.word("HOST", host_, "A 'railyard bench --serve', as HOST or HOST:PORT. Without one, a second process");
    options.value("--seconds", "SECONDS", params_.seconds, parse_seconds, "How long to run (60)");
    options.value("--size", "SIZE", params_.size_bytes, parse_size, "The largest transfer (2MiB)");
    options.count("--inflight", params_.inflight, 1, bench::kMaxSoakInflight, "Transfers at a time, each way (4)");
    options.value("--mem", "host|cuda", params_.mem, bench::parse_mem, "The memory (host), as in bench");
    options.value("--data", "random|bf16", params_.data, bench::parse_data, "What the bytes are (random), as in bench");
    options.count("--seed", seed_, 0, UINT64_MAX, "Repeats the transfers of an earlier run");
    declare_engine_options(options, params_.engine);
  }

  Result<Exit> run(Format format) override {
    RY_TRY(validate(params_.engine));
    std::unique_ptr<bench::LocalServer> local;
    if (!host_) {
      RY_ASSIGN(local, bench::LocalServer::start());
    }
    print_note(fmt::format("seed {}", seed_));
    const bench::Observer observer{
        .on_progress = [](const bench::Progress& progress) { show_progress("soaking", progress.fraction); },
        .on_note = print_note};
    RY_ASSIGN(const auto report,
              bench::soak(local ? local->target() : bench::Target{*host_}, params_, seed_, observer));
    print(format == Format::json ? soak_json(seed_, report) : soak_text(report));
    return Exit::fine;
  }

 private:
  std::optional<std::string> host_;
  bench::Params params_{.size_bytes = 2 * kMiB, .seconds = 60, .inflight = 4};
  std::uint64_t seed_ = random_id() >> 32;
};

}  // namespace

std::unique_ptr<Command> make_soak() { return std::make_unique<SoakCommand>(); }

}  // namespace railyard::cli
