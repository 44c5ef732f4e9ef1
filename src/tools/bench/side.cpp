#include "tools/bench/side.h"

#include <thread>

#include "base/error.h"
#include "tools/bench/usage.h"

namespace railyard::bench {
namespace {

Params probe_params(const Params& params) { return {.size_bytes = params.probe_bytes}; }

Error wrong_flow_count() { return fail(Code::protocol, "the two sides disagree on the number of buffers"); }

}  // namespace

std::uint64_t Side::footprint_bytes(const Params& params, Role role) {
  return params.gpus.client.size() * Flow::footprint_bytes(params, role) +
         (params.data.kind == Data::Kind::file ? params.data.file_bytes : 0);
}

Side::Side(Conversation& conversation, const Params& params, Role role, std::uint64_t token)
    : conversation_(conversation), params_(params), role_(role) {
  for (std::size_t i = 0; i < measured_flows(); ++i) parts_.emplace_back(conversation, params, role, token, i);
  if (params.probe_bytes > 0) parts_.emplace_back(conversation, probe_params(params), role, token, measured_flows());
}

Side::~Side() {
  for (Part& part : parts_) part.started_by_peer = 0;  // ends the receivers, which their futures wait for
}

Status Side::prepare() {
  const bool client = role_ == Role::client;
  const bool cuda = client ? params_.mem.client_cuda : params_.mem.server_cuda;
  const std::vector<int>& gpus = client ? params_.gpus.client : params_.gpus.server;
  Message ready{.kind = Message::Kind::ready};
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    RY_TRY(parts_[i].flow.prepare(cuda && i < gpus.size() ? gpus[i] : kHost));
    ready.descriptors.push_back(parts_[i].flow.descriptor());
  }
  return conversation_.send(ready);
}

Status Side::attach(const Message& ready) {
  if (ready.descriptors.size() != parts_.size()) return wrong_flow_count();
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    part.flow.attach(ready.descriptors[i]);
    if (!part.flow.receives()) continue;
    part.receiver = std::async(std::launch::async, [this, &part] {
      Status outcome = part.flow.receive(part.started_by_peer);
      if (!outcome) conversation_.abort(outcome.error());  // or the peer's next send would wait for ever
      return outcome;
    });
  }
  return {};
}

Result<Timing> Side::run_flows(const Quota& quota) {
  std::vector<Timing> timings(measured_flows());
  const auto run = [&](std::size_t i) { return parts_[i].flow.run(quota, timings[i]); };
  std::vector<std::future<Status>> others;
  for (std::size_t i = 1; i < timings.size(); ++i) others.push_back(std::async(std::launch::async, run, i));
  RY_TRY(run(0));
  for (std::size_t i = 1; i < timings.size(); ++i) {
    RY_TRY(others[i - 1].get());
    timings[0].merge(timings[i]);
  }
  return std::move(timings[0]);
}

Status Side::warm_up() {
  RY_TRY(run_flows({.count = params_.warmup}));
  return {};
}

Status Side::probe_until(const std::atomic<bool>& over, Timing& timing) {
  constexpr std::chrono::milliseconds kGap(5);
  do {
    RY_TRY(parts_.back().flow.run({.count = 1}, timing));
    std::this_thread::sleep_for(kGap);
  } while (!over);
  return {};
}

Result<Side::Timed> Side::run_timed() {
  Timed timed;
  std::atomic<bool> over = false;
  std::future<Status> prober;
  if (params_.probe_bytes > 0 && role_ == Role::client) {
    prober = std::async(std::launch::async, [&] { return probe_until(over, timed.probes); });
  }
  timed.start = Clock::now();
  Result<Timing> timing = run_flows(params_.seconds ? Quota{.end = timed.start + to_duration(Seconds(*params_.seconds))}
                                                    : Quota{.count = params_.iters});
  over = true;
  if (prober.valid()) RY_TRY(prober.get());
  RY_ASSIGN(timed.transfers, std::move(timing));
  return timed;
}

Status Side::answer_ping() {
  if (!params_.latency || params_.op != Op::write) return fail(Code::protocol, "a ping came in a run that has none");
  return parts_.front().flow.send_ping();
}

std::uint64_t Side::completed() const {
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < measured_flows(); ++i) total += parts_[i].flow.completed();
  return total;
}

Status Side::settle(const Message& done) {
  if (done.numbers.size() != parts_.size()) return wrong_flow_count();
  for (std::size_t i = 0; i < parts_.size(); ++i) parts_[i].started_by_peer = done.numbers[i];
  for (Part& part : parts_) {
    if (part.receiver.valid()) RY_TRY(part.receiver.get());
    RY_TRY(part.flow.drain());
  }
  return {};
}

std::vector<std::uint64_t> Side::started() const {
  std::vector<std::uint64_t> counts;
  counts.reserve(parts_.size());
  for (const Part& part : parts_) counts.push_back(part.flow.started());
  return counts;
}

Result<double> Side::idle() const {
  const double before = process_cpu_seconds();
  const Time end = Clock::now() + to_duration(Seconds(params_.idle_seconds));
  while (Clock::now() < end) {
    RY_TRY(conversation_.peer().status());
    std::this_thread::sleep_until(std::min(end, Clock::now() + std::chrono::seconds(1)));
  }
  return process_cpu_seconds() - before;
}

Result<Message> Side::conclude(double cpu_seconds) {
  Message checked{.kind = Message::Kind::checked};
  checked.usage.cpu_seconds = cpu_seconds;
  checked.usage.pinned_bytes = conversation_.engine().stats().pinned_bytes;
  RY_ASSIGN(checked.usage.idle_cpu_seconds, idle());
  for (const Part& part : parts_) {
    RY_ASSIGN(checked.text, part.flow.check(part.started_by_peer));
    if (!checked.text.empty()) break;
  }
  checked.usage.peak_rss_bytes = peak_rss_bytes();
  return checked;
}

}  // namespace railyard::bench
