#include "tools/soak/soak.h"

#include <array>
#include <deque>
#include <future>

#include "base/error.h"
#include "tools/bench/flow.h"
#include "tools/bench/pattern.h"
#include "tools/bench/run.h"
#include "tools/bench/storage.h"
#include "tools/bench/usage.h"
#include "tools/bench/watch.h"
#include "tools/soak/ends.h"

namespace railyard::bench {
namespace {

constexpr double kLeastJudgedSeconds = 30;
constexpr std::uint64_t kRssAllowanceBytes = 16 * kMiB;
constexpr std::uint64_t kDescriptorAllowance = 8;
/// A transfer hangs if it outlasts the peer timeout by this much.
constexpr Seconds kHangMargin(30);

auto tally_fields(SoakTally& tally) {
  return std::array{&tally.transfers,         &tally.bytes,           &tally.cancelled,       &tally.revoked,
                    &tally.notifications,     &tally.rail_failures,   &tally.rss_bytes.early, &tally.rss_bytes.late,
                    &tally.descriptors.early, &tally.descriptors.late};
}

Status judge_growth(const SoakTally& tally) {
  if (tally.rss_bytes.exceeds(kRssAllowanceBytes)) {
    return fail(Code::system, "resident memory grew from {} to {}", format_size(tally.rss_bytes.early),
                format_size(tally.rss_bytes.late));
  }
  if (tally.descriptors.exceeds(kDescriptorAllowance)) {
    return fail(Code::system, "open descriptors grew from {} to {}", tally.descriptors.early, tally.descriptors.late);
  }
  return {};
}

/// One process's half. The thread that calls run() hands the peer's signals to the flows, which have a thread each.
class SoakRun {
 public:
  SoakRun(Conversation& conversation, const Message& start, Role role, const Observer& observer)
      : conversation_(conversation), params_(start.params), token_(start.token), role_(role), observer_(observer) {}

  Result<SoakReport> run() {
    RY_TRY(prepare());
    RY_TRY(conversation_.send({.kind = Message::Kind::ready}));
    if (role_ == Role::server) RY_TRY(conversation_.expect(Message::Kind::ready));

    start_ = Clock::now();
    std::vector<std::future<Status>> flows;
    const Time end = start_ + to_duration(Seconds(planned_seconds()));
    for (FlowEnd& flow : initiators_)
      flows.push_back(std::async(std::launch::async, [&] { return flow.initiate_until(end); }));
    for (FlowEnd& flow : targets_) flows.push_back(std::async(std::launch::async, [&] { return flow.serve(); }));
    if (const Status outcome = dispatch(flows); !outcome) {
      const Error error = conversation_.give_up(outcome.error());  // which ends the flows' transfers
      for (FlowEnd& flow : initiators_) flow.mailbox().close();
      for (FlowEnd& flow : targets_) flow.mailbox().close();
      flows.clear();
      return error;
    }
    return conclude();
  }

 private:
  double planned_seconds() const { return params_.seconds.value_or(0); }

  Status prepare() {
    const bool client = role_ == Role::client;
    const bool cuda = client ? params_.mem.client_cuda : params_.mem.server_cuda;
    const int device = cuda ? (client ? params_.gpus.client : params_.gpus.server).front() : kHost;
    const std::uint64_t own_seed = random_at(token_, client ? 0 : 1);
    const std::uint64_t peer_seed = random_at(token_, client ? 1 : 0);
    const Params largest{.size_bytes = params_.size_bytes, .data = params_.data};
    RY_ASSIGN(const Buffer source, allocate(Payload::source_bytes(largest), device));
    RY_TRY(Payload(largest, own_seed).fill_source(source));
    RY_ASSIGN(const Region region, conversation_.engine().register_memory(source, Access::read));
    const Seconds hang = params_.engine.peer_timeout.value_or(Seconds(10)) + kHangMargin;
    side_.emplace(
        SoakSetup{conversation_, params_.size_bytes, hang, own_seed, peer_seed, source, region, params_.data});

    for (std::uint64_t flow = 0; flow < params_.inflight; ++flow) {
      for (auto* ends : {&initiators_, &targets_}) {
        RY_ASSIGN(Ring ring, Ring::make(conversation_.engine(), largest, device, peer_seed));
        ends->emplace_back(*side_, counts_, flow, std::move(ring));
      }
    }
    return {};
  }

