// Every rank's part: a server for the others, and a client when the leader says so.
#include <atomic>
#include <future>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "memory/device.h"
#include "tools/bench/dial.h"
#include "tools/bench/idle_rails.h"
#include "tools/bench/server.h"
#include "tools/doctor/remote/agent.h"
#include "tools/doctor/remote/checks.h"
#include "tools/doctor/remote/requests.h"
#include "tools/doctor/remote/sockets.h"
#include "tools/mesh/mesh.h"
#include "tools/mesh/protocol.h"
#include "tools/mesh/survey.h"
#include "tools/results/write_json.h"

namespace railyard::bench {
namespace {

/// bench's server, on a thread of its own and any free port. Its key is new, and only the leader is told it.
class BackgroundServer {
 public:
  BackgroundServer() = default;
  BackgroundServer(const BackgroundServer&) = delete;
  ~BackgroundServer() { stop_ = true; }

  /// Returns the port.
  Result<std::uint16_t> start(const Job& job) {
    ServerOptions options{.host = mesh::listening_host(job), .port = 0, .key = key_, .stop = &stop_};
    if (!job.key_is_secret) options.max_bytes = kOpenMaxBytes;
    options.on_listening = [this](std::uint16_t port, bool) { port_ = port; };
    options.on_other = [host = options.host](Conversation& conversation, const std::string& request, bool open) {
      if (request != request::kEcho) return Status(fail(Code::access_denied, "a node of a mesh starts no program"));
      return serve_request({.host = host}, conversation, request, open);
    };
    serving_ = std::async(std::launch::async, serve, std::move(options));
    while (port_ == 0) {
      if (serving_.wait_for(Seconds(0.001)) == std::future_status::ready) return serving_.get().error();
    }
    return port_.load();
  }

  const std::string& key() const { return key_; }

