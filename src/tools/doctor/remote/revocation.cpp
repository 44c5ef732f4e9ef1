#include "tools/doctor/remote/revocation.h"

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"
#include "tools/bench/dial.h"
#include "tools/bench/pattern.h"
#include "tools/bench/storage.h"
#include "tools/doctor/remote/requests.h"

namespace railyard::bench {
namespace {

constexpr std::uint64_t kLentBytes = 4 * kMiB;
constexpr int kWritesInFlight = 4;
constexpr Seconds kStepTimeout(30);

/// What a buffer holds. Each is the seed of a pattern.
enum class Contents : std::uint8_t { untouched = 1, written, refilled };

Image image_of(Contents contents) {
  return [contents](std::uint64_t offset, std::span<std::byte> out) {
    generate_pattern(static_cast<std::uint64_t>(contents), offset, out);
  };
}

Status expect_contents(const Buffer& buffer, Contents contents, std::string_view otherwise) {
  RY_ASSIGN(const auto difference, compare(buffer, image_of(contents)));
  if (!difference) return {};
  return fail(Code::protocol, "wrong data: {}, at byte {}", otherwise, difference->offset);
}

Result<Buffer> make_buffer(bool cuda, Contents contents) {
  RY_ASSIGN(Buffer buffer, allocate(kLentBytes, cuda ? 0 : kHost));
  RY_TRY(fill(buffer, image_of(contents)));
  return buffer;
}

Status outcome_of_transfer(const Result<Transfer>& transfer) {
  return transfer ? transfer->wait(kStepTimeout) : transfer.error();
}

Status expect_success(const Result<Transfer>& transfer, std::string_view what) {
  const Status outcome = outcome_of_transfer(transfer);
  return outcome ? outcome : with_context(std::string(what), outcome.error());
}

Status expect_refusal(const Result<Transfer>& transfer, std::string_view what) {
  const Status outcome = outcome_of_transfer(transfer);
  if (outcome) return fail(Code::protocol, "a {} through a revoked lease succeeded", what);
  if (outcome.error().code == Code::revoked) return {};
  return fail(Code::protocol, "a {} through a revoked lease failed for another reason: {}", what,
              outcome.error().message);
}

/// Has the server take its next step, and returns its answer.
Result<Message> next_step(Conversation& conversation, const Message& order = {}) {
  std::ignore = conversation.send(order);  // a refusal closes the link, and the answer tells why
  return conversation.receive(kStepTimeout);
}

Result<std::string> lease_in(const Message& answer) {
  if (answer.descriptors.size() == 1) return answer.descriptors.front();
  return fail(Code::protocol, "the server sent no lease");
}

Result<std::string> borrow(const Target& target, const Params& params, Conversation& conversation) {
  RY_ASSIGN(const Engine engine, create_client_engine(target, params.engine));
  RY_ASSIGN(const Buffer buffer, make_buffer(params.mem.client_cuda, Contents::written));
  RY_ASSIGN(const Region region, engine.register_memory(buffer));
  RY_ASSIGN(const Message offer, next_step(conversation, {.params = params}));
  RY_ASSIGN(const std::string lease, lease_in(offer));
  if (offer.numbers.size() != 1 || offer.numbers[0] > UINT16_MAX)
    return fail(Code::protocol, "the server named no port");
  RY_ASSIGN(const HostPort server, parse_host_port(target.address));
  RY_ASSIGN(const Peer peer, engine.connect(format_host_port(server.host, offer.numbers[0])));

  RY_TRY(expect_success(peer.write(region, lease), "a write through a lease"));
  RY_TRY(expect_success(peer.read(region, lease), "a read through a lease"));
  std::string transport = peer.stats().transport;
  RY_TRY(next_step(conversation));  // it compares

  std::vector<Result<Transfer>> racing;
  racing.reserve(kWritesInFlight);
  for (int i = 0; i < kWritesInFlight; ++i) racing.push_back(peer.write(region, lease));
  RY_TRY(next_step(conversation));  // it revokes, and refills
  for (const Result<Transfer>& write : racing) {
    if (!outcome_of_transfer(write)) RY_TRY(expect_refusal(write, "write"));
  }
  RY_TRY(expect_refusal(peer.write(region, lease), "write"));
  RY_TRY(expect_refusal(peer.read(region, lease), "read"));
  RY_TRY(expect_contents(buffer, Contents::written, "a read brought bytes through a revoked lease"));

  RY_ASSIGN(const Message second, next_step(conversation));  // it compares, and lends again
  RY_ASSIGN(const std::string fresh, lease_in(second));
  RY_TRY(expect_success(peer.write(region, fresh), "a write through a new lease"));
  RY_TRY(next_step(conversation));  // it compares
  return transport;
}

}  // namespace

diagnose::Check check_revocation(const Target& target, Mem mem) {
  using diagnose::Health;
  // Small chunks in turn, so that every rail has used the lease by the time that it is revoked.
  Params params{.mem = mem, .engine = {.chunk_bytes = 128 * kKiB, .policy = "round-robin", .affinity = "off"}};
  params.engine.transport = env("RAILYARD_TRANSPORT").value_or("auto");
  std::string transport;
  const Status outcome = ask(target, request::kRevocation, [&](Conversation& conversation, const Message&) -> Status {
    Result<std::string> used = borrow(target, params, conversation);
    if (!used) return conversation.give_up(used.error());
    transport = *std::move(used);
    return {};
  });
  if (outcome) return {"revocation", transport, Health::ok, "a revoked lease let no byte through, either way"};
  const Error& error = outcome.error();
  if (error.code == Code::unavailable) return {"revocation", "", Health::skipped, error.message};
  return {"revocation", "", Health::failed, error.message,
          error.code == Code::protocol ? "report it, with the file of `railyard suite hardware`"
                                       : "run `railyard doctor HOST`, which checks the path"};
}

Status serve_revocation(const ServerOptions& server, Conversation& conversation) {
  RY_ASSIGN(const Message order, next_step(conversation));
  if (server.max_bytes.value_or(kLentBytes) < kLentBytes)
    return fail(Code::limit, "the test needs {} of buffers; see this server's --max-memory", format_size(kLentBytes));
  RY_ASSIGN(const Engine engine, Engine::create({.listen = format_host_port(server.host, 0),
                                                 .key = server.key,
                                                 .transport = order.params.engine.transport}));
  RY_ASSIGN(const Buffer buffer, make_buffer(order.params.mem.server_cuda, Contents::untouched));
  RY_ASSIGN(const Region region, engine.register_memory(buffer));
  RY_ASSIGN(const Lease lease, region.lease());

  RY_TRY(next_step(conversation, {.descriptors = {lease.descriptor()}, .numbers = {engine.port()}}));
  RY_TRY(expect_contents(buffer, Contents::written, "a write through a lease did not land"));
  RY_TRY(next_step(conversation));
  lease.revoke();
  RY_TRY(fill(buffer, image_of(Contents::refilled)));
  RY_TRY(next_step(conversation));
  RY_TRY(expect_contents(buffer, Contents::refilled, "a write landed after its lease had been revoked"));
  RY_ASSIGN(const Lease fresh, region.lease());
  RY_TRY(next_step(conversation, {.descriptors = {fresh.descriptor()}}));
  RY_TRY(expect_contents(buffer, Contents::written, "a write through a new lease did not land"));
  std::ignore = conversation.send({});  // the client may close as soon as it has this
  return {};
}

}  // namespace railyard::bench
