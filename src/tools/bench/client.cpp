#include "tools/bench/client.h"

#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "tools/bench/nic_checks.h"
#include "tools/bench/pattern.h"
#include "tools/bench/run.h"
#include "tools/bench/side.h"
#include "tools/bench/usage.h"
#include "tools/bench/watch.h"

namespace railyard::bench {
namespace {

using namespace std::chrono_literals;

void record_timing(Measurement& m, const Side::Timed& timed, const Message& server_done) {
  const Params& params = m.params;
  const Timing& timing = timed.transfers;
  Time previous = timed.start;
  for (const Time completion : timing.completions) {
    m.iterations.push_back(to_seconds(completion - std::exchange(previous, completion)));
  }
  m.transfers = timing.transfers;
  if (params.both_ways || params.latency) {
    for (std::size_t flow = 0; flow < params.gpus.client.size(); ++flow) {
      m.transfers += server_done.numbers[flow] - std::min(server_done.numbers[flow], params.warmup);
    }
  }
  m.bytes = m.transfers * params.size_bytes;
  m.seconds = std::max(to_seconds(timing.end - timed.start), server_done.seconds);
  m.gbytes_per_s = static_cast<double>(m.bytes) / m.seconds / 1e9;

  m.latency_us = timing.latency.percentiles();
  if (params.latency) m.latency_us = {m.latency_us.p50 / 2, m.latency_us.p99 / 2, m.latency_us.max / 2};
  m.post_us = timing.post.percentiles();
  if (params.probe_bytes > 0) m.probe_us = timed.probes.latency.percentiles();
}

/// Returns the CPU seconds that it took.
Result<double> run_timed_part(Conversation& conversation, Side& side, const Observer& observer, Measurement& m) {
  const Params& params = m.params;
  const auto fraction = [&, began = Clock::now(), before = side.completed()] {
    if (params.seconds) return to_seconds(Clock::now() - began) / *params.seconds;
    return static_cast<double>(side.completed() - before) /
           static_cast<double>(params.iters * params.gpus.client.size());
  };
  const diagnose::Snapshot counters = diagnose::read_counters();
  Watch watch(conversation, params.latency ? 100ms : 10ms, observer, fraction);
  RY_TRY(conversation.send({.kind = Message::Kind::go}));

  const double cpu_before = process_cpu_seconds();
  RY_ASSIGN(const Side::Timed timed, side.run_timed());
  RY_TRY(conversation.send({.kind = Message::Kind::done, .numbers = side.started()}));
  RY_ASSIGN(const Message done, conversation.expect(Message::Kind::done));
  const double cpu_seconds = process_cpu_seconds() - cpu_before;
  RY_TRY(side.settle(done));

  watch.finish(m);
  record_timing(m, timed, done);
  check_nics(m, diagnose::traffic_between(counters, diagnose::read_counters()), gpu_links_gbytes_per_s(params));
  return cpu_seconds;
}

/// Returns the server's `ready`.
Result<Message> send_file(Conversation& conversation, const std::string& file) {
  const Buffer buffer{.data = const_cast<char*>(file.data()), .bytes = file.size(), .read_only = true};
  RY_ASSIGN(const Transfer transfer, conversation.peer().send(buffer, kFileTag));
  RY_TRY(transfer.wait());
  return conversation.expect(Message::Kind::ready);
}

Result<Measurement> run_as_client(Call& call, const Message& start, const Observer& observer,
                                  const std::function<bool(const Measurement&)>& will_return) {
  Conversation& conversation = call.conversation;
  Measurement m{.params = start.params, .server = conversation.peer().name()};
  m.connect_seconds = to_seconds(call.connecting);

  if (m.params.data.file) {
    if (call.answer.kind != Message::Kind::send_file)
      return fail(Code::version, "the server takes no --data-file: use the same release on both sides");
    RY_ASSIGN(call.answer, send_file(conversation, *m.params.data.file));
  }
  Side side(conversation, m.params, Role::client, start.token);
  RY_TRY(side.prepare());
  RY_TRY(side.attach(call.answer));
  RY_TRY(side.warm_up());
  if (m.params.both_ways) RY_TRY(conversation.expect(Message::Kind::go));
  RY_ASSIGN(const double cpu_seconds, run_timed_part(conversation, side, observer, m));

  RY_ASSIGN(Message here, side.conclude(cpu_seconds));
  here.more = will_return && will_return(m);
  RY_ASSIGN(const Message there, conversation.expect(Message::Kind::checked));
  std::ignore = conversation.send(here);  // the server may close as soon as it has this
  m.client = here.usage;
  m.server_usage = there.usage;
  if (!there.text.empty()) m.mismatch = "at the server, " + there.text;
  if (!here.text.empty()) m.mismatch = "at the client, " + here.text;
  m.verified = m.mismatch.empty();
  return m;
}

}  // namespace

Result<Measurement> measure(const Target& target, const Params& params, const Observer& observer,
                            const std::function<bool(const Measurement&)>& will_return) {
  Measurement measured;
  const Message request{.kind = Message::Kind::request, .params = params, .token = random_id()};
  RY_TRY(with_run(target, request, observer, [&](Call& call, const Message& start) -> Status {
    RY_ASSIGN(measured, run_as_client(call, start, observer, will_return));
    return {};
  }));
  return measured;
}

Status ask(const Target& target, std::string_view request,
           const std::function<Status(Conversation&, const Message&)>& converse, Seconds timeout) {
  RY_ASSIGN(const Engine engine, create_client_engine(target, {.transport = "tcp"}));
  const Message greeting{.kind = Message::Kind::other, .text = std::string(request)};
  RY_ASSIGN(Call call, dial(engine, target, greeting, {timeout, timeout}, {}));
  return converse(call.conversation, call.answer);
}

}  // namespace railyard::bench