 private:
  std::string key_ = make_up_key();
  std::atomic<bool> stop_ = false;
  std::atomic<std::uint16_t> port_ = 0;
  std::future<Status> serving_;  // last, so that its thread has ended before the others go
};

/// How long the leader may go on without this member.
Seconds longest_mesh(const MeshOptions& options) {
  return options.wait + 2.0 * static_cast<double>(options.job.nodes) * Seconds(options.params.seconds.value_or(0) + 2);
}

Result<Peer> reach_leader(const Engine& engine, const MeshOptions& options) {
  const std::string address = format_host_port(options.job.leader_host, options.job.leader_port);
  Result<Peer> peer = engine.connect(address, options.wait);
  if (peer) return peer;
  Error error = peer.error();
  if (error.code == Code::unauthenticated) error.message = "it leads another job's mesh, or has another RAILYARD_KEY";
  // The engine's own words begin with the address too.
  if (const std::size_t at = error.message.find(address + ": "); at != std::string::npos) {
    error.message.erase(0, at + address.size() + 2);
  }
  return with_context("cannot join rank 0 at " + address, error);
}

/// Runs doctor's checks of this machine, and sets `ports` to those that should become rails.
Survey survey_node(const Message& order, std::vector<diagnose::Port>& ports) {
  Variables variables = all_variables();
  if (order.params.engine.rails) variables["RAILYARD_RAILS"] = *order.params.engine.rails;
  const Result<diagnose::SystemInfo> system = diagnose::SystemInfo::collect("", std::move(variables));
  const Result<Spec> spec = parse_spec(order.descriptors[0], "rank 0's spec");
  if (!system || !spec) {
    const Error& error = system ? spec.error() : system.error();
    return {{{"machine", "", diagnose::Health::failed, error.message, "run `railyard doctor` there"}}};
  }
  Survey survey{examine(*system), comparable_facts(*system)};
  check_hardware(*system, *spec, survey.findings);
  std::erase_if(survey.findings, [](const diagnose::Check& check) { return !is_worth_telling(check); });
  survey.facts["the release of railyard"] = version();
  ports = system->ports;
  return survey;
}

std::string carry_out(const Job& job, const Message& order, const std::vector<diagnose::Port>& ports) {
  // Rank 0 knows itself by whatever its name means there, which may be a loopback address.
  const std::string& host = order.numbers[0] == 0 ? job.leader_host : order.descriptors[0];
  const Target target{.address = format_host_port(host, static_cast<std::uint16_t>(order.numbers[1])),
                      .key = order.descriptors[1]};
  std::vector<PathMtu> paths = order.numbers[2] != 0 ? find_path_mtus(ports, target) : std::vector<PathMtu>();
  // A server whose last client died may go on waiting for it, which is no fault of this pair.
  const Time free_by = Clock::now() + std::chrono::seconds(15);
  Result<Measurement> measured = measure(target, order.params);
  while (!measured && measured.error().code == Code::timeout && Clock::now() < free_by) {
    measured = measure(target, order.params);
  }
  Outcome outcome = measured ? outcome_of(*measured) : Outcome{Ending::failed, measured.error().message};
  outcome.paths = std::move(paths);
  add_absent_rails(outcome.rails, ports, outcome.unused_nics);
  if (order.numbers[3] != 0) retry_idle_rails(target, order.params, outcome.rails);
  // There is a result for every pair, so each is kept small.
  outcome.series_seconds.clear();
  for (RailUse& rail : outcome.rails) rail.series.clear();
  return format_entry(PairResult{job.rank, order.numbers[0], std::move(outcome)});
}

Status take_part(const MeshOptions& options) {
  const Job& job = options.job;
  BackgroundServer server;
  RY_ASSIGN(const std::uint16_t port, server.start(job));
  RY_ASSIGN(const Engine engine,
            create_client_engine({format_host_port(job.leader_host, job.leader_port), job.key}, {.transport = "tcp"}));
  RY_ASSIGN(Peer leader, reach_leader(engine, options));
  RY_ASSIGN(const std::string address, source_address_for(job.leader_host));
  const Result<int> gpus = memory::devices().count();

  Conversation conversation(engine, std::move(leader));
  RY_TRY(conversation.send({.descriptors = {job.name.empty() ? host_name() : job.name, address, server.key()},
                            .numbers = {job.rank, job.nodes, port, static_cast<std::uint64_t>(gpus ? *gpus : 0)},
                            .text = std::string(mesh::kJoin)}));
  std::vector<diagnose::Port> ports;
  while (true) {
    RY_ASSIGN(const Message message, conversation.receive());
    if (mesh::says(message, mesh::kOver, 0, 0)) return {};
    if (mesh::says(message, mesh::kOver, 0, 1)) return Error{Code::access_denied, message.descriptors[0]};
    if (mesh::says(message, mesh::kExamine, 0, 1)) {
      Message answer = to_message(survey_node(message, ports));
      answer.text = mesh::kSurvey;
      RY_TRY(conversation.send(answer));
      continue;
    }
    if (!mesh::says(message, mesh::kMeasure, 4, 2))
      return fail(Code::protocol, "{} leads no mesh", conversation.peer().name());
    // The leader may close as soon as it has the last result: the next message tells.
    std::ignore = conversation.send(
        {.token = message.token, .descriptors = {carry_out(job, message, ports)}, .text = std::string(mesh::kResult)});
  }
}

}  // namespace

Status follow_mesh(const MeshOptions& options) {
  const Time over = Clock::now() + to_duration(longest_mesh(options));
  Status outcome = take_part(options);
  if (outcome || !options.job.fails_together || Clock::now() >= over) return outcome;
  if (options.on_note) {
    options.on_note(fmt::format("rank {}: {}; waiting {:.0f} s, so that the launcher lets the others finish",
                                options.job.rank, outcome.error().message, to_seconds(over - Clock::now())));
  }
  std::this_thread::sleep_until(over);
  return outcome;
}

}  // namespace railyard::bench