  /// Until every flow has ended, or one has failed.
  Status dispatch(std::vector<std::future<Status>>& flows) {
    for (Time next_look = start_; !flows.empty();) {
      RY_ASSIGN(const auto message, conversation_.poll());
      if (message) RY_TRY(deliver(*message));
      if (Clock::now() < next_look) continue;
      next_look = Clock::now() + std::chrono::milliseconds(100);
      for (auto& flow : flows) {
        if (flow.wait_for(Seconds(0)) == std::future_status::ready) RY_TRY(flow.get());
      }
      std::erase_if(flows, [](const auto& flow) { return !flow.valid(); });
      sample();
    }
    return {};
  }

  Status deliver(const Message& message) {
    if (message.kind == Message::Kind::checked) {
      peer_tally_ = message;
      return {};
    }
    RY_ASSIGN(Signal signal, Signal::from_message(message));
    if (signal.flow >= params_.inflight) return fail(Code::protocol, "the peer named flow {}", signal.flow);
    const bool answer = signal.step == Signal::Step::ready || signal.step == Signal::Step::checked;
    Mailbox& mailbox = (answer ? initiators_ : targets_)[signal.flow].mailbox();
    mailbox.put(std::move(signal));
    return {};
  }

  void sample() {
    const double seconds = to_seconds(Clock::now() - start_);
    const double fraction = seconds / planned_seconds();
    tally_.rss_bytes.add(fraction, rss_bytes());
    tally_.descriptors.add(fraction, open_descriptors());
    for (const RailChange& change : take_rail_changes(conversation_, seconds)) {
      if (change.state == "down") ++tally_.rail_failures;
      if (observer_.on_note) observer_.on_note(describe(change));
    }
    if (!observer_.on_progress || seconds < reported_at_ + 1) return;
    const std::uint64_t bytes = counts_.bytes;
    observer_.on_progress({fraction, static_cast<double>(bytes - reported_bytes_) / (seconds - reported_at_) / 1e9});
    reported_at_ = seconds;
    reported_bytes_ = bytes;
  }

  Result<SoakReport> conclude() {
    tally_.transfers = counts_.transfers;
    tally_.bytes = counts_.bytes;
    tally_.cancelled = counts_.cancelled;
    tally_.revoked = counts_.revoked;
    tally_.notifications = counts_.notifications;
    SoakReport report{to_seconds(Clock::now() - start_), conversation_.peer().stats(),
                      planned_seconds() >= kLeastJudgedSeconds, tally_};
    if (report.growth_judged) RY_TRY(judge_growth(tally_));

    Message own{.kind = Message::Kind::checked};
    for (const std::uint64_t* field : tally_fields(tally_)) own.numbers.push_back(*field);
    std::ignore = conversation_.send(own);  // the peer may close as soon as it has this
    if (!peer_tally_) {
      RY_ASSIGN(peer_tally_, conversation_.expect(Message::Kind::checked));
    }
    const auto fields = tally_fields(report.server);
    if (peer_tally_->numbers.size() != fields.size()) return fail(Code::protocol, "the peer's tally is malformed");
    for (std::size_t i = 0; i < fields.size(); ++i) *fields[i] = peer_tally_->numbers[i];
    return report;
  }

  Conversation& conversation_;
  Params params_;
  std::uint64_t token_;
  Role role_;
  const Observer& observer_;
  std::optional<SoakSetup> side_;
  SoakCounts counts_;
  std::deque<FlowEnd> initiators_;
  std::deque<FlowEnd> targets_;
  Time start_;
  SoakTally tally_;
  std::optional<Message> peer_tally_;
  double reported_at_ = 0;
  std::uint64_t reported_bytes_ = 0;
};

}  // namespace

Result<SoakReport> soak(const Target& target, Params params, std::uint64_t seed, const Observer& observer) {
  params.soak = true;
  SoakReport report;
  const Message request{.kind = Message::Kind::request, .params = std::move(params), .token = seed};
  RY_TRY(with_run(target, request, observer, [&](Call& call, const Message& start) -> Status {
    RY_ASSIGN(report, SoakRun(call.conversation, start, Role::client, observer).run());
    return {};
  }));
  return report;
}

Status serve_soak(Conversation& conversation, const Message& start) {
  RY_TRY(SoakRun(conversation, start, Role::server, {}).run());
  return {};
}

std::uint64_t soak_footprint_bytes(const Params& params) {
  const Params largest{.size_bytes = params.size_bytes};
  return Payload::source_bytes(largest) + 2 * params.inflight * Ring::kBuffers * Payload::destination_bytes(largest);
}

}  // namespace railyard::bench
