#include "tools/bench/server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/host_port.h"
#include "base/random.h"
#include "tools/bench/gpus.h"
#include "tools/bench/side.h"
#include "tools/bench/usage.h"
#include "tools/soak/soak.h"

namespace railyard::bench {
namespace {

/// How long the server waits for a client that has said it will come back.
constexpr Seconds kReturnTimeout(10);

/// Answers pings, and runs this side's own transfers, until the client is done. Returns the CPU seconds since `go`.
Result<double> follow_client(Conversation& conversation, Side& side, const Params& params) {
  double cpu_before = 0;
  double seconds = 0;
  RY_ASSIGN(Message message, conversation.receive());
  while (message.kind != Message::Kind::done) {
    if (message.kind == Message::Kind::ping) {
      RY_TRY(side.answer_ping());
    } else if (message.kind == Message::Kind::go) {
      cpu_before = process_cpu_seconds();
      if (params.both_ways) {
        RY_ASSIGN(const Side::Timed timed, side.run_timed());
        seconds = to_seconds(timed.transfers.end - timed.start);
      }
    } else {
      return fail(Code::protocol, "the client sent message {} during the run", static_cast<int>(message.kind));
    }
    RY_ASSIGN(message, conversation.receive());
  }
  const double cpu_seconds = process_cpu_seconds() - cpu_before;
  RY_TRY(side.settle(message));
  RY_TRY(conversation.send({.kind = Message::Kind::done, .numbers = side.started(), .seconds = seconds}));
  return cpu_seconds;
}

Status receive_file(Conversation& conversation, Data& data) {
  const auto file = std::make_shared<std::string>(data.file_bytes, '\0');
  RY_ASSIGN(const Transfer transfer,
            conversation.peer().recv({.data = file->data(), .bytes = file->size(), .owner = file}, kFileTag));
  RY_TRY(conversation.send({.kind = Message::Kind::send_file}));
  RY_TRY(transfer.wait());
  data.file = file;
  return {};
}

/// Returns the client's `checked`, with the first wrong byte on either side as its text.
Result<Message> run_as_server(Conversation& conversation, Message start) {
  if (start.params.data.kind == Data::Kind::file) RY_TRY(receive_file(conversation, start.params.data));
  Side side(conversation, start.params, Role::server, start.token);
  RY_TRY(side.prepare());
  RY_ASSIGN(const Message ready, conversation.expect(Message::Kind::ready));
  RY_TRY(side.attach(ready));
  if (start.params.both_ways) {
    RY_TRY(side.warm_up());
    RY_TRY(conversation.send({.kind = Message::Kind::go}));
  }
  RY_ASSIGN(const double cpu_seconds, follow_client(conversation, side, start.params));
  RY_ASSIGN(const Message here, side.conclude(cpu_seconds));
  std::ignore = conversation.send(here);  // the client's own `checked` shows that this arrived
  RY_ASSIGN(Message there, conversation.expect(Message::Kind::checked));
  if (!here.text.empty()) there.text = here.text;
  return there;
}

/// The thread that calls run() owns it.
class Server {
 public:
  explicit Server(const ServerOptions& options) : options_(options), port_(options.port) {}

  Status run() {
    for (bool first = true;; first = false) {
      RY_ASSIGN(const Engine listener, listen({.transport = "tcp"}, port_));
      port_ = listener.port();
      if (first && options_.on_listening) options_.on_listening(port_, open());

      const bool awaited = options_.once && !first;
      RY_ASSIGN(const auto caller,
                await_caller(listener, deadline_after(Clock::now(), awaited ? Timeout(kReturnTimeout) : Timeout())));
      if (!caller) return {};
      const std::string name = caller->peer.name();
      more_ = false;
      Status outcome = serve_caller(listener, *caller);
      if (options_.on_served) options_.on_served(name, outcome);
      if (options_.once && !(outcome && more_)) return outcome;
    }
  }

 private:
  bool open() const { return options_.key == kOpenKey; }

  Result<Engine> listen(Config config, std::uint16_t port) const {
    config.key = options_.key;
    config.listen = format_host_port(options_.host, port);
    return Engine::create(config);
  }

