#include "tools/bench/local_server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/bench/json.h"
#include "tools/bench/server.h"

namespace railyard::bench {
namespace {

Result<std::uint64_t> read_server_port(diagnose::Child& server) {
  const Time deadline = Clock::now() + std::chrono::seconds(60);
  const std::string& line = server.output();
  while (!line.ends_with('\n') && Clock::now() < deadline) {
    if (server.wait(Seconds(0))) break;
  }
  if (const auto port = parse_server_port(line)) return *port;
  return fail(Code::system, "the second process did not start its server: it {}", server.describe_end());
}

}  // namespace

Result<std::unique_ptr<LocalServer>> LocalServer::start() {
  const std::string key = make_up_key();
  Variables environment = all_variables();
  environment["RAILYARD_KEY"] = key;
  const std::vector<std::string> command = {
      diagnose::own_program(), "bench", "--serve", "--listen", "127.0.0.1", "--port", "0", "--json", "--quiet"};
  auto server = std::make_unique<LocalServer>();
  RY_ASSIGN(server->child_, diagnose::Child::start(command, environment, diagnose::Child::Errors::passed_on));
  RY_ASSIGN(const std::uint64_t port, read_server_port(*server->child_));
  server->target_ = {.address = fmt::format("127.0.0.1:{}", port), .key = key};
  return server;
}

// The server answers a further call, if only to refuse it, once it has closed its engine and so written its trace.
LocalServer::~LocalServer() {
  if (!env("RAILYARD_TRACE") || target_.address.empty()) return;
  std::ignore = ask(
      target_, "", [](Conversation&, const Message&) { return Status(); }, Seconds(5));
}

}  // namespace railyard::bench
