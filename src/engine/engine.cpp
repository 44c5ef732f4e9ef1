#include "railyard/engine.h"

#include "base/error.h"
#include "engine/peer/peer_state.h"
#include "engine/region_state.h"

namespace railyard {

Status validate(const Config& config) {
  RY_TRY(engine::resolve_settings(config));
  return {};
}

Result<Engine> Engine::create(const Config& config) {
  RY_ASSIGN(auto core, engine::Core::start(config));
  return Engine(std::move(core));
}

Engine::Engine(std::shared_ptr<engine::Core> core) : core_(std::move(core)) {}
Engine::Engine(Engine&&) noexcept = default;

Engine& Engine::operator=(Engine&& other) noexcept {
  Engine taken(std::move(other));
  core_.swap(taken.core_);
  return *this;
}

Engine::~Engine() {
  if (!core_) return;
  core_->close();
  // A forked child has none of the threads that destroying it would wait for.
  if (core_->forked()) new (std::nothrow) std::shared_ptr(std::move(core_));
}

const std::string& Engine::address() const { return core_->addresses->ticket(); }
const std::string& Engine::name() const { return core_->settings.name; }
std::uint16_t Engine::port() const { return core_->addresses->port(); }

Result<Peer> Engine::connect(std::string_view address, Seconds timeout) const {
  RY_ASSIGN(const Peer peer, connect_async(address, timeout));
  // An attempt ends by itself at its timeout. An earlier one, which this call has joined, may have a longer one.
  RY_ASSIGN(auto state, peer.state_->wait_connected(timeout + Seconds(0.5)));
  return Peer(std::move(state));
}

Result<Peer> Engine::connect_async(std::string_view address, Seconds timeout) const {
  RY_TRY(core_->check_process());
  RY_ASSIGN(auto state, core_->peers.connect(address, to_duration(timeout)));
  return Peer(std::move(state));
}

Result<Peer> Engine::accept(Timeout timeout) const {
  RY_TRY(core_->check_process());
  return core_->inbox.take_caller(timeout);
}

Result<Region> Engine::register_memory(std::vector<Buffer> segments, Access access) const {
  RY_ASSIGN(auto layout, core_->adopt(std::move(segments)));
  auto grant = std::make_shared<memory::Grant>(std::move(layout), access);
  if (grant->layout().read_only() && grant->allows(Access::write)) {
    return fail(Code::invalid_argument,
                "a read-only buffer cannot be registered for peers to write: give read access only");
  }
  Region region(std::make_shared<engine::RegionState>(core_, grant, access));
  core_->transports.registered(grant);
  return region;
}

Result<Region> Engine::register_memory(Buffer buffer, Access access) const {
  return register_memory(std::vector{std::move(buffer)}, access);
}

Result<std::vector<Notification>> Engine::notifications(Timeout timeout) const {
  RY_TRY(core_->check_process());
  RY_ASSIGN(auto taken, core_->inbox.take_notifications(timeout));
  for (std::size_t first = 0, next = 0; first < taken.size(); first = next) {
    std::size_t bytes = 0;
    for (; next < taken.size() && taken[next].peer == taken[first].peer; next++) bytes += taken[next].message.size();
    taken[first].peer.state_->with_session(
        [&](engine::Session& session) { session.notifications_taken(next - first, bytes); });
  }
  return taken;
}

Result<std::vector<Event>> Engine::events(Timeout timeout) const {
  RY_TRY(core_->check_process());
  return core_->inbox.take_events(timeout);
}

int Engine::event_fd() const {
  if (!core_->forked()) core_->inbox.start_signalling();
  return core_->inbox.fd();
}

Result<int> Engine::event_fd(Queue queue) const {
  RY_TRY(core_->check_process());
  return core_->inbox.fd(queue);
}

Stats Engine::stats() const {
  if (core_->forked()) return {};
  using Kind = engine::Operation::Kind;
  const auto durations = [this](Kind kind) { return core_->durations[static_cast<int>(kind)].read(); };
  Stats stats{.pinned_bytes = core_->staging.pinned_bytes(),
              .workers = core_->workers.count(),
              .channels = core_->open_channels,
              .peers_lost = core_->peers_lost,
              .transfers_completed = core_->transfers_completed,
              .transfers_failed = core_->transfers_failed,
              .writes = durations(Kind::write),
              .reads = durations(Kind::read),
              .sends = durations(Kind::send),
              .receives = durations(Kind::recv)};
  for (const auto& peer : core_->peers.all()) {
    if (!peer->over()) stats.peers.push_back(peer->stats());
  }
  return stats;
}

std::vector<RdmaPortUse> Engine::rdma_ports() const {
  return core_->forked() ? std::vector<RdmaPortUse>() : core_->transports.rdma_ports();
}

void Engine::close() const { core_->close(); }

}  // namespace railyard
