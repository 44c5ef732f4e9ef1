#include "tools/soak/ends.h"

#include <thread>

#include "base/error.h"
#include "tools/bench/pattern.h"
#include "tools/bench/storage.h"

namespace railyard::bench {
namespace {

using Step = Signal::Step;
using Interruption = Trial::Interruption;

Error out_of_turn(const Signal& signal) {
  return fail(Code::protocol, "a notification was doubled or lost: step {} of transfer {} came out of turn",
              static_cast<int>(signal.step), signal.trial);
}

}  // namespace

Trial FlowEnd::draw(std::uint64_t seed) const {
  Trial trial = Trial::draw(random_at(random_at(seed, flow_), trial_), side_.max_bytes);
  trial.params.data = side_.data;
  return trial;
}

Status FlowEnd::send(Step step, std::string descriptor) const {
  const Signal signal{step, flow_, trial_, std::move(descriptor)};
  RY_ASSIGN(const Transfer transfer, side_.conversation.peer().notify(encode(signal.to_message())));
  return finish(transfer);
}

Result<Signal> FlowEnd::next_signal() {
  RY_ASSIGN(Signal signal, mailbox_.take(side_.hang_timeout));
  ++counts_.notifications;
  if (signal.step == Step::landed && signal.trial == unannounced_) {
    unannounced_.reset();
    return next_signal();
  }
  if (signal.trial != trial_) return out_of_turn(signal);
  return signal;
}

Result<Signal> FlowEnd::expect(Step step) {
  RY_ASSIGN(Signal signal, next_signal());
  if (signal.step != step) return out_of_turn(signal);
  return signal;
}

Status FlowEnd::finish(const Transfer& transfer) const {
  Status outcome = transfer.wait(side_.hang_timeout);
  if (outcome || outcome.error().code != Code::timeout) return outcome;
  return fail(Code::timeout, "it hangs: no outcome after {:g} s", side_.hang_timeout.count());
}

Status FlowEnd::verify(const Trial& trial) const {
  RY_ASSIGN(const std::string wrong, Payload(trial.params, side_.peer_seed).check(ring_.in_use(), 1));
  return wrong.empty() ? Status() : fail(Code::protocol, "wrong data: {}", wrong);
}

Status FlowEnd::initiate_until(Time end) {
  for (; trial_ == 0 || Clock::now() < end; ++trial_) {
    const Trial trial = draw(side_.own_seed);
    if (const Status done = initiate(trial); !done) return with_context("starting " + trial.describe(), done.error());
  }
  RY_TRY(send(Step::quit));
  return ring_.check_all();
}

Result<Transfer> FlowEnd::start(const Trial& trial, const std::string& descriptor) {
  const Peer& peer = side_.conversation.peer();
  const Params& params = trial.params;
  if (params.op == Op::send) return peer.send(slice(side_.source, 0, params.size_bytes), flow_);
  const TransferOptions options{.notify = encode(Signal{Step::landed, flow_, trial_}.to_message())};
  if (params.op == Op::write) {
    return peer.write(side_.source_region, descriptor, Payload(params, side_.own_seed).spans(0), options);
  }
  RY_TRY(ring_.advance(Payload::destination_bytes(params)));
  return peer.read(ring_.region(), descriptor, Payload(params, side_.peer_seed).spans(0), options);
}

Status FlowEnd::initiate(const Trial& trial) {
  RY_TRY(send(Step::begin));
  RY_ASSIGN(const Signal ready, expect(Step::ready));
  RY_ASSIGN(const Transfer transfer, start(trial, ready.descriptor));
  if (trial.interruption == Interruption::cancel) {
    std::ignore = transfer.wait(trial.delay);
    transfer.cancel();
  }

  const Status outcome = finish(transfer);
  if (outcome) {
    counts_.bytes += trial.params.size_bytes;
  } else if (trial.interruption == Interruption::cancel && outcome.error().code == Code::cancelled &&
             !outcome.error().unfenced) {
    ++counts_.cancelled;
  } else if (trial.interruption == Interruption::revoke && outcome.error().code == Code::revoked) {
    ++counts_.revoked;
  } else {
    return outcome.error();
  }
  ++counts_.transfers;
  if (trial.params.op == Op::read) {
    if (outcome) RY_TRY(verify(trial));
    RY_TRY(ring_.rest());
  }
  RY_TRY(send(outcome ? Step::succeeded : Step::stopped));
  RY_TRY(expect(Step::checked));
  return {};
}

Status FlowEnd::serve() {
  for (;; ++trial_) {
    RY_ASSIGN(const Signal signal, next_signal());
    if (signal.step == Step::quit) return ring_.check_all();
    if (signal.step != Step::begin) return out_of_turn(signal);
    const Trial trial = draw(side_.peer_seed);
    if (const Status done = serve_trial(trial); !done) return with_context("serving " + trial.describe(), done.error());
  }
}

Status FlowEnd::serve_trial(const Trial& trial) {
  if (trial.params.op == Op::read) {
    RY_TRY(send(Step::ready, side_.source_region.descriptor()));
    return await_outcome(trial);
  }
  RY_TRY(ring_.advance(Payload::destination_bytes(trial.params)));
  if (trial.interruption == Interruption::revoke) {
    RY_ASSIGN(const Lease lease, ring_.region().lease());
    RY_TRY(send(Step::ready, lease.descriptor()));
    std::this_thread::sleep_for(trial.delay);
    lease.revoke();
    RY_TRY(ring_.rest());  // at once: whatever is still on the wire must not land
    return await_outcome(trial);
  }
  RY_TRY(trial.params.op == Op::send ? receive(trial) : send(Step::ready, ring_.region().descriptor()));
  RY_TRY(await_outcome(trial));
  return ring_.rest();
}

Status FlowEnd::receive(const Trial& trial) {
  // By turns, the message finds its receive posted, or may have to wait for it.
  const bool early = trial_ % 2 == 0;
  if (!early) RY_TRY(send(Step::ready));
  RY_ASSIGN(const Transfer transfer, side_.conversation.peer().recv(ring_.in_use(), flow_));
  if (early) RY_TRY(send(Step::ready));
  RY_TRY(finish(transfer));
  if (transfer.bytes() != trial.params.size_bytes) return fail(Code::protocol, "{} bytes came", transfer.bytes());
  return verify(trial);
}

Status FlowEnd::await_outcome(const Trial& trial) {
  bool announced = trial.params.op == Op::send;
  std::optional<Step> outcome;
  while (!outcome || (outcome == Step::succeeded && !announced)) {
    RY_ASSIGN(const Signal signal, next_signal());
    if (signal.step == Step::landed && !announced) {
      announced = true;
      if (trial.params.op == Op::write && trial.interruption != Interruption::revoke) RY_TRY(verify(trial));
    } else if ((signal.step == Step::succeeded || signal.step == Step::stopped) && !outcome) {
      outcome = signal.step;
    } else {
      return out_of_turn(signal);
    }
  }
  if (!announced) unannounced_ = trial_;
  return send(Step::checked);
}

}  // namespace railyard::bench