  /// The first message from anyone, or nothing if the server is to stop.
  Result<std::optional<Notification>> await_caller(const Engine& listener, Time deadline) const {
    while (options_.stop == nullptr || !*options_.stop) {
      RY_ASSIGN(const auto arrived, listener.notifications(Seconds(0.1)));
      // Any other callers dial again when this engine closes.
      if (!arrived.empty()) return std::optional(arrived.front());
      if (Clock::now() >= deadline) return fail(Code::timeout, "the client did not come back for its next run");
      std::ignore = listener.events();
    }
    return std::optional<Notification>();
  }

  Status serve_caller(const Engine& listener, const Notification& caller) {
    Conversation conversation(listener, caller.peer);
    const auto refuse = [&](const Error& error) {
      conversation.abort(error);
      return error;
    };
    const Result<Message> request = decode(caller.message);
    if (!request) return refuse(request.error());
    if (request->kind == Message::Kind::other && options_.on_other) {
      const Status outcome = options_.on_other(conversation, request->text, open());
      return outcome ? outcome : refuse(outcome.error());
    }
    if (request->kind != Message::Kind::request) return refuse(fail(Code::unavailable, "this server runs only bench"));

    const Result<int> gpus = admit(request->params);
    if (!gpus) return refuse(gpus.error());
    const Result<Config> config = usable_config(request->params.engine);
    if (!config) return refuse(config.error());
    RY_TRY(conversation.send({.kind = Message::Kind::accepted, .numbers = {static_cast<std::uint64_t>(*gpus)}}));
    listener.close();
    return serve_run(*config, request->token);
  }

  /// Returns the number of GPUs.
  Result<int> admit(const Params& params) const {
    RY_TRY(check(params));
    const std::uint64_t most = options_.max_bytes.value_or(open() ? kOpenMaxBytes : UINT64_MAX);
    const std::uint64_t wanted =
        params.soak ? soak_footprint_bytes(params) : Side::footprint_bytes(params, Role::server);
    if (wanted > most) {
      return fail(Code::limit, "the run needs {} of buffers, and this server allows {}; see its --max-memory",
                  format_size(wanted), format_size(most));
    }
    return count_gpus(params, Role::server);
  }

  /// Tries the settings on another port, while the client can still be told what is wrong. The client's NIC names
  /// need not exist here.
  Result<Config> usable_config(Config config) const {
    Result<Engine> trial = listen(config, 0);
    if (!trial && config.rails) {
      config.rails.reset();
      trial = listen(config, 0);
    }
    RY_TRY(trial);
    return config;
  }

  Status serve_run(const Config& config, std::uint64_t token) {
    RY_ASSIGN(const Engine engine, listen(config, port_));
    for (const Time deadline = Clock::now() + to_duration(kReturnTimeout); Clock::now() < deadline;) {
      RY_ASSIGN(const auto arrived, engine.notifications(Seconds(0.1)));
      for (const Notification& notification : arrived) {
        Conversation conversation(engine, notification.peer);
        const Result<Message> start = decode(notification.message);
        if (start && start->kind == Message::Kind::start && start->token == token) {
          const Status outcome = converse(conversation, *start);
          return outcome ? outcome : conversation.give_up(outcome.error());
        }
        std::ignore = notification.peer.notify(encode({.kind = Message::Kind::busy}));
      }
    }
    return fail(Code::timeout, "the client asked for a run, and did not start it");
  }

  Status converse(Conversation& conversation, const Message& start) {
    RY_TRY(admit(start.params));
    if (start.params.soak) return serve_soak(conversation, start);
    RY_ASSIGN(const Message checked, run_as_server(conversation, start));
    more_ = checked.more;
    return checked.text.empty() ? Status() : fail(Code::protocol, "wrong data: {}", checked.text);
  }

  const ServerOptions& options_;
  std::uint16_t port_;
  bool more_ = false;
};

}  // namespace

std::string make_up_key() { return fmt::format("{:016x}{:016x}", random_id(), random_id()); }

Status serve(const ServerOptions& options) { return Server(options).run(); }

}  // namespace railyard::bench
