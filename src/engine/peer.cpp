// Peer's calls: each checks its arguments, and hands an Operation to the peer's session.
#include "railyard/peer.h"

#include "base/error.h"
#include "base/units.h"
#include "datapath/gpu_tasks.h"
#include "engine/peer/peer_state.h"
#include "engine/transfer_state.h"

namespace railyard {
namespace {

using engine::Operation;
using PeerPtr = std::shared_ptr<engine::PeerState>;

Result<std::unique_ptr<memory::StreamMark>> mark_stream(engine::Core& core, const Operation& operation,
                                                        const TransferOptions& options) {
  if (operation.bytes == 0 || operation.local->layout().device() == kHost) return std::unique_ptr<memory::StreamMark>();
  RY_ASSIGN(memory::Device* const device, core.staging.prepare(operation.local->layout().device()));
  if (!options.follow_stream) return std::unique_ptr<memory::StreamMark>();
  return device->mark(options.stream);
}

Status check_notification(const TransferOptions& options) {
  if (!options.notify || options.notify->size() <= limits::kNotificationBytes) return {};
  return fail(Code::limit, "a notification has at most {}, not {} bytes", format_size(limits::kNotificationBytes),
              options.notify->size());
}

Result<Transfer> start_transfer(const PeerPtr& peer, Operation operation, const TransferOptions& options,
                                std::shared_ptr<engine::RegionState> region = nullptr, bool is_part = false) {
  engine::Core& core = peer->core();
  RY_TRY(check_notification(options));
  RY_ASSIGN(auto mark, mark_stream(core, operation, options));
  const engine::OperationId id = operation.id = ++core.last_operation;
  operation.notify = options.notify;
  operation.deadline = options.deadline;
  operation.blocked |= mark != nullptr;

  if (options.post_event) RY_TRY(core.inbox.reserve_event());
  auto transfer = std::make_shared<engine::TransferState>(peer, operation, std::move(region), options.post_event);
  if (is_part) transfer->mark_as_part();
  operation.handle = transfer;
  if (const Status taken = peer->submit(std::move(operation)); !taken) {
    if (options.post_event) core.inbox.unreserve_event();
    return taken.error();
  }
  if (const Status watched = mark ? core.workers.run(make_mark_task(peer, id, std::move(mark))) : Status(); !watched) {
    peer->with_session([&](engine::Session& session) { session.release(id, watched); });
  }
  return Transfer(std::move(transfer));
}

Result<Operation> check_one_sided(const PeerPtr& peer, Operation::Kind kind, const engine::RegionState& local,
                                  std::string_view remote, std::vector<Span> spans) {
  RY_TRY(peer->core().check_process());
  if (local.core.get() != &peer->core()) return fail(Code::invalid_argument, "the region belongs to another engine");
  if (peer->core().closed()) return fail(Code::closed, "the engine is closed");
  if (local.grant->revoked()) return fail(Code::revoked, "the local region is closed");
  RY_ASSIGN(const wire::Descriptor target, wire::parse_descriptor(remote));
  const bool writing = kind == Operation::Kind::write;
  if ((static_cast<int>(target.access) & static_cast<int>(writing ? Access::write : Access::read)) == 0) {
    return fail(Code::access_denied, "the peer's region may not be {}", writing ? "written" : "read");
  }
  if (!writing && local.grant->layout().read_only()) {
    return fail(Code::invalid_argument, "a read cannot fill a read-only buffer");
  }
  RY_ASSIGN(const std::uint64_t bytes, schedule::check_and_merge(spans, local.grant->bytes(), target.bytes));
  return Operation{.kind = kind,
                   .local = local.grant,
                   .remote = target.key,
                   .remote_incarnation = target.incarnation,
                   .remote_device = target.device,
                   .spans = std::move(spans),
                   .bytes = bytes};
}

Result<Transfer> start_one_sided(const PeerPtr& peer, Operation::Kind kind,
                                 const std::shared_ptr<engine::RegionState>& local, std::string_view remote,
                                 std::vector<Span> spans, const TransferOptions& options) {
  RY_ASSIGN(Operation operation, check_one_sided(peer, kind, *local, remote, std::move(spans)));
  return start_transfer(peer, std::move(operation), options, local);
}

// Releases a blocked notification once all of `after` have succeeded, or with the first failure.
void release_after(const PeerPtr& peer, const Transfer& notification, const std::vector<Transfer>& after) {
  const auto unfinished = std::make_shared<std::atomic<std::size_t>>(after.size());
  for (const Transfer& earlier : after) {
    engine::TransferState::of(earlier).then([peer, id = notification.id(), unfinished](Status outcome) {
      if (outcome && --*unfinished > 0) return;
      if (!outcome)
        outcome = Error{outcome.error().code, outcome.error().message};  // The notification itself is fenced.
      peer->with_session([&](engine::Session& session) { session.release(id, outcome); });
    });
  }
}

// Stands for a part that could not be started after others had been.
Transfer failed_part(const PeerPtr& peer, const Error& why) {
  const auto state = std::make_shared<engine::TransferState>(peer, Operation(), nullptr, false);
  state->complete(why, 0);
  return Transfer(state);
}

Result<Transfer> start_message(const PeerPtr& peer, Operation::Kind kind, Buffer buffer, std::uint64_t tag,
                               const TransferOptions& options) {
  const bool receiving = kind == Operation::Kind::recv;
  if (options.notify) return fail(Code::invalid_argument, "only a write or a read can carry a notification");
  if (receiving && buffer.read_only) return fail(Code::invalid_argument, "a receive cannot fill a read-only buffer");
  std::vector<Buffer> buffers;
  buffers.push_back(std::move(buffer));
  RY_ASSIGN(auto layout, peer->core().adopt(std::move(buffers)));
  layout->set_single_use();
  Operation operation{.kind = kind, .bytes = layout->bytes(), .tag = tag};
  operation.local = std::make_shared<memory::Grant>(std::move(layout), receiving ? Access::write : Access::none);
  return start_transfer(peer, std::move(operation), options);
}

}  // namespace

Result<Transfer> Peer::write(const Region& local, std::string_view remote, std::vector<Span> spans,
                             const TransferOptions& options) const {
  return start_one_sided(state_, Operation::Kind::write, local.state_, remote, std::move(spans), options);
}

Result<Transfer> Peer::write(const Region& local, std::string_view remote, const TransferOptions& options) const {
  return write(local, remote, {Span{0, 0, local.bytes()}}, options);
}

Result<Transfer> Peer::read(const Region& local, std::string_view remote, std::vector<Span> spans,
                            const TransferOptions& options) const {
  return start_one_sided(state_, Operation::Kind::read, local.state_, remote, std::move(spans), options);
}

Result<Transfer> Peer::read(const Region& local, std::string_view remote, const TransferOptions& options) const {
  return read(local, remote, {Span{0, 0, local.bytes()}}, options);
}

Result<Transfer> Peer::send(Buffer message, std::uint64_t tag, const TransferOptions& options) const {
  return start_message(state_, Operation::Kind::send, std::move(message), tag, options);
}

Result<Transfer> Peer::recv(Buffer into, std::uint64_t tag, const TransferOptions& options) const {
  return start_message(state_, Operation::Kind::recv, std::move(into), tag, options);
}

Result<Transfer> Peer::write(std::vector<Part> parts, const TransferOptions& options) const {
  return start_parts(true, std::move(parts), options);
}

Result<Transfer> Peer::read(std::vector<Part> parts, const TransferOptions& options) const {
  return start_parts(false, std::move(parts), options);
}

Result<Transfer> Peer::start_parts(bool writing, std::vector<Part> parts, const TransferOptions& options) const {
  engine::Core& core = state_->core();
  const Operation::Kind kind = writing ? Operation::Kind::write : Operation::Kind::read;
  RY_TRY(core.check_process());
  if (parts.empty()) return start_transfer(state_, {.kind = kind}, options);
  if (parts.size() == 1)
    return start_one_sided(state_, kind, parts[0].local.state_, parts[0].remote, std::move(parts[0].spans), options);

  RY_TRY(check_notification(options));
  Operation whole{.id = ++core.last_operation, .kind = kind};
  std::vector<Operation> operations;
  int gpu = kHost;
  for (Part& part : parts) {
    const int device = part.local.device();
    if (options.follow_stream && device != kHost && gpu != kHost && device != gpu) {
      return fail(Code::invalid_argument,
                  "the parts lie on GPUs {} and {}, and a transfer follows one stream: start one for each GPU", gpu,
                  device);
    }
    gpu = std::max(gpu, device);
    auto operation = check_one_sided(state_, kind, *part.local.state_, part.remote, std::move(part.spans));
    if (!operation) return with_context(fmt::format("part {}", operations.size()), operation.error());
    whole.bytes += operations.emplace_back(*std::move(operation)).bytes;
  }

  if (options.post_event) RY_TRY(core.inbox.reserve_event());
  const auto transfer = std::make_shared<engine::TransferState>(state_, whole, nullptr, options.post_event);
  std::vector<Transfer> started;
  Status outcome;
  for (std::size_t i = 0; i < parts.size() && outcome; i++) {
    const auto part =
        start_transfer(state_, std::move(operations[i]),
                       {.stream = options.stream, .deadline = options.deadline, .follow_stream = options.follow_stream},
                       parts[i].local.state_, /*is_part=*/true);
    part ? started.push_back(*part) : void(outcome = part.error());
  }
  if (started.empty()) {
    if (options.post_event) core.inbox.unreserve_event();
    return outcome.error();
  }
  if (outcome && options.notify) {
    const auto notification = start_transfer(state_, {.kind = Operation::Kind::notify, .blocked = true},
                                             {.notify = options.notify, .deadline = options.deadline});
    if (notification) release_after(state_, *notification, started);
    notification ? started.push_back(*notification) : void(outcome = notification.error());
  }
  if (!outcome) started.insert(started.begin(), failed_part(state_, outcome.error()));
  transfer->join(started);
  return Transfer(transfer);
}

Result<Transfer> Peer::notify(std::string_view message, const std::vector<Transfer>& after) const {
  RY_TRY(state_->core().check_process());
  for (const Transfer& earlier : after) {
    if (&engine::TransferState::of(earlier).peer().core() != &state_->core())
      return fail(Code::invalid_argument, "a transfer in `after` belongs to another engine");
  }
  RY_ASSIGN(Transfer notification, start_transfer(state_, {.kind = Operation::Kind::notify, .blocked = !after.empty()},
                                                  {.notify = std::string(message)}));
  if (!after.empty()) release_after(state_, notification, after);
  return notification;
}

Status Peer::wait_connected(Timeout timeout) const {
  RY_TRY(state_->core().check_process());
  RY_TRY(state_->wait_connected(timeout));
  return {};
}

Status Peer::status() const {
  RY_TRY(state_->core().check_process());
  return state_->status();
}

std::string Peer::name() const { return state_->core().forked() ? "" : state_->name(); }
PeerStats Peer::stats() const { return state_->core().forked() ? PeerStats{.state = "lost"} : state_->stats(); }

void Peer::close() const {
  if (!state_->core().forked()) state_->close({Code::closed, "the connection was closed on this side"});
}

std::uint64_t Peer::id() const { return state_->id(); }
bool Peer::operator==(const Peer& other) const {
  return &state_->core() == &other.state_->core() && id() == other.id();
}

}  // namespace railyard
