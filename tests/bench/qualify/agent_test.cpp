#include "tools/doctor/remote/agent.h"

#include <future>

#include "base/error.h"
#include "support/results.h"
#include "tools/bench/storage.h"
#include "tools/doctor/remote/requests.h"
#include "tools/doctor/remote/revocation.h"
#include "transport/rdma/on_verbs.h"

namespace railyard::bench {
namespace {

using Handler = std::function<Status(const ServerOptions&, Conversation&, const std::string& request, bool open)>;

/// Calls `client` with a fresh server on loopback, which serves one request with `handler`.
template <class Client>
auto with_server(std::string_view key, const Client& client, const Handler& handler = serve_request) {
  std::promise<std::uint16_t> port;
  ServerOptions options{.host = "127.0.0.1", .port = 0, .key = std::string(key), .once = true};
  options.on_listening = [&](std::uint16_t listening, bool) { port.set_value(listening); };
  options.on_other = [&](Conversation& conversation, const std::string& request, bool open) {
    return handler(options, conversation, request, open);
  };
  const auto serving = std::async(std::launch::async, [&] { return serve(options); });
  return client(Target{"127.0.0.1:" + std::to_string(port.get_future().get()), std::string(key)});
}

/// Asks for a program as a client that skips its own checks would.
Result<Launched> ask_to_launch(std::string_view key, const Launch& launch) {
  return with_server(key, [&](const Target& target) {
    return with_program(target, launch, [](std::uint16_t) { ADD_FAILURE() << "it was started"; });
  });
}

diagnose::Check try_revocation(const Target& target) { return check_revocation(target, {}); }

TEST(Agent, TheServerItselfRefusesOtherProgramsOtherVariablesAndUcxWithoutAKey) {
  EXPECT_TRUE(test::fails(ask_to_launch("secret", {"true"}), Code::access_denied, "starts only"));
  EXPECT_TRUE(test::fails(ask_to_launch(kOpenKey, {"ucx_perftest"}), Code::access_denied, "RAILYARD_KEY"));
  EXPECT_TRUE(test::fails(ask_to_launch("secret", {"railyard", {{"RAILYARD_NET_PLUGIN", "x"}}}), Code::invalid_argument,
                          "not a tuning variable"));
  EXPECT_TRUE(test::fails(ask_to_launch("secret", {"railyard", {{"UCX_TLS", "tcp"}}}), Code::invalid_argument,
                          "not a variable of railyard"));
}

TEST(Agent, AnOpenServerStartsNoPerftestAndKeepsItsFindings) {
  EXPECT_TRUE(test::fails(ask_to_launch(kOpenKey, {"ib_write_bw"}), Code::access_denied, "RAILYARD_KEY"));
  EXPECT_TRUE(test::fails(with_server(kOpenKey, ask_diagnostics), Code::access_denied, "--open"));
}

TEST(Revocation, PassesAgainstTheRealServer) {
  const diagnose::Check check = with_server("secret", try_revocation);
  EXPECT_EQ(check.health, diagnose::Health::ok) << check.evidence;
}

using RevocationOnVerbs = test::OnVerbs;

TEST_F(RevocationOnVerbs, PassesOnGpuMemoryThatTheNicWritesDirectly) {
  install({.nics = 2, .placed = true});
  environment.set("RAILYARD_TRANSPORT", "verbs");
  const diagnose::Check check = with_server("secret", [](const Target& target) {
    return check_revocation(target, {true, true});
  });
  EXPECT_EQ(check.health, diagnose::Health::ok) << check.evidence;
  EXPECT_EQ(check.subject, "verbs");
  EXPECT_GT(counts().nics.at(0).to_gpu_bytes, 0);
}

TEST(Revocation, FailsAgainstAServerWhoseLeaseGoesOnWorking) {
  const auto never_revoke = [](const ServerOptions&, Conversation& conversation, const std::string&, bool) -> Status {
    RY_ASSIGN(const Engine engine, Engine::create({.listen = "127.0.0.1:0", .key = "secret"}));
    RY_ASSIGN(const Buffer buffer, allocate(4 * kMiB, kHost));
    RY_ASSIGN(const Region region, engine.register_memory(buffer));
    for (;;) {
      std::ignore = conversation.send({.descriptors = {region.descriptor()}, .numbers = {engine.port()}});
      RY_TRY(conversation.receive());
    }
  };
  const diagnose::Check check = with_server("secret", try_revocation, never_revoke);
  EXPECT_EQ(check.health, diagnose::Health::failed);
  EXPECT_EQ(check.evidence, "a write through a revoked lease succeeded");
}

TEST(Revocation, TheServerComparesItsBytes) {
  const auto write_nothing = [](const Target& target) {
    return ask(target, request::kRevocation, [](Conversation& conversation, const Message&) -> Status {
      for (;;) {
        std::ignore = conversation.send({});
        RY_TRY(conversation.receive());
      }
    });
  };
  EXPECT_TRUE(test::fails(with_server("secret", write_nothing), Code::protocol, "did not land, at byte"));
}

}  // namespace
}  // namespace railyard::bench
