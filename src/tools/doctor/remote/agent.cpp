// The server's side of agent.h.
#include "tools/doctor/remote/agent.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "base/host_port.h"
#include "base/process.h"
#include "base/text.h"
#include "memory/device.h"
#include "railyard/limits.h"
#include "tools/diagnose/child.h"
#include "tools/diagnose/ports.h"
#include "tools/diagnose/secrets.h"
#include "tools/doctor/remote/perftest.h"
#include "tools/doctor/remote/requests.h"
#include "tools/doctor/remote/revocation.h"
#include "tools/doctor/remote/sockets.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/results/read_json.h"
#include "tools/results/recorder.h"
#include "topology/devices.h"
#include "topology/subnet.h"
#include "transport/rdma/ports.h"

namespace railyard::bench {
namespace {

constexpr Seconds kRequestTimeout(10);
constexpr Seconds kLongestEcho(60);
constexpr std::size_t kReturnedOutputBytes = 8192;

/// The client may close as soon as it has the answer, and before its engine has said so.
Status answer_last(const Conversation& conversation, const Message& message) {
  std::ignore = conversation.send(message);
  return {};
}

bool listens_everywhere(const ServerOptions& server) {
  return server.host.empty() || server.host == "0.0.0.0" || server.host == "::";
}

Status tell_profile(const ServerOptions& server, const Conversation& conversation, bool open) {
  const HostProfile profile = own_profile();
  return answer_last(conversation, {.descriptors = {profile.name, profile.version, open ? "" : own_topology()},
                                    .numbers = {profile.gpus, profile.has_rdma, profile.has_efa, profile.has_ucx, open,
                                                !listens_everywhere(server), profile.has_verbs, profile.has_perftest}});
}

Status tell_diagnostics(const Conversation& conversation, bool open) {
  if (open) return fail(Code::access_denied, "a server with --open does not tell doctor's findings");
  const TextMap versions = own_versions();
  Message answer{.numbers = {versions.size()}};
  for (const TextMap& facts : {versions, diagnose::variables_to_record(all_variables())}) {
    for (const auto& [name, value] : facts) answer.descriptors.insert(answer.descriptors.end(), {name, value});
  }
  RY_TRY(conversation.send(answer));
  RY_ASSIGN(std::string findings, run_doctor({}));
  return answer_last(conversation, {.text = std::move(findings)});
}

Result<TextMap> admitted_variables(const Message& order) {
  TextMap variables;
  for (std::size_t i = 0; i + 1 < order.descriptors.size(); i += 2) {
    const std::string& name = order.descriptors[i];
    RY_TRY(check_tuning(name, order.descriptors[i + 1]));
    if (reader_of(name) != order.text)
      return fail(Code::invalid_argument, "{} is not a variable of {}", name, order.text);
    variables[name] = order.descriptors[i + 1];
  }
  return variables;
}

Result<std::vector<std::string>> perftest_server_options(const ServerOptions& server, const Params& work) {
  if (server.max_bytes && work.size_bytes > *server.max_bytes / 2) {
    return fail(Code::limit, "{} takes twice {} of buffers, and this server allows {}; see its --max-memory",
                kIbWriteBw, format_size(work.size_bytes), format_size(*server.max_bytes));
  }
  RY_ASSIGN(const Machine machine, Machine::detect());
  RY_ASSIGN(const auto settings, transport::verbs::read_settings());
  return perftest_options(work, machine, settings);
}

/// No text that the client wrote is in it.
Result<std::vector<std::string>> server_command(const ServerOptions& server, const Message& order, bool open) {
  if (order.text != kRailyard && order.text != kUcxPerftest && order.text != kIbWriteBw) {
    return fail(Code::access_denied, "this server starts only {}, {} and {}", kRailyard, kUcxPerftest, kIbWriteBw);
  }
  const bool ipv6 = order.numbers == std::vector<std::uint64_t>{1};
  RY_ASSIGN(const Fd taken, bound_socket(SOCK_STREAM, !server.host.empty() ? server.host : ipv6 ? "::" : "0.0.0.0"));
  const Address free = Address::of(taken);
  std::vector<std::string> command;
  if (order.text == kRailyard) {
    command = {diagnose::own_program(), "bench", "--serve", "--once"};
    if (open) command.emplace_back("--open");
    if (!server.host.empty()) command.insert(command.end(), {"--listen", server.host});
    if (server.max_bytes) command.insert(command.end(), {"--max-memory", std::to_string(*server.max_bytes)});
    command.emplace_back("--port");
  } else {
    // Both let whoever connects first read and write their memory.
    if (open)
      return fail(Code::access_denied,
                  "a server with --open does not run {}; start it without, and use its RAILYARD_KEY", order.text);
    const auto path = diagnose::find_program(order.text);
    if (!path) return fail(Code::unavailable, "{} is not on the server's PATH", order.text);
    if (order.text == kIbWriteBw) {
      RY_ASSIGN(command, perftest_server_options(server, order.params));
    } else if (ipv6) {
      command = {"-6"};
    }
    command.insert(command.begin(), *path);
    command.emplace_back("-p");
  }
  command.push_back(std::to_string(free.port()));
  return command;
}

/// Whether something listens on the port. Connecting to find out would use up a server that takes one client.
bool is_listened_on(const std::string& port) {
  const std::string local_end = fmt::format(":{:04X}", to_unsigned(port).value_or(0));
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const Result<std::string> text = read_file(table, kGiB);
    if (!text) continue;
    for (const auto line : split(*text, '\n')) {
      if (line.find(local_end) == std::string_view::npos) continue;
      const auto words = words_of(std::string(line));
      if (words.size() > 3 && words[1].ends_with(local_end) && words[3] == "0A") return true;
    }
  }
  return false;
}

std::string last_output(const diagnose::Child& child) {
  const std::string all = diagnose::without_secrets(child.output() + child.errors(), all_variables());
  return all.substr(all.size() - std::min(all.size(), kReturnedOutputBytes));
}

Status run_program(const ServerOptions& server, Conversation& conversation, bool open) {
  RY_TRY(conversation.send({}));
  RY_ASSIGN(const Message order, conversation.receive(kRequestTimeout));
  RY_ASSIGN(const auto command, server_command(server, order, open));
  RY_ASSIGN(const TextMap variables, admitted_variables(order));
  TextMap environment = variables;
  environment["RAILYARD_KEY"] = server.key;
  environment.merge(all_variables());
  if (order.text != kRailyard) environment.erase("RAILYARD_KEY");

  RY_ASSIGN(const auto child, diagnose::Child::start(command, environment));
  // A sandbox may not list its sockets, so the end of the wait is no error.
  for (const Time end = Clock::now() + std::chrono::seconds(5);
       !is_listened_on(command.back()) && Clock::now() < end;) {
    if (!child->wait(Seconds(0.01))) continue;
    return fail(Code::system, "{} {}: {}", order.text, child->describe_end(), trim(last_output(*child)));
  }
  RY_TRY(conversation.send(
      {.numbers = {to_unsigned(command.back()).value_or(0)}, .text = diagnose::shell_line(command, variables)}));
  for (const Time end = Clock::now() + to_duration(Seconds(order.seconds)); Clock::now() < end;) {
    child->wait(Seconds(0));
    RY_ASSIGN(const auto stop, conversation.poll());
    if (stop) break;
  }
  child->wait(Seconds(0.05));
  return answer_last(conversation, {.text = last_output(*child)});
}

/// The answer is smaller than any probe, so that it cannot be used to amplify traffic.
void echo_size(int socket) {
  std::array<std::uint8_t, 2> size{};
  sockaddr_storage storage{};
  auto* const from = reinterpret_cast<sockaddr*>(&storage);
  socklen_t from_size = sizeof storage;
  const ssize_t got = ::recvfrom(socket, size.data(), size.size(), MSG_TRUNC, from, &from_size);
  size = {static_cast<std::uint8_t>(got), static_cast<std::uint8_t>(got >> 8)};
  if (got > 2) ::sendto(socket, size.data(), size.size(), 0, from, from_size);
}

Status run_echoes(const ServerOptions& server, Conversation& conversation) {
  Message offer;
  std::vector<std::string> offered;
  for (const Endpoint& endpoint : own_endpoints()) {
    offer.descriptors.insert(offer.descriptors.end(), {endpoint.interface, endpoint.address});
    offered.push_back(endpoint.address.substr(0, endpoint.address.find('/')));
  }
  offered.insert(offered.end(), {"127.0.0.1", "::1"});
  RY_TRY(conversation.send(offer));
  RY_ASSIGN(const Message wanted, conversation.receive(kRequestTimeout));
  if (wanted.descriptors.size() > limits::kRails)
    return fail(Code::limit, "at most {} rails can be probed", limits::kRails);

  Message opened;
  std::vector<Fd> sockets;
  std::vector<pollfd> waits = {{conversation.engine().event_fd(), POLLIN, 0}};
  for (const std::string& address : wanted.descriptors) {
    const bool allowed = std::find(offered.begin(), offered.end(), address) != offered.end() &&
                         (listens_everywhere(server) || server.host == address);
    Result<Fd> socket = allowed ? bound_socket(SOCK_DGRAM, address) : Error();
    opened.numbers.push_back(socket ? Address::of(*socket).port() : 0);
    if (socket) waits.push_back({sockets.emplace_back(*std::move(socket)).get(), POLLIN, 0});
  }
  RY_TRY(conversation.send(opened));
  for (const Time end = Clock::now() + to_duration(kLongestEcho); Clock::now() < end && conversation.peer().status();) {
    ::poll(waits.data(), waits.size(), 100);
    for (std::size_t i = 1; i < waits.size(); ++i) {
      if (waits[i].revents != 0) echo_size(waits[i].fd);
    }
    if (waits[0].revents == 0) continue;
    std::ignore = conversation.engine().events();
    if (conversation.receive(Seconds(0))) break;
  }
  return {};
}

/// The interface of the default IPv4 route, if there is one.
std::string default_interface() {
  const Result<std::string> routes = read_file("/proc/net/route", kGiB);
  if (!routes) return "";
  for (const auto line : split(*routes, '\n')) {
    const auto words = words_of(std::string(line));
    if (words.size() > 7 && words[1] == "00000000" && words[7] == "00000000") return words[0];
  }
  return "";
}

/// The address that another machine most likely reaches. A host name would not do: a pod's seldom resolves elsewhere.
std::string likeliest_address() {
  const std::string routed = default_interface();
  std::string best = "127.0.0.1";
  int best_merit = -1;
  for (const diagnose::Port& port : diagnose::expected_ports({}, {})) {
    for (const std::string& address : port.addresses) {
      const auto subnet = topology::Subnet::parse(address);
      const int merit = (port.name == routed ? 2 : 0) + (subnet && subnet->is_ipv4() ? 1 : 0);
      if (!subnet || !port.up || merit <= best_merit) continue;
      best = subnet->address();
      best_merit = merit;
    }
  }
  return best;
}

}  // namespace

