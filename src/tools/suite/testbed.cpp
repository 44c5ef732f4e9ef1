#include "tools/suite/testbed.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_port.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/bench/nic_checks.h"
#include "tools/diagnose/child.h"
#include "tools/doctor/remote/perftest.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/results/read_json.h"
#include "tools/suite/commands.h"
#include "topology/name_filter.h"

namespace railyard::bench {
namespace {

Seconds time_allowed(const Case& one) {
  return Seconds(to_double(one.setting("timeout")).value_or(120 + to_double(one.setting("seconds")).value_or(0)));
}

/// Runs a case's client to its end. Code::timeout if it had to be killed.
Result<std::unique_ptr<diagnose::Child>> run_client(const Case& one, const std::vector<std::string>& command,
                                                    const std::optional<std::string>& key, CaseResult& result,
                                                    const Testbed::Log& log) {
  result.command = diagnose::shell_line(command, one.variables);
  log("$ " + result.command);
  TextMap environment = one.variables;
  if (key) environment["RAILYARD_KEY"] = *key;
  environment.merge(all_variables());
  RY_ASSIGN(auto child, diagnose::Child::start(command, environment));
  const bool ended = child->wait(time_allowed(one));
  log((one.program == kRailyard ? "" : child->output()) + child->errors());
  if (!ended) return fail(Code::timeout, "it was stopped after its timeout of {} s", time_allowed(one).count());
  return child;
}

Result<Outcome> read_bench_output(const diagnose::Child& child) {
  const Result<Run> run = parse_run(child.output());
  if (!run) return fail(Code::system, "railyard bench {}: {}", child.describe_end(), trim(child.errors()));
  return run->cases.front().outcome;
}

/// `railyard doctor --revocation`, which takes the transport and the rails from variables.
std::vector<std::string> revocation_arguments(Case& one) {
  if (one.settings.contains("transport")) one.variables["RAILYARD_TRANSPORT"] = one.setting("transport");
  if (one.settings.contains("rails")) one.variables["RAILYARD_RAILS"] = one.setting("rails");
  return {"--json", "--revocation", one.setting("mem", "host")};
}

Result<Outcome> read_revocation_output(const diagnose::Child& child) {
  const Result<diagnose::Checks> checks = parse_checks(child.output());
  if (!checks) return fail(Code::system, "railyard doctor {}: {}", child.describe_end(), trim(child.errors()));
  const diagnose::Check& check = checks->front();
  if (check.health == diagnose::Health::ok) {
    return Outcome{.transport = check.subject, .findings = {{"revocation", false, check.evidence}}, .measured = false};
  }
  return Outcome{check.health == diagnose::Health::skipped ? Ending::skipped : Ending::failed, check.evidence};
}

Result<PerftestFigures> read_perftest_output(const diagnose::Child& child) {
  if (child.succeeded()) return parse_perftest_figures(child.output());
  return fail(Code::system, "{} {}: {}", kIbWriteBw, child.describe_end(), join(words_of(child.errors()), " "));
}

Result<UcxFigures> read_ucx_output(const diagnose::Child& child) {
  const std::string output = child.output() + child.errors();
  if (child.succeeded()) return parse_ucx_figures(output);
  const std::string complaint = ucx_complaint(output);
  const bool lacking = lower(complaint).find("unsupported memory type") != std::string::npos;
  return fail(lacking ? Code::unavailable : Code::system, "ucx_perftest {}: {}", child.describe_end(), complaint);
}

/// Another program does not say where its bytes went, so the rails' shares are the NICs' own counts. `m` has its
/// transport, its bytes and its figures.
Outcome judge_other(const Case& one, Measurement m, std::vector<RailUse> rails, const diagnose::Traffic& traffic) {
  m.verified = true;
  m.seconds = traffic.seconds;
  m.rails = std::move(rails);
  m.params.latency = one.setting("latency") == "true";
  if (one.settings.contains("rails")) m.params.engine.rails = one.setting("rails");
  RY_ASSERT(!m.rails.empty());
  for (RailUse& rail : m.rails) rail.bytes = m.bytes / m.rails.size();
  const Result<Mem> mem = parse_mem(one.setting("mem", "host"));
  if (mem) m.params.mem = *mem;
  check_nics(m, traffic, gpu_links_gbytes_per_s(m.params));
  m.rails.clear();
  for (const NicUse& nic : m.nics)
    m.rails.push_back({.name = nic.name, .bytes = std::max(nic.sent_bytes, nic.received_bytes)});
  return outcome_of(m);
}

}  // namespace

Result<Testbed> Testbed::connect(const std::optional<std::string>& host) {
  Testbed testbed;
  testbed.target_.address = host.value_or("");
  if (!host) RY_TRY(testbed.start_local_server());
  RY_ASSIGN(const HostPort where, parse_host_port(testbed.target_.address));
  testbed.host_ = where.host;
  testbed.port_ = where.port.value_or(kDefaultPort);
  RY_ASSIGN(testbed.there_, ask_profile(testbed.target_));
  testbed.here_ = own_profile();
  return testbed;
}

Status Testbed::start_local_server() {
  local_.reset();
  RY_ASSIGN(local_, LocalServer::start());
  target_ = local_->target();
  RY_ASSIGN(const HostPort where, parse_host_port(target_.address));
  port_ = where.port.value_or(0);
  return {};
}

bool Testbed::both_have(std::string_view need) const {
  if (need == "gpu") return here_.gpus > 0 && there_.gpus > 0;
  if (is_local()) return false;  // a second process is reached over loopback
  return need == "efa" ? here_.has_efa && there_.has_efa : here_.has_rdma && there_.has_rdma;
}

Case Testbed::resolved(Case one) const {
  if (one.setting("mem") == "auto") one.settings["mem"] = both_have("gpu") ? "cuda" : "host";
  if (one.setting("transport") == "network") one.settings["transport"] = network();
  return one;
}

Result<std::vector<RailUse>> Testbed::rails_for(const Case& one) {
  std::string transport = resolved(one).setting("transport", "auto");
  if (transport == "auto" || transport == "local") transport = network();
  if (rails_.contains(transport)) return rails_.at(transport);

  Case probe{"rails",
             std::string(kRailyard),
             {{"transport", transport}, {"size", "1MiB"}, {"seconds", "0.2"}, {"timeout", "60"}}};
  CaseResult unused;
  RY_TRY(await_server(target_));
  RY_ASSIGN(const Outcome outcome, run_railyard(probe, unused, [](std::string_view) {}));
  if (!outcome.ok()) return Error{outcome.ending == Ending::skipped ? Code::unavailable : Code::system, outcome.error};
  std::vector<RailUse> rails;
  for (const RailUse& rail : outcome.rails) {
    const auto same = [&](const RailUse& other) { return other.name == rail.name; };
    if (rail.state == "down" || rail.state == "absent" || rail.transport != transport ||
        std::any_of(rails.begin(), rails.end(), same))
      continue;
    rails.push_back({rail.name, rail.remote, rail.transport});
  }
  if (rails.empty()) return fail(Code::system, "no rail of {} reaches the server", transport);
  return rails_[transport] = rails;
}

/// Sets `rails` to those of the case, and turns its number of rails, and each mark for it, into what programs take.
Status Testbed::settle_rails(Case& one, std::vector<RailUse>& rails) {
  const std::string wanted = one.setting("rails");
  const auto count = to_unsigned(wanted);
  const auto is_marked = [](const auto& variable) { return variable.second == kRailCountMark; };
  if (wanted == kEachRailCount) RY_TRY(rails_for(one));  // it is left so only where that fails
  if (one.program == kRailyard && !count && std::none_of(one.variables.begin(), one.variables.end(), is_marked))
    return {};

  RY_ASSIGN(rails, rails_for(one));
  if (count > rails.size()) return fail(Code::unavailable, "it needs {} rails, and there are {}", wanted, rails.size());
  RY_ASSIGN(const auto filter, topology::NameFilter::parse(count ? "" : wanted));
  std::erase_if(rails, [&](const RailUse& rail) { return !filter.matches(rail.name); });
  if (rails.empty()) return fail(Code::invalid_argument, "no rail matches '{}'", wanted);
  if (count) {
    rails.resize(*count);
    one.settings["rails"] = "=";
    for (const RailUse& rail : rails) one.settings["rails"] += (&rail == rails.data() ? "" : ",") + rail.name;
  }
  for (auto& variable : one.variables) {
    if (is_marked(variable)) variable.second = std::to_string(rails.size());
  }
  return {};
}

Result<Outcome> Testbed::run_with_server(const Case& one, const Params& work,
                                         const std::function<Result<Outcome>(std::uint16_t)>& client,
                                         CaseResult& result, const Log& log) const {
  const Launch launch{one.program, one.variables, is_ipv6(), time_allowed(one) + Seconds(5), work};
  Result<Outcome> outcome = Error();
  RY_ASSIGN(const Launched server, with_program(target_, launch, [&](std::uint16_t port) { outcome = client(port); }));
  result.server_command = server.command;
  log(fmt::format("server$ {}\n{}", server.command, server.output));
  return outcome;
}

Result<Outcome> Testbed::run_railyard(const Case& one, CaseResult& result, const Log& log) {
  const bool revokes = one.setting("op") == "revoke";
  const auto run_against = [&](std::uint16_t port) -> Result<Outcome> {
    Case client = one;
    std::vector<std::string> command = revokes ? revocation_arguments(client) : bench_arguments(one);
    command.insert(command.begin(),
                   {diagnose::own_program(), revokes ? "doctor" : "bench", format_host_port(host_, port)});
    RY_ASSIGN(const auto child, run_client(client, command, target_.key, result, log));
    RY_ASSIGN(Outcome outcome, revokes ? read_revocation_output(*child) : read_bench_output(*child));
    if (outcome.ending == Ending::skipped && must_work(one)) outcome.ending = Ending::failed;
    return outcome;
  };
  // Settings travel with the run, over the one port. Only variables take a process of their own.
  if (one.variables.empty()) return run_against(port_);
  return run_with_server(one, {}, run_against, result, log);
}

Result<Outcome> Testbed::run_ucx(Case one, const std::vector<RailUse>& rails, CaseResult& result, const Log& log) {
  RY_ASSIGN(const UcxRun run, ucx_run(one, both_have("efa")));
  std::vector<std::string> devices(rails.size());
  std::transform(rails.begin(), rails.end(), devices.begin(), ucx_device);
  if (!run.transports.empty()) one.variables.emplace("UCX_TLS", run.transports);
  one.variables.emplace("UCX_NET_DEVICES", join(devices, ","));
  result.variables = one.variables;

  const auto run_against = [&](std::uint16_t port) -> Result<Outcome> {
    std::vector<std::string> command = {diagnose::find_program(one.program).value_or(""), host_, "-p",
                                        std::to_string(port)};
    if (is_ipv6()) command.emplace_back("-6");
    command.insert(command.end(), run.arguments.begin(), run.arguments.end());
    const diagnose::Snapshot before = diagnose::read_counters();
    RY_ASSIGN(const auto child, run_client(one, command, std::nullopt, result, log));
    const diagnose::Traffic traffic = diagnose::traffic_between(before, diagnose::read_counters());
    RY_ASSIGN(const UcxFigures figures, read_ucx_output(*child));
    const Measurement m{.transport = one.variables.contains("UCX_TLS") ? one.variables.at("UCX_TLS") : "auto",
                        .bytes = run.bytes,
                        .gbytes_per_s = figures.gbytes_per_s,
                        .latency_us = {figures.latency_us}};
    return judge_other(one, m, rails, traffic);
  };
  return run_with_server(one, {}, run_against, result, log);
}

Result<Outcome> Testbed::run_perftest(const Case& one, const std::vector<RailUse>& rails, CaseResult& result,
                                      const Log& log) {
  if (rails.size() > 1) return fail(Code::unavailable, "ib_write_bw drives one NIC: give the case rails = 1");
  RY_ASSIGN(Params work, perftest_work(one));
  RY_ASSIGN(const Machine machine, Machine::detect());
  work.engine.rails = rails.front().name;
  RY_ASSIGN(const auto settings, transport::verbs::read_settings());
  RY_ASSIGN(const auto options, perftest_options(work, machine, settings));

  const auto run_against = [&](std::uint16_t port) -> Result<Outcome> {
    std::vector<std::string> command = {diagnose::find_program(one.program).value_or("")};
    command.insert(command.end(), options.begin(), options.end());
    command.insert(command.end(), {"-p", std::to_string(port), host_});
    const diagnose::Snapshot before = diagnose::read_counters();
    RY_ASSIGN(const auto child, run_client(one, command, std::nullopt, result, log));
    const diagnose::Traffic traffic = diagnose::traffic_between(before, diagnose::read_counters());
    RY_ASSIGN(const PerftestFigures figures, read_perftest_output(*child));
    const Measurement m{.transport = "verbs", .bytes = figures.bytes, .gbytes_per_s = figures.gbytes_per_s};
    return judge_other(one, m, rails, traffic);
  };
  work.engine.rails = rails.front().remote;
  return run_with_server(one, work, run_against, result, log);
}

Status Testbed::check_equipment(const Case& one) const {
  const auto on_both = [&](bool here, bool there, std::string_view user, std::string_view what) -> Status {
    if (here && there) return {};
    return fail(Code::unavailable, "{} needs {}, and {}", user, what,
                !here && !there ? "neither machine has one"
                : here          ? "the server has none"
                                : "the client has none");
  };
  const std::string transport = one.setting("transport");
  // libfabric's tcp provider is for tests, so it is tried only for someone who has chosen it.
  const bool chosen = transport == env("RAILYARD_TRANSPORT") ||
                      (transport == "fabric" && env("FI_PROVIDER").value_or("").starts_with("tcp"));
  if (transport == "verbs" && !chosen)
    RY_TRY(on_both(here_.has_verbs, there_.has_verbs, transport, "an active InfiniBand or RoCE port"));
  if (transport == "fabric" && !chosen) RY_TRY(on_both(here_.has_efa, there_.has_efa, transport, "an EFA device"));
  RY_ASSIGN(const Mem mem, parse_mem(one.setting("mem", "host")));
  return on_both(!mem.client_cuda || here_.gpus > 0, !mem.server_cuda || there_.gpus > 0, "GPU memory", "a GPU");
}

bool Testbed::must_work(const Case& one) const {
  if (!check_equipment(one)) return false;
  const std::string transport = one.setting("transport");
  if (transport == env("RAILYARD_TRANSPORT")) return true;
  if (!one.has_need("transport")) return false;
  return transport == "tcp" || transport == "verbs" || (transport == "fabric" && here_.has_efa && there_.has_efa) ||
         (transport == "netplugin" && env("RAILYARD_NET_PLUGIN") && !is_local());
}

Status Testbed::check_needs(const Case& one) const {
  for (const std::string& need : one.needs) {
    if (need == "transport") {
      RY_TRY(check_equipment(one));
    } else if (!both_have(need)) {
      return fail(Code::unavailable, "it needs {} on {}",
                  need == "gpu"   ? "a GPU"
                  : need == "efa" ? "EFA"
                                  : "RDMA",
                  need == "gpu" ? "both sides" : "each of two machines");
    }
  }
  if (one.program == kRailyard) return {};
  const bool ucx = one.program == kUcxPerftest;
  const std::string transport = one.setting("transport", "auto");
  if (!ucx && (transport == "auto" ? network() : transport) != "verbs")
    return fail(Code::unavailable, "ib_write_bw runs only beside the verbs transport, on InfiniBand or RoCE");
  if (!ucx && is_ipv6()) return fail(Code::unavailable, "ib_write_bw needs the server's IPv4 address as --host");
  const auto installed = ucx ? &HostProfile::has_ucx : &HostProfile::has_perftest;
  if (!(here_.*installed) || !(there_.*installed)) {
    return fail(Code::unavailable, "{} is not on the PATH of {}; Debian has it in {}", one.program,
                here_.*installed ? there_.name : here_.name, ucx ? "ucx-utils, and conda-forge in ucx" : "perftest");
  }
  if (!there_.open) return {};
  return fail(Code::unavailable, "a server with --open does not run {}; start it without, and use its RAILYARD_KEY",
              one.program);
}

Result<Outcome> Testbed::attempt(Case one, CaseResult& result, const Log& log) {
  RY_TRY(check_needs(one));
  std::vector<RailUse> rails;
  RY_TRY(settle_rails(one, rails));
  result.settings = one.settings;
  result.variables = one.variables;
  RY_TRY(await_server(target_));
  if (one.program == kIbWriteBw) return run_perftest(one, rails, result, log);
  return one.program == kRailyard ? run_railyard(one, result, log) : run_ucx(std::move(one), rails, result, log);
}

CaseResult Testbed::run(const Case& one, const Log& log) {
  if (!is_local() && one.has_need("transport") && one.setting("transport") == "local") {
    if (!inside_) {
      Result<Testbed> inside = connect({});
      if (!inside) return {.name = one.name, .program = one.program, .outcome = outcome_of(inside.error())};
      inside_ = std::make_unique<Testbed>(*std::move(inside));
    }
    return inside_->run(one, log);
  }
  Case concrete = resolved(one);
  CaseResult result{one.name, one.program, one.varied, concrete.settings, one.variables};
  const Result<Outcome> outcome = attempt(std::move(concrete), result, log);
  result.outcome = outcome ? *outcome : outcome_of(outcome.error());
  if (!outcome && outcome.error().code == Code::timeout) result.outcome.ending = Ending::hung;

  const bool broke = result.outcome.ending == Ending::failed || result.outcome.ending == Ending::hung;
  if (!is_local()) {
    // A sound server may take a while to free a large run's memory. One that has died should not cost that each time.
    target_.dial_timeout = Seconds(!outcome && outcome.error().code == Code::unreachable ? 1 : 15);
  } else if (broke) {
    if (const Status restarted = start_local_server(); !restarted) log(restarted.error().message);
  }
  return result;
}

}  // namespace railyard::bench
