#include "nccl/network.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "nccl/deferral.h"
#include "nccl/handle.h"
#include "wire/handshake.h"

namespace railyard::nccl {
namespace {

// Every rank of a large job dials at once. An address that refuses fails sooner.
constexpr std::chrono::seconds kConnectTimeout(30);
// NCCL says nothing when an abort makes it stop calling `connect`.
constexpr std::chrono::minutes kForgetAttemptAfter(10);

std::atomic<Network*> started_network = nullptr;

Config config_for(const std::vector<std::string>& interfaces) {
  // Between machines NCCL has no better path than TCP, or the plugin would have stood aside. Naming the transport also
  // keeps the engine from loading a net plugin, which would be this one.
  Config config{.rails = "=" + join(interfaces, ","), .transport = "tcp"};
  if (interfaces.front() == "lo") config.listen = "127.0.0.1";
  return config;
}

std::optional<wire::Secret> key_secret() {
  const auto key = env("RAILYARD_KEY");
  return key ? std::optional(wire::secret_from_key(*key)) : std::nullopt;
}

// NCCL's bootstrap carries handles in the clear, and whoever reads a secret there can decrypt what it protects.
void keep_secret_from_nccl(wire::Ticket& ticket) {
  if (key_secret()) {
    ticket.secret = {};
    return;
  }
  log(LogLevel::warning,
      "NCCL's bootstrap carries the plugin's secret unencrypted: give every rank the same RAILYARD_KEY to keep it off "
      "the network");
}

std::string describe_rails(const std::vector<Interface>& interfaces) {
  std::vector<std::string> rails;
  for (const Interface& one : interfaces) {
    const std::string speed = one.mbits_per_s > 0 ? fmt::format(" ({:g} Gb/s)", one.mbits_per_s / 1e3) : "";
    rails.push_back(one.name + (one.up ? speed : " (down)"));
  }
  return join(rails, ", ");
}

}  // namespace

Listener::Listener(const Engine& engine, Mailboxes& mailboxes)
    : engine_(engine), mailboxes_(mailboxes), end_{random_id(), false} {
  mailboxes_.open(end_);
}

Listener::~Listener() {
  if (!accepted_) mailboxes_.close(end_);
}

Result<std::unique_ptr<Receiver>> Listener::accept() {
  if (accepted_) return fail(Code::invalid_argument, "a listener accepts only one connection");
  std::vector<Mail> mail;
  mailboxes_.collect(end_, mail);
  if (mail.empty()) return std::unique_ptr<Receiver>();
  // Any message shows who the sender is, and Hello says no more than that.
  Peer peer = mail.front().from;
  accepted_ = true;
  return std::make_unique<Receiver>(engine_, mailboxes_, end_.connection, std::move(peer), std::move(mail));
}

Status Network::start() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const Network* known = started_network; known != nullptr && known->process_ == process_mark()) return {};

  RY_ASSIGN(const std::vector<std::string> names, choose_interfaces(addressed_interfaces(), all_variables()));
  RY_ASSIGN(Engine engine, Engine::create(config_for(names)));
  RY_ASSIGN(wire::Ticket ticket, wire::parse_ticket(engine.address()));
  const bool encrypted = must_encrypt(all_variables());
  if (encrypted) keep_secret_from_nccl(ticket);
  std::vector<Interface> interfaces;
  std::ranges::transform(names, std::back_inserter(interfaces), Interface::read);
  nccl_info(fmt::format("railyard {} as {}, over {}TCP on the rails {}", version(), engine.name(),
                        encrypted ? "encrypted " : "", describe_rails(interfaces)));

  // It is never destroyed, since NCCL's threads may run until the very end. Closing says goodbye to the peers.
  if (started_network.exchange(new Network(std::move(engine), std::move(ticket), std::move(interfaces))) == nullptr) {
    std::atexit([] { started_network.load()->engine_.close(); });
  }
  return {};
}

Result<Network*> Network::get() {
  Network* const network = started_network;
  if (network == nullptr) return fail(Code::invalid_argument, "the plugin was called before its init had succeeded");
  return network;
}

Network::Network(Engine engine, wire::Ticket ticket, std::vector<Interface> interfaces)
    : engine_(std::move(engine)),
      ticket_(std::move(ticket)),
      key_secret_(key_secret()),
      encrypted_(must_encrypt(all_variables())),
      process_(process_mark()),
      devices_(devices_for(interfaces)) {
  std::stable_partition(interfaces.begin(), interfaces.end(), [](const Interface& one) { return one.up; });
  std::ranges::transform(interfaces, std::back_inserter(handle_interfaces_), &Interface::name);
}

std::unique_ptr<Listener> Network::listen(abi::Handle& handle) {
  auto listener = std::make_unique<Listener>(engine_, mailboxes_);
  handle = make_handle(ticket_, handle_interfaces_, listener->connection());
  return listener;
}

Result<std::unique_ptr<Sender>> Network::connect(const abi::Handle& handle) {
  const Result<Invitation> parsed = parse_handle(handle, key_secret_, encrypted_);
  // Without NCCL_DEBUG, the ranks of a job whose nodes disagree might fail with only an error code.
  if (!parsed && !told_of_mismatch_.exchange(true))
    log(LogLevel::error, "the NCCL plugin cannot connect: {}", parsed.error().message);
  RY_ASSIGN(const Invitation invitation, parsed);
  const std::lock_guard lock(mutex_);
  auto attempt = attempts_.find(invitation.connection);
  if (attempt == attempts_.end()) {
    const Time now = Clock::now();
    std::erase_if(attempts_, [now](const auto& entry) { return now - entry.second.started > kForgetAttemptAfter; });
    RY_ASSIGN(Peer peer, engine_.connect_async(invitation.ticket, kConnectTimeout));
    attempt = attempts_.emplace(invitation.connection, Attempt{std::move(peer), now}).first;
  }
  auto sender = go_on(invitation.connection, attempt->second);
  if (!sender || *sender != nullptr) attempts_.erase(attempt);
  return sender;
}

// A sender is handed out only once it is connected. The listener cannot learn of a failure to connect, and the ranks
// would wait in `accept` for ever if this side did not report it here.
Result<std::unique_ptr<Sender>> Network::go_on(std::uint64_t connection, Attempt& attempt) {
  if (const Status connected = attempt.peer.wait_connected(Seconds(0)); !connected) {
    if (connected.error().code == Code::timeout) return std::unique_ptr<Sender>();
    return connected.error();
  }
  if (!attempt.sender) {
    mailboxes_.open({connection, true});
    attempt.sender = std::make_unique<Sender>(engine_, mailboxes_, connection, attempt.peer);
  }
  RY_ASSIGN(const bool greeted, attempt.sender->greet());
  return greeted ? std::move(attempt.sender) : nullptr;
}

}  // namespace railyard::nccl