std::string client_command(const ServerOptions& server, std::uint16_t port) {
  const std::string host = listens_everywhere(server) ? likeliest_address() : server.host;
  return diagnose::shell_line({"railyard", "bench", port == kDefaultPort ? host : format_host_port(host, port)},
                              {{"RAILYARD_KEY", server.key}});
}

HostProfile own_profile() {
  const Result<int> gpus = memory::devices().count();
  HostProfile profile{.name = host_name(),
                      .version = std::string(version()),
                      .gpus = static_cast<std::uint64_t>(gpus ? *gpus : 0),
                      .has_ucx = diagnose::find_program(std::string(kUcxPerftest)).has_value()};
  profile.has_perftest = diagnose::find_program(std::string(kIbWriteBw)).has_value();
  // A port that a fault keeps out of use counts, so that its transport fails and is not passed over.
  const auto rails = topology::NameFilter::parse(env("RAILYARD_RAILS").value_or(""));
  const auto survey = transport::rdma::Survey::take(rails ? *rails : topology::NameFilter(), true);
  for (const transport::rdma::SurveyedPort& port : survey.ports) {
    if (!port.active() || (!port.left_out.empty() && port.by_design)) continue;
    profile.has_rdma = true;
    (port.is_efa() ? profile.has_efa : profile.has_verbs) = true;
  }
  return profile;
}

