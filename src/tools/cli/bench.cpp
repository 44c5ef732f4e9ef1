#include <cstdlib>

#include "base/clock.h"
#include "base/text.h"
#include "tools/bench/client.h"
#include "tools/bench/idle_rails.h"
#include "tools/bench/json.h"
#include "tools/bench/local_server.h"
#include "tools/bench/nic_checks.h"
#include "tools/cli/bench_options.h"
#include "tools/cli/bench_text.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/doctor/remote/agent.h"

namespace railyard::cli {
namespace {

/// The rails of a run that was too large for one, with the NICs that should have been rails, if a list names them.
std::vector<bench::RailUse> rails_to_prove(const bench::Measurement& m) {
  const auto filter = topology::NameFilter::parse(m.params.engine.rails.value_or(env("RAILYARD_RAILS").value_or("")));
  if (!filter || filter->excludes() || !fills_rails(m.params, 1) || !crosses_network(m.rails)) return {};
  std::vector<bench::RailUse> rails = m.rails;
  add_absent_rails(rails, bench::own_ports(m.params.engine.rails), m.unused_nics);
  return rails;
}

void prove_named_rails(const bench::Target& target, bench::Measurement& m) {
  std::vector<bench::RailUse> rails = rails_to_prove(m);
  if (!has_suspects(rails)) return;
  retry_idle_rails(target, m.params, rails);
  m.rails = std::move(rails);
  for (const bench::RailUse& rail : m.rails) {
    if (!rail.is_dead() && !(rail.alive == true && rail.sends_small_packets())) continue;
    const bench::Finding found = rail.is_dead() ? bench::Finding{"dead_rail", true, describe_dead_rail(rail)}
                                                : bench::Finding{"small_mtu", true, describe_small_packets(rail)};
    std::erase_if(m.findings,
                  [&](const bench::Finding& old) { return old.id == "few_nics" || old.message == found.message; });
    m.findings.push_back(found);
  }
}

class BenchCommand final : public Command {
 public:
  About about() const override {
    return {"bench", "Measure verified transfers between two processes", R"(
      railyard bench
      railyard bench --mem cuda --transport tcp --block 32K
      railyard bench --serve
      RAILYARD_KEY=... railyard bench node2 --mem cuda --gpus all --seconds 10)"};
  }

  void declare(Options& options) override { options_.declare(options); }

  Result<Exit> run(Format format) override {
    RY_TRY(options_.check());
    if (options_.serve) return serve(format);

    RY_ASSIGN(const auto plan, options_.runs());
    std::unique_ptr<bench::LocalServer> local;
    if (!options_.host) {
      RY_ASSIGN(local, bench::LocalServer::start());
    }
    RY_ASSIGN(const auto runs, measure_all(local ? local->target() : bench::Target{*options_.host}, plan));
    print(format == Format::json ? as_json(runs) : as_text(runs));
    if (!runs.back().verified) print_error("wrong data: " + runs.back().mismatch);
    std::vector<std::string> dead;
    for (const bench::RailUse& rail : runs.back().rails) {
      if (rail.is_dead()) dead.push_back(rail.name);
    }
    if (!dead.empty()) print_error("the list of rails names NICs that are dead: " + join(dead, ", "));
    return runs.back().verified && dead.empty() ? Exit::fine : Exit::failed;
  }

 private:
  /// A key that was made up is printed even with --quiet, since nobody could connect without it. One that was given
  /// never is.
  void announce(std::uint16_t port, bool open, bool made_up_key, Format format) const {
    const std::string command = made_up_key ? client_command(options_.server, port) : "";
    if (!options_.quiet) {
      print_note(fmt::format("listening on port {}{}", port,
                             open          ? ", open to all"
                             : made_up_key ? ", with a new key. On the client, run:"
                                           : ""));
    }
    if (format == Format::json) {
      print(
          listening_json(port, open, made_up_key ? std::optional(NewKey{options_.server.key, command}) : std::nullopt));
    } else if (made_up_key) {
      print(command + "\n");
    }
  }

  Result<Exit> serve(Format format) {
    bench::ServerOptions& server = options_.server;
    const std::optional<std::string> given_key = options_.open ? std::string(bench::kOpenKey) : env("RAILYARD_KEY");
    if (const auto& rails = options_.rails()) ::setenv("RAILYARD_RAILS", rails->c_str(), 1);
    if (given_key) server.key = *given_key;
    bool listening = false;
    server.on_listening = [&](std::uint16_t port, bool open) {
      listening = true;
      announce(port, open, !given_key, format);
    };
    server.on_other = [&](bench::Conversation& conversation, const std::string& request, bool open) {
      return serve_request(server, conversation, request, open);
    };
    server.on_served = [&](std::string_view client, const Status& outcome) {
      if (options_.quiet || (server.once && !outcome)) return;
      print_note(outcome ? fmt::format("served {}", client)
                         : fmt::format("{} failed: {}", client, outcome.error().message));
    };
    const Status outcome = bench::serve(server);
    if (outcome) return Exit::fine;
    if (!listening) return outcome.error();
    print_error(outcome.error().message);
    return Exit::failed;
  }

  /// Stops after the first run with a wrong byte.
  Result<std::vector<bench::Measurement>> measure_all(bench::Target target, const std::vector<bench::Params>& plan) {
    std::vector<bench::Measurement> runs;
    bench::Observer observer;
    if (!options_.quiet) {
      observer.on_note = print_note;
      observer.on_progress = [&, noted = Clock::now()](const bench::Progress& progress) mutable {
        const double fraction =
            (static_cast<double>(runs.size()) + progress.fraction) / static_cast<double>(plan.size());
        const std::string label = fmt::format("{:3.0f}%  {}  {:.2f} GB/s", fraction * 100,
                                              format_size(plan[runs.size()].size_bytes), progress.gbytes_per_s);
        if (show_progress(label, fraction) || Clock::now() - noted < std::chrono::seconds(1)) return;
        print_note(label);
        noted = Clock::now();
      };
    }
    while (runs.size() < plan.size() && (runs.empty() || runs.back().verified)) {
      const auto will_return = [&](const bench::Measurement& m) {
        return runs.size() + 1 < plan.size() || has_suspects(rails_to_prove(m));
      };
      RY_ASSIGN(auto measured, bench::measure(target, plan[runs.size()], observer, will_return));
      runs.push_back(std::move(measured));
      // The server may take a while to free the memory of a large run.
      target.dial_timeout = std::max(Seconds(10), plan.front().engine.peer_timeout.value_or(Seconds()));
    }
    if (runs.back().verified) prove_named_rails(target, runs.back());
    return runs;
  }

  std::string as_json(const std::vector<bench::Measurement>& runs) const {
    if (options_.sweep) return bench::format_document(runs.back(), "sweep", runs);
    if (!options_.compares_placements()) return bench::format_document(runs.back());
    return bench::format_document(runs.back().verified ? runs.front() : runs.back(), "placements", runs);
  }

  std::string as_text(const std::vector<bench::Measurement>& runs) const {
    const bool why = options_.verbose;
    if (options_.sweep) return render_sweep(runs, why);
    return options_.compares_placements() ? render_placements(runs, why) : render_measurement(runs.back(), why);
  }

  BenchOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<BenchCommand>(); }

}  // namespace railyard::cli
