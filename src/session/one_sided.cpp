#include "session/one_sided.h"

#include "base/error.h"
#include "base/headroom.h"

namespace railyard::engine {
namespace {

bool has_small_blocks(const Operation& operation) {
  constexpr std::uint64_t kFewBlocks = 16;
  // Between GPUs a kernel packs them, which is cheaper than a CPU.
  const bool on_gpus = operation.local->layout().device() != kHost && operation.remote_device != kHost;
  const std::uint64_t small_block_bytes = on_gpus ? 16384 : 4096;
  std::uint64_t blocks = 0;
  for (const Span& span : operation.spans) blocks += span.count;
  return blocks > kFewBlocks && operation.bytes / blocks < small_block_bytes;
}

}  // namespace

void OneSided::start(Ledger::Entry& entry) {
  Ledger::advance(entry, State::ready);
  if (!entry.operation.blocked) resume(entry);
}

void OneSided::resume(Ledger::Entry& entry) {
  const Operation& operation = entry.operation;
  const bool pull = operation.kind == Operation::Kind::read;
  // A read of no parts asks whether the peer still holds this session. An empty Credit is only acknowledged.
  if (pull && !operation.local && !operation.notify) return ledger_.commit(entry, wire::Credit{});
  if (operation.bytes == 0) return moved(entry, {});
  const schedule::Path path{.local_device = operation.local->layout().device(),
                            .local_numa = operation.local->layout().numa(),
                            .remote_device = operation.remote_device,
                            .pull = pull,
                            .small_blocks = pull && has_small_blocks(operation)};
  pull && !jobs_.has_route(path) ? request(entry) : start_job(entry, path);
}

void OneSided::start_job(Ledger::Entry& entry, const schedule::Path& path) {
  Operation& operation = entry.operation;
  JobTarget target{operation.local, operation.remote, path};
  if (!path.pull && operation.notify && operation.notify->size() <= wire::kMaxRidingNotificationBytes) {
    target.rider = wire::Notify{*operation.notify, operation.id};
  }
  const auto done = [this, &entry](Jobs::Outcome outcome) {
    Status& status = outcome.status;
    if (outcome.rider_delivered) {
      entry.reserved_notification.reset();
      return ledger_.finish(entry.operation.id, {});
    }
    // The one-sided rails have failed or cannot reach the memory, so the peer is asked to write.
    if (entry.operation.kind == Operation::Kind::read && !status && status.error().code == Code::unavailable &&
        !status.error().unfenced) {
      if (!entry.stopped) return request(entry);
      status = *entry.stopped;
    }
    moved(entry, std::move(status));
  };
  Ledger::advance(entry, State::moving);
  entry.job =
      jobs_.start(std::move(target), path.pull ? operation.spans : std::move(operation.spans), operation.bytes, done);
}

void OneSided::request(Ledger::Entry& entry) {
  Operation& operation = entry.operation;
  std::vector<memory::Extent> view;
  std::vector<memory::Extent> extents;
  schedule::one_side(operation.spans, schedule::Side::local, view);
  schedule::one_side(std::exchange(operation.spans, {}), schedule::Side::remote, extents);

  Ledger::advance(entry, State::receiving);
  keys_.open(operation.id, std::make_shared<memory::Grant>(operation.local, Access::write, std::move(view)));
  wire::Pull pull = keys_.expect(operation.id);
  pull.source = operation.remote;
  for (std::span<const memory::Extent> left(extents); !left.empty();) {
    const auto part = left.first(std::min(left.size(), wire::kMaxPullExtents));
    left = left.subspan(part.size());
    pull.extents.assign(part.begin(), part.end());
    pull.more = !left.empty();
    context_.stream.send(pull);
  }
}

void OneSided::stop(Ledger::Entry& entry, const Error& why) {
  const OperationId id = entry.operation.id;
  if (entry.state == State::moving) return jobs_.abort(entry.job, why);
  if (entry.state != State::receiving) return ledger_.finish(id, why);
  if (keys_.close(id, why)) context_.stream.send(wire::StopPull{id});
}

void OneSided::moved(Ledger::Entry& entry, Status outcome) {
  const OperationId id = entry.operation.id;
  if (!outcome || !entry.operation.notify) return ledger_.finish(id, std::move(outcome));
  if (entry.stopped) return ledger_.finish(id, *entry.stopped);
  entry.reserved_notification.reset();
  ledger_.commit(entry, wire::Notify{*std::move(entry.operation.notify), id});
}

bool OneSided::deliver(std::string message) {
  if (!has_headroom(sizeof(wire::Notify) + message.size()) || !credits_.notification_arrived(message.size()))
    return false;
  context_.io.notification(std::move(message));
  return true;
}

void OneSided::on(wire::Notify& message) {
  const std::size_t bytes = message.message.size();
  if (deliver(std::move(message.message)) || !credits_.notification_arrived(bytes)) return;
  credits_.notifications_taken(1, bytes);
  context_.stream.object(wire::Decline{message.send, out_of_memory()});
}

// The Notified goes before any ChannelClosed, so the sender knows not to send this chunk again if its verdict is lost.
wire::Verdict OneSided::deliver_rider(wire::Notify notification) {
  if (context_.fatal) return Code::peer_lost;
  if (!deliver(std::move(notification.message))) return Code::limit;
  context_.stream.object(wire::Notified{notification.send});
  return {};
}

void OneSided::on(const wire::Notified& message) {
  const Ledger::Entry* entry = ledger_.find(message.send);
  if (entry != nullptr && entry->state == State::moving) jobs_.rider_delivered(entry->job);
}

void OneSided::on(const wire::Pull& pull) {
  const auto grant = context_.keys.find(std::get<memory::Key>(pull.source), Access::read);
  if (grant) context_.io.discard(*grant);
  if (!request_.refusal) {
    if (const Status taken = grant ? extend_request(pull.extents) : grant.error(); !taken)
      request_ = {.refusal = taken.error()};
  }
  if (pull.more) return;
  if (served_.contains(pull.id)) return context_.broke_protocol("it began one read twice");
  Request request = std::exchange(request_, {});
  const Status served = request.refusal ? *request.refusal : serve(pull, *grant, std::move(request.spans));
  if (!served) context_.stream.send(wire::Finish{pull.id, served.error()});
}

Status OneSided::extend_request(std::span<const memory::Extent> extents) {
  constexpr std::size_t kJobBytes = 512;
  std::vector<Span>& spans = request_.spans;
  const std::size_t count = spans.size() + extents.size();
  if (count > limits::kSpans) return fail(Code::limit, "a read has at most {} spans", limits::kSpans);
  if (count > spans.capacity()) {
    const std::size_t capacity = std::clamp(2 * spans.capacity(), count, limits::kSpans);
    if (!has_headroom(kJobBytes + capacity * sizeof(Span))) return out_of_memory();
    spans.reserve(capacity);
  }
  for (const memory::Extent& extent : extents) {
    spans.push_back({extent.offset, request_.bytes, extent.bytes, extent.count, extent.stride, extent.bytes});
    request_.bytes += extent.bytes * extent.count;  // check_and_merge() catches an overflow, at the span that causes it
  }
  return {};
}

Status OneSided::serve(const wire::Pull& pull, std::shared_ptr<memory::Grant> grant, std::vector<Span> spans) {
  const std::size_t count = spans.size();
  // Twice the peer's own limits, since it stops counting a cancelled read before this side does.
  if (served_.size() >= 2 * limits::kTransfers || served_spans_ + count > 2 * limits::kQueuedSpans) {
    return fail(Code::queue_full, "too many reads are being served");
  }
  RY_ASSIGN(const std::uint64_t bytes, schedule::check_and_merge(spans, grant->bytes(), UINT64_MAX));

  const schedule::Path path{.local_device = grant->layout().device(),
                            .local_numa = grant->layout().numa(),
                            .remote_device = pull.landing_device,
                            .into_view = true};
  served_spans_ += count;
  const auto done = [this, id = pull.id, count](const Jobs::Outcome& ended) {
    const Status& outcome = ended.status;
    served_.erase(id);
    served_spans_ -= count;
    context_.stream.send(wire::Finish{id, outcome ? std::nullopt : std::optional(outcome.error())});
  };
  served_[pull.id] = jobs_.start({std::move(grant), pull.landing, path}, std::move(spans), bytes, done);
  return {};
}

void OneSided::on(const wire::StopPull& message) {
  if (const auto found = served_.find(message.id); found != served_.end()) {
    jobs_.abort(found->second, {Code::cancelled, "the reader has stopped"});
  }
}

}  // namespace railyard::engine
