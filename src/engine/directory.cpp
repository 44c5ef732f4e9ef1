#include "engine/directory.h"

#include "base/error.h"
#include "base/fd_limit.h"
#include "base/headroom.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "engine/core.h"
#include "engine/peer/peer_state.h"

namespace railyard::engine {
namespace {

constexpr std::chrono::milliseconds kResolveAgainAfter(250);
// A new peer leaves this many for the channels of those that are there.
constexpr int kDescriptorsKeptForChannels = 12;
constexpr std::size_t kNewPeerBytes = 64 * kKiB;

// It asks the resolver for the names that the peer advertises, and so may block.
Result<std::vector<net::Route>> routes_to(const wire::Endpoints& peer, const OwnAddresses& addresses) {
  const wire::Endpoints own = addresses.endpoints();
  std::vector<net::Route> routes = net::pair_nics(own, peer);
  Error why_none{Code::unreachable,
                 "the ticket has no address that leads away from here: its engine listens on loopback only, or has "
                 "this machine's own addresses. Behind NAT, give it a published port in RAILYARD_ADVERTISE"};
  for (const std::string& text : own.network == peer.network ? std::vector<std::string>() : peer.published) {
    RY_ASSIGN(const HostPort where, parse_host_port(text));
    const auto targets = Address::resolve(where.host, where.port.value_or(peer.port));
    if (!targets) why_none = targets.error();
    for (std::size_t i = 0; targets && i < std::min<std::size_t>(targets->size(), 2); i++) {
      routes.push_back(net::fallback_route(own.incarnation, (*targets)[i]));
    }
  }
  for (net::Route& route : net::fallback_routes(own, peer, addresses.local())) routes.push_back(std::move(route));
  if (routes.empty()) return why_none;
  return routes;
}

}  // namespace

Directory::PeerPtr Directory::live(std::uint64_t incarnation) const {
  const auto found = by_incarnation_.find(incarnation);
  return found != by_incarnation_.end() && !found->second->over() ? found->second : nullptr;
}

void Directory::set_current(std::uint64_t incarnation, const PeerPtr& peer) {
  const PeerPtr earlier = std::exchange(by_incarnation_[incarnation], peer);
  if (earlier && by_id_.contains(earlier->own_id())) stopping_.emplace(incarnation, earlier.get());
}

Status Directory::check_earlier_stopped(std::uint64_t incarnation) const {
  const std::lock_guard lock(mutex_);
  return stopping_.contains(incarnation) ? fail(Code::limit, "the earlier connection is still stopping") : Status();
}

Result<Directory::PeerPtr> Directory::add(std::string label, const wire::Secret& secret, std::uint64_t incarnation,
                                          Duration timeout) {
  if (closed_) return fail(Code::closed, "the engine is closed");
  if (by_id_.size() >= limits::kPeers) return fail(Code::limit, "an engine has at most {} peers", limits::kPeers);
  auto peer = std::make_shared<PeerState>(core_.shared_from_this(),
                                          PeerOrigin{++last_id_, std::move(label), secret, incarnation, timeout});
  by_id_[last_id_] = peer;
  if (incarnation != 0) set_current(incarnation, peer);
  return peer;
}

Result<Directory::PeerPtr> Directory::connect(std::string_view address, Duration timeout) {
  return wire::looks_like_ticket(address) ? connect_ticket(address, timeout) : connect_host(trim(address), timeout);
}

Result<Directory::PeerPtr> Directory::connect_ticket(std::string_view text, Duration timeout) {
  RY_ASSIGN(const wire::Ticket ticket, wire::parse_ticket(text));
  const wire::Endpoints& endpoints = ticket.endpoints;
  std::unique_lock lock(mutex_);
  if (PeerPtr known = live(endpoints.incarnation)) return known;
  lock.unlock();
  RY_ASSIGN(const std::vector<net::Route> routes, routes_to(endpoints, *core_.addresses));
  lock.lock();
  if (PeerPtr known = live(endpoints.incarnation)) return known;
  RY_ASSIGN(PeerPtr peer, add(routes[0].target.text(), ticket.secret, endpoints.incarnation, timeout));
  lock.unlock();
  peer->connector().add_routes(routes);
  return peer;
}

Result<Directory::PeerPtr> Directory::connect_host(std::string_view text, Duration timeout) {
  // What is not a host may be a mangled ticket, whose secret must stay out of the message.
  constexpr std::size_t kLongestHost = 270;
  if (text.size() > kLongestHost || text.find('/') != std::string_view::npos) {
    return fail(Code::invalid_argument, "the address is neither a ticket (railyard://...) nor host:port");
  }
  RY_ASSIGN(const HostPort where, parse_host_port(text));
  if (where.host.empty() || where.port.value_or(0) == 0) {
    return fail(Code::invalid_argument, "the address is neither a ticket (railyard://...) nor host:port");
  }
  if (!core_.key_secret) {
    return fail(Code::invalid_argument, "connecting to {} takes the same key on both sides (RAILYARD_KEY), or a ticket",
                printable(text));
  }
  const std::string label(text);
  std::unique_lock lock(mutex_);
  const PeerPtr known = by_address_.contains(label) ? by_address_.at(label) : nullptr;
  lock.unlock();
  if (known && known->answers()) return known;

  lock.lock();
  RY_ASSIGN(PeerPtr peer, add(label, *core_.key_secret, 0, timeout));
  by_address_[label] = peer;
  lock.unlock();
  resolve(peer, where);
  return peer;
}

// A pod's name may resolve only once the pod has started.
void Directory::resolve(const std::weak_ptr<PeerState>& peer, const HostPort& where) {
  const PeerPtr waiting = peer.lock();
  if (!waiting || waiting->over()) return;
  const auto targets = Address::resolve(where.host, where.port.value());
  if (!targets) {
    waiting->with_session([&](Session& session) {
      session.links().lacks_address({Code::system, targets.error().message});
    });
    return core_.loop->at(Clock::now() + kResolveAgainAfter,
                          [=, this] { resolver_.add([=, this] { resolve(peer, where); }); });
  }
  std::vector<net::Route> routes;
  routes.reserve(targets->size());
  for (const Address& target : *targets) routes.push_back(net::fallback_route(core_.incarnation(), target));
  waiting->connector().add_routes(routes);
}

Directory::PeerPtr Directory::identify(const PeerPtr& unnamed, std::uint64_t incarnation) {
  const std::lock_guard lock(mutex_);
  if (!by_id_.contains(unnamed->own_id())) return unnamed;
  PeerPtr known = live(incarnation);
  if (!known) {
    set_current(incarnation, unnamed);
    return unnamed;
  }
  for (auto& [address, peer] : by_address_) {
    if (peer == unnamed) peer = known;
  }
  return known;
}

std::vector<wire::Secret> Directory::secrets(std::uint64_t incarnation) const {
  std::vector<wire::Secret> secrets{core_.secret};
  if (core_.key_secret) secrets.push_back(*core_.key_secret);
  // A peer that this engine dialled holds no ticket of it, and dials back with its own secret.
  const std::lock_guard lock(mutex_);
  if (const auto found = by_incarnation_.find(incarnation); found != by_incarnation_.end()) {
    secrets.push_back(found->second->connector().secret());
  }
  return secrets;
}

Status Directory::admit(net::Caller& caller) {
  const wire::Request& request = caller.request();
  const Error gone{Code::peer_lost, "it has closed the connection"};
  const bool invited = caller.secret() == core_.secret || caller.secret() == core_.key_secret;
  if (invited && request.purpose == wire::Purpose::identify) {
    RY_TRY(caller.answer({}));
    return {};
  }
  const Status room = request.your_session == 0 ? check_room(caller) : Status();
  core_.relieve_shortage();

  std::unique_lock lock(mutex_);
  PeerPtr peer = live(caller.incarnation());
  PeerPtr replaced;
  if (closed_) return gone;
  if (request.your_session != 0) {
    if (!peer || peer->own_id() != request.your_session) return gone;
  } else {
    if (!invited || request.purpose != wire::Purpose::link || !request.profile) return gone;
    // An engine numbers its sessions upwards, so a higher one has replaced the one known here.
    if (peer && peer->connector().remote_session() != 0 && request.session > peer->connector().remote_session())
      replaced.swap(peer);
    if (!peer) {
      RY_TRY(room);
      RY_ASSIGN(peer, add(request.profile->name, caller.secret(), caller.incarnation(), net::kHandshakeTimeout));
    }
  }
  lock.unlock();
  if (replaced) replaced->close(gone);
  if (request.your_session == 0) RY_TRY(check_earlier_stopped(caller.incarnation()));
  return peer->connector().admit(caller);
}

Status Directory::check_room(const net::Caller& caller) {
  RY_TRY(core_.inbox.check_room_for_peer());
  RY_TRY(check_departed());
  if (!has_headroom(kNewPeerBytes)) return with_context("it says", out_of_memory());
  const Status spare = check_spare_descriptors(caller.socket(), kDescriptorsKeptForChannels, "another peer");
  return spare ? spare : with_context("it says", spare.error());
}

// Peers may come and go for ever, so what the lost ones have left must stop new ones before it fills the budget.
Status Directory::check_departed() {
  constexpr std::uint64_t kMostBytes = limits::kHeldMessageBytes / 2;
  if (core_.message_budget->held_bytes() < kMostBytes) return {};
  std::unique_lock lock(mutex_);
  const auto departed = departed_;
  lock.unlock();
  std::uint64_t bytes = 0;
  for (const auto& [id, weak] : departed) {
    if (const PeerPtr peer = weak.lock()) bytes += peer->held_message_bytes();
  }
  if (bytes < kMostBytes) return {};
  for (const PeerPtr& peer : core_.inbox.abandoned(departed)) {
    bytes -= std::min(bytes, peer->held_message_bytes());
    peer->close({Code::closed, "the program has let go of it"});
  }
  if (bytes < kMostBytes) return {};
  return fail(Code::queue_full,
              "it holds {} of messages from lost peers, and takes no new peer until it has accepted those and received "
              "the messages",
              format_size(bytes));
}

void Directory::remove(PeerState& peer) {
  const bool leaves_messages = peer.held_message_bytes() > 0;
  const std::lock_guard lock(mutex_);
  if (leaves_messages) departed_[peer.own_id()] = peer.weak_from_this();
  if (departed_.size() > sweep_departed_at_) {
    std::erase_if(departed_, [](const auto& entry) { return entry.second.expired(); });
    sweep_departed_at_ = 2 * departed_.size();
  }
  const auto is_peer = [&](const auto& entry) { return entry.second.get() == &peer; };
  if (const auto found = by_incarnation_.find(peer.connector().incarnation());
      found != by_incarnation_.end() && is_peer(*found)) {
    by_incarnation_.erase(found);
  }
  std::erase_if(stopping_, [&](const auto& entry) { return entry.second == &peer; });
  std::erase_if(by_address_, is_peer);
  by_id_.erase(peer.own_id());
  if (by_id_.empty()) emptied_.notify_all();
}

std::vector<Directory::PeerPtr> Directory::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<PeerPtr> peers;
  peers.reserve(by_id_.size());
  for (const auto& [id, peer] : by_id_) peers.push_back(peer);
  return peers;
}

void Directory::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  lock.unlock();
  // Marked so, the thread does not wait for each peer's channels in turn, but below for all of them at once.
  as_io_thread([this] {
    for (const PeerPtr& peer : all()) peer->close({Code::closed, "the engine was closed"});
  });
  lock.lock();
  emptied_.wait(lock, [this] { return by_id_.empty(); });
  by_incarnation_.clear();
  by_address_.clear();
  lock.unlock();
  resolver_.stop();
}

}  // namespace railyard::engine
