// The client's side of agent.h.
#include "base/error.h"
#include "tools/doctor/remote/agent.h"
#include "tools/doctor/remote/requests.h"

namespace railyard::bench {
namespace {

constexpr Seconds kAnswerTimeout(30);

Error garbled(const Conversation& conversation) {
  return fail(Code::protocol, "{} gave an answer of the wrong shape", conversation.peer().name());
}

}  // namespace

Status await_server(const Target& target) {
  return ask(target, request::kPing, [](Conversation&, const Message&) { return Status(); });
}

Result<HostProfile> ask_profile(const Target& target) {
  HostProfile profile;
  const auto converse = [&](Conversation& conversation, const Message& answer) -> Status {
    if (answer.descriptors.size() < 3 || answer.numbers.size() < 8) return garbled(conversation);
    const auto& numbers = answer.numbers;
    profile = {answer.descriptors[0], answer.descriptors[1], answer.descriptors[2], numbers[0],
               numbers[1] != 0,       numbers[2] != 0,       numbers[3] != 0,       numbers[4] != 0,
               numbers[5] != 0,       numbers[6] != 0,       numbers[7] != 0};
    return {};
  };
  RY_TRY(ask(target, request::kProfile, converse));
  return profile;
}

Result<Diagnostics> ask_diagnostics(const Target& target) {
  Diagnostics found;
  const auto converse = [&](Conversation& conversation, const Message& answer) -> Status {
    if (answer.numbers.size() != 1) return garbled(conversation);
    for (std::size_t i = 0; i + 1 < answer.descriptors.size(); i += 2)
      (i / 2 < answer.numbers[0] ? found.versions : found.variables)[answer.descriptors[i]] = answer.descriptors[i + 1];
    RY_ASSIGN(Message findings, conversation.receive(kDoctorTimeout + kAnswerTimeout));
    found.findings = std::move(findings.text);
    return {};
  };
  RY_TRY(ask(target, request::kDiagnostics, converse));
  return found;
}

Result<Launched> with_program(const Target& target, const Launch& launch,
                              const std::function<void(std::uint16_t)>& use) {
  Message order{.params = launch.work,
                .numbers = {launch.ipv6 ? 1U : 0U},
                .seconds = launch.limit.count(),
                .text = launch.program};
  for (const auto& [name, value] : launch.variables) order.descriptors.insert(order.descriptors.end(), {name, value});
  Launched launched;
  const auto converse = [&](Conversation& conversation, const Message&) -> Status {
    std::ignore = conversation.send(order);  // a refusal closes the link, and the answer tells why
    RY_ASSIGN(const Message started, conversation.receive(kAnswerTimeout));
    if (started.numbers.size() != 1 || started.numbers[0] > UINT16_MAX) return garbled(conversation);
    launched.command = started.text;
    use(static_cast<std::uint16_t>(started.numbers[0]));
    std::ignore = conversation.send({});
    if (const auto ended = conversation.receive(kAnswerTimeout)) launched.output = ended->text;
    return {};
  };
  RY_TRY(ask(target, request::kLaunch, converse));
  return launched;
}

Status with_echoes(const Target& target,
                   const std::function<std::vector<std::string>(const std::vector<Endpoint>&)>& choose,
                   const std::function<void(const std::vector<std::uint64_t>&)>& use) {
  return ask(target, request::kEcho, [&](Conversation& conversation, const Message& answer) -> Status {
    std::vector<Endpoint> endpoints;
    for (std::size_t i = 0; i + 1 < answer.descriptors.size(); i += 2) {
      endpoints.push_back({answer.descriptors[i], answer.descriptors[i + 1]});
    }
    const Message wanted{.descriptors = choose(endpoints)};
    RY_TRY(conversation.send(wanted));
    RY_ASSIGN(const Message opened, conversation.receive(kAnswerTimeout));
    if (opened.numbers.size() != wanted.descriptors.size()) return garbled(conversation);
    use(opened.numbers);
    std::ignore = conversation.send({});
    return {};
  });
}

}  // namespace railyard::bench