std::string network_transport(const HostProfile& here, const HostProfile& there) {
  std::string asked = env("RAILYARD_TRANSPORT").value_or("auto");
  if (asked != "auto" && asked != "local") return asked;
  if (here.has_verbs && there.has_verbs) return "verbs";
  return here.has_efa && there.has_efa ? "fabric" : "tcp";
}

Result<std::string> run_doctor(const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {diagnose::own_program(), "doctor", "--json"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  RY_ASSIGN(const auto child, diagnose::Child::start(command, all_variables()));
  if (child->wait(kDoctorTimeout) && parse_checks(child->output())) return child->output();
  return fail(Code::system, "railyard doctor {}: {}", child->describe_end(), trim(last_output(*child)));
}

std::vector<Endpoint> own_endpoints() {
  std::vector<Endpoint> endpoints;
  for (const diagnose::Port& port : diagnose::expected_ports({}, {})) {
    for (const std::string& address : port.addresses) endpoints.push_back({port.name, address});
  }
  return endpoints;
}

Status serve_request(const ServerOptions& server, Conversation& conversation, const std::string& request, bool open) {
  if (request == request::kPing) return answer_last(conversation, {});
  if (request == request::kProfile) return tell_profile(server, conversation, open);
  if (request == request::kLaunch) return run_program(server, conversation, open);
  if (request == request::kDiagnostics) return tell_diagnostics(conversation, open);
  if (request == request::kRevocation) return serve_revocation(server, conversation);
  if (request == request::kEcho) return run_echoes(server, conversation);
  return fail(Code::version, "this server, of release {}, does not know that request", version());
}

}  // namespace railyard::bench
