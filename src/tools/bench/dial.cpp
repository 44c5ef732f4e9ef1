#include "tools/bench/dial.h"

#include <thread>

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"
#include "tools/bench/server.h"

namespace railyard::bench {
namespace {

Result<HostPort> parse_target(const Target& target) {
  RY_ASSIGN(HostPort parsed, parse_host_port(target.address));
  if (parsed.host.empty()) return fail(Code::invalid_argument, "'{}' names no host", target.address);
  if (parsed.port == 0) return fail(Code::invalid_argument, "'{}' names port 0", target.address);
  return parsed;
}

Error with_advice(Error error) {
  if (error.code == Code::unreachable) error.message += "; is 'railyard bench --serve' running there?";
  if (error.code == Code::unauthenticated) {
    error.message += "; set RAILYARD_KEY to the key that the server printed or was given, or unset it for --open";
  }
  return error;
}

/// `waiting` is set once the server has said that it is busy.
Result<Call> dial_once(const Engine& engine, const std::string& address, Seconds dialling, const Message& greeting,
                       const DialTimeouts& timeouts, const Observer& observer, bool& waiting) {
  const Time began = Clock::now();
  RY_ASSIGN(Peer peer, engine.connect(address, dialling));
  Conversation conversation(engine, std::move(peer));
  // An answer may overtake the acknowledgement, and the peer close after it: only the answer tells.
  std::ignore = conversation.send(greeting);
  const Duration connecting = Clock::now() - began;
  Result<Message> answer = conversation.receive(timeouts.answer);
  if (answer && answer->kind == Message::Kind::busy) {
    if (!waiting && observer.on_note) observer.on_note("the server is busy with another client; waiting");
    waiting = true;
    answer = conversation.receive(timeouts.turn);
  }
  if (answer) return Call{std::move(conversation), *std::move(answer), connecting};
  conversation.peer().close();
  if (answer.error().code != Code::timeout) return answer.error();
  return fail(Code::timeout, "{} is busy with another client, or is no bench server; --timeout waits longer", address);
}

}  // namespace

std::string key_in_force(const std::optional<std::string>& given) {
  return given ? *given : env("RAILYARD_KEY").value_or(std::string(kOpenKey));
}

Result<Engine> create_client_engine(const Target& target, Config config) {
  RY_ASSIGN(const HostPort server, parse_target(target));
  config.key = key_in_force(target.key);
  if (server.host == "127.0.0.1" || server.host == "::1") config.listen = format_host_port(server.host, 0);
  return Engine::create(config);
}

Result<Call> dial(const Engine& engine, const Target& target, const Message& greeting, const DialTimeouts& timeouts,
                  const Observer& observer) {
  RY_ASSIGN(const HostPort server, parse_target(target));
  const std::string address = format_host_port(server.host, server.port.value_or(kDefaultPort));
  const Time began = Clock::now();
  bool waiting = false;
  for (Duration pause = std::chrono::milliseconds(2);;
       pause = std::min<Duration>(2 * pause, std::chrono::milliseconds(100))) {
    Result<Call> call =
        dial_once(engine, address, target.dial_timeout.value_or(timeouts.turn), greeting, timeouts, observer, waiting);
    if (call) return call;
    // A server that is about to restart its engine accepts a caller and then drops it, or restarts within the call.
    const bool dropped = call.error().code == Code::peer_lost || call.error().code == Code::stale;
    if (!dropped || Clock::now() - began >= timeouts.turn) return with_advice(call.error());
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace railyard::bench
