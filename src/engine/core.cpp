#include "engine/core.h"

#include <algorithm>

#include "base/error.h"
#include "base/fd_limit.h"
#include "base/random.h"
#include "base/thread.h"
#include "base/trace.h"
#include "base/units.h"
#include "engine/peer/peer_state.h"
#include "memory/driver_gate.h"
#include "net/nics.h"
#include "net/sockets.h"

namespace railyard::engine {
namespace {

constexpr std::size_t kDefaultChunkBytes = kMiB;
// Past this many ends, each peer gets one channel, and idle ones close at once.
constexpr std::size_t kChannelCap = 1024;
// Lets one round of telling the peers serve all the channels that were asked for meanwhile.
constexpr std::chrono::milliseconds kReliefDelay(100);
// Below this, asking the kernel where a buffer lies costs more than the answer is worth.
constexpr std::uint64_t kLeastLocatedBytes = 256 * kKiB;

}  // namespace

Core::Core(Settings given)
    : settings(std::move(given)),
      placement(settings.affinity == Affinity::off ? topology::Placement() : topology::Placement::detect()),
      chunk_bytes(static_cast<std::uint32_t>(settings.chunk_bytes.value_or(kDefaultChunkBytes))),
      staging(chunk_bytes, staging_nodes(), workers.most(staging_nodes().size())) {}

std::vector<int> Core::staging_nodes() const {
  std::set<int> nodes;
  for (const std::string& nic : net::nic_names()) {
    if (settings.rails.matches(nic) && workers.node_for(nic) >= 0) nodes.insert(workers.node_for(nic));
  }
  return {nodes.begin(), nodes.end()};
}

Result<std::shared_ptr<Core>> Core::start(const Config& config) {
  RY_ASSIGN(Settings settings, resolve_settings(config));
  auto core = std::make_shared<Core>(std::move(settings));
  const Status opened = core->open();
  if (opened) return core;
  core->close();
  return opened.error();
}

Status Core::open() {
  RY_TRY(trace::start());
  fill_random(secret);
  if (settings.key) key_secret = wire::secret_from_key(*settings.key);
  RY_ASSIGN(Fd listener, net::listen_on(settings.listen));
  interface_watch_.emplace();  // first, so that no change is missed
  addresses.emplace(settings, Address::of(listener), secret);

  RY_TRY(inbox.open());
  staging.on_revoked([this](const memory::Grant& grant) { transports.revoked(grant); });
  RY_TRY(transports.open(settings, {.incarnation = incarnation(),
                                    .keys = keys,
                                    .rails = settings.rails,
                                    .chunk_bytes = chunk_bytes,
                                    .net_plugin = settings.net_plugin,
                                    .net_plugin_chunk_bytes = settings.net_plugin_chunk_bytes.value_or(0),
                                    .gpu_slots = [this](int device) { return staging.add_gpu_slots(device); }}));
  offers_ = transports.offers();
  RY_ASSIGN(loop, net::EventLoop::start());
  acceptor_ = std::make_unique<net::Acceptor>(
      *loop, net::Acceptor::Policy{incarnation(), [this](std::uint64_t caller) { return peers.secrets(caller); },
                                   [this](net::Caller& caller) { return peers.admit(caller); }});
  RY_TRY(acceptor_->serve(std::move(listener)));
  acceptor_->serve_nics(addresses->endpoints().addresses);
  if (interface_watch_->fd() < 0) return {};
  RY_ASSIGN(interface_events_, loop->watch(interface_watch_->fd(), EPOLLIN, [this] { follow_interfaces(); }));
  return {};
}

void Core::follow_interfaces() {
  interface_watch_->read([this](const std::string& nic, bool up) {
    for (const auto& peer : peers.all()) {
      peer->with_session([&](Session& session) { session.links().nic_changed(nic, up); });
    }
  });
  follow_addresses();
}

// Listing them takes a descriptor. While there is none to spare, the old list stands.
void Core::follow_addresses() {
  auto listed = net::nic_addresses();
  if (!listed) return loop->at(Clock::now() + std::chrono::seconds(1), [this] { follow_addresses(); });
  if (!addresses->update(*std::move(listed))) return;
  acceptor_->serve_nics(addresses->endpoints().addresses);
  for (const auto& peer : peers.all()) peer->own_addresses_changed();
}

std::vector<wire::Offer> Core::offers() const {
  const std::lock_guard lock(offering_);
  return offers_;
}

void Core::follow_offers() {
  for (const wire::Offer& offer : transports.offers()) {
    std::unique_lock lock(offering_);
    std::string& known = std::ranges::find(offers_, offer.transport, &wire::Offer::transport)->details;
    if (std::exchange(known, offer.details) == offer.details) continue;
    lock.unlock();
    for (const auto& peer : peers.all()) peer->own_offer_changed(offer);
  }
}

wire::Profile Core::profile() const {
  wire::Profile profile{settings.name, addresses->endpoints(), chunk_bytes, offers()};
  if (settings.compress != Compress::off) profile.features |= wire::kTakesCompressed;
  if (settings.encrypt) profile.features |= wire::kEncryptsPayloads;
  return profile;
}

void Core::close() {
  if (forked()) return;
  if (!on_io_thread()) return shut_down();
  // A buffer's deleter has dropped the engine, on one of the threads that closing waits for.
  if (auto thread = start_thread("ry-closing", [self = shared_from_this()] { self->shut_down(); })) thread->detach();
}

void Core::shut_down() {
  std::vector<std::shared_ptr<memory::Grant>> grants;
  if (const std::lock_guard lock(closing_); !closed_.exchange(true)) {
    peers.close();
    grants = keys.remove_all();
    for (const auto& grant : grants) transports.revoked(*grant);
    for (const auto& grant : grants) grant->wait_until_quiet();
    workers.stop();
    if (loop) loop->stop();
    acceptor_.reset();
    interface_events_.reset();
    interface_watch_.reset();
    transports.close();
    staging.close();
    inbox.close();
    trace::flush();
  }
  for (const auto& grant : grants) grant->layout().release_owners();
  memory::DriverGate::instance().wait_for_handed_off();
  callbacks.stop();
}

Status Core::check_process() const {
  if (!forked()) return {};
  return fail(Code::forked, "the engine belongs to the parent of this process: make a new one after a fork");
}

Result<memory::Device*> Core::prepare_device(int device) {
  RY_ASSIGN(memory::Device* const prepared, staging.prepare(device));
  const std::lock_guard lock(preparing_);
  if (prepared_.contains(device)) return prepared;
  RY_TRY(transports.prepare_device(device));
  prepared_.insert(device);
  follow_offers();
  return prepared;
}

Result<std::shared_ptr<memory::Layout>> Core::adopt(std::vector<Buffer> buffers) {
  RY_TRY(check_process());
  if (closed_) return fail(Code::closed, "the engine is closed");
  RY_ASSIGN(auto layout, memory::Layout::make(std::move(buffers)));
  if (layout->device() != kHost) {
    RY_ASSIGN(memory::Device* const device, prepare_device(layout->device()));
    for (const auto& segment : layout->segments()) RY_TRY(device->check_range(segment.address, segment.bytes));
  } else if (layout->bytes() >= kLeastLocatedBytes && placement.farthest_node(0) >= 0) {
    layout->set_numa(topology::Placement::address_node(layout->segments().front().address));
  }
  return layout;
}

void Core::withdraw(const memory::Key& key, const memory::Grant& grant) {
  keys.remove(key);
  transports.revoked(grant);
}

bool Core::may_carry_data(const std::string& nic) const {
  return transports.all()[transports.link_tier()].why_not.empty() && addresses->allows(nic);
}

bool Core::first_mention(const std::string& topic) {
  const std::lock_guard lock(mentioning_);
  return mentioned_.insert(topic).second;
}

bool Core::crowded() const {
  return open_channels.load(std::memory_order_relaxed) >= kChannelCap || queue_pair_shortages_ > 0 ||
         descriptors_are_short();
}

void Core::relieve_shortage() {
  if (transports.take_shortage()) {
    queue_pair_shortages_++;
    loop->at(Clock::now() + std::chrono::seconds(1), [this] { queue_pair_shortages_--; });
  }
  if ((queue_pair_shortages_ == 0 && !descriptors_are_short()) || relieving_.exchange(true)) return;
  loop->at(Clock::now() + kReliefDelay, [this] {
    relieving_ = false;
    for (const auto& peer : peers.all())
      peer->with_session([](Session& session) { session.channels().tell_crowded(); });
  });
}

}  // namespace railyard::engine
