#include "engine/peer/connector.h"

#include "base/error.h"
#include "base/fd_limit.h"
#include "base/headroom.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/peer/peer_state.h"
#include "net/sockets.h"

namespace railyard::engine {
namespace {

using wire::Purpose;

// Long enough for TCP to send its first packet twice. A new attempt is quicker than its further tries.
constexpr std::chrono::milliseconds kDialTimeout(1500);
// About what a channel's end needs for a chunk with the most extents.
constexpr std::size_t kChannelBytes = 512 * kKiB;

Purpose purpose_of(Connector::Target target) {
  const auto* end = std::get_if<EndId>(&target);
  return end == nullptr ? Purpose::link : end->sending ? Purpose::channel_to_listener : Purpose::channel_to_dialler;
}

Error session_gone() { return {Code::peer_lost, "it has closed the connection"}; }

}  // namespace

void Connector::add_routes(const std::vector<net::Route>& routes) {
  const PeerState::Batch batch(peer_);
  if (peer_.session().ended()) return;
  for (const net::Route& route : routes) peer_.rail_map().add_route(peer_.session().rails(), route);
}

void Connector::dial(Target target, RailId rail) {
  const auto weak = peer_.weak_from_this();
  net::Dial::Plan plan{.route = peer_.rail_map()[rail].route.value(),
                       .own_incarnation = peer_.core().incarnation(),
                       .timeout = peer_.session().links().connected() ? Duration(kDialTimeout) : connect_timeout_};
  plan.greeted = [this, weak, target, rail](std::uint64_t incarnation,
                                            const Address& local) -> Result<net::Dial::Introduction> {
    const auto self = weak.lock();
    return self ? greeted(target, rail, incarnation, local) : session_gone();
  };
  plan.done = [this, weak, target, rail](Result<net::Dial::Answer> answer) {
    if (const auto self = weak.lock()) dialled(target, rail, std::move(answer));
  };
  dials_[target] = net::Dial::start(*peer_.core().loop, std::move(plan));
}

Result<net::Dial::Introduction> Connector::greeted(Target target, RailId rail, std::uint64_t incarnation,
                                                   const Address& local) {
  const PeerState::Batch batch(peer_);
  if (!dials_.contains(target) || peer_.session().ended()) return fail(Code::cancelled, "it is no longer wanted");
  // Anyone can put any incarnation in a greeting, so nothing is decided on it before it has been proved.
  if (incarnation_ == 0) return net::Dial::Introduction{secret_, {.purpose = Purpose::identify}};
  if (incarnation != incarnation_) {
    return fail(Code::stale, "another engine listens there now: this one has restarted, so get its new address");
  }
  if (remote_session_ == 0) RY_TRY(peer_.core().peers.check_earlier_stopped(incarnation));
  const bool bound = peer_.rail_map()[rail].route->source.has_value();
  if (!bound) peer_.rail_map().set_nic(peer_.session().rails(), rail, peer_.core().addresses->nic_of(local));
  const auto* link = std::get_if<LinkId>(&target);
  const RailSpec& spec = peer_.session().rails()[rail].spec;
  return net::Dial::Introduction{secret_,
                                 {.purpose = purpose_of(target),
                                  .session = peer_.own_id(),
                                  .your_session = remote_session_,
                                  .rail = spec.name,
                                  .id = link != nullptr ? *link : std::get<EndId>(target).channel,
                                  .nic = spec.nic,
                                  .bound = bound,
                                  .carries_data = peer_.core().may_carry_data(spec.nic),
                                  .profile = link != nullptr ? std::optional(peer_.core().profile()) : std::nullopt}};
}

void Connector::dialled(Target target, RailId rail, Result<net::Dial::Answer> answer) {
  // Only the control thread learns an incarnation.
  const auto known = answer && incarnation_ == 0
                         ? peer_.core().peers.identify(peer_.shared_from_this(), answer->incarnation)
                         : nullptr;
  const PeerState::Batch batch(peer_);
  const auto* link = std::get_if<LinkId>(&target);
  if (known.get() == &peer_) incarnation_ = answer->incarnation;
  const auto ended = dials_.extract(target);
  if (!ended || (peer_.session().ended() && link != nullptr)) return;
  if (known && known.get() != &peer_) return peer_.merge_into(known);
  if (answer && answer->purpose == Purpose::identify) return dial(target, rail);

  if (link != nullptr && retry_smaller(rail, *ended.mapped(), answer.ok())) return dial(target, rail);
  Status outcome = answer ? meet(answer->reply.session, answer->reply.profile) : answer.error();
  if (link == nullptr) {
    return peer_.ends().dialled(std::get<EndId>(target), rail,
                                outcome ? Result(std::move(answer->connection)) : outcome.error());
  }
  if (outcome) outcome = start_link(*link, rail, std::move(answer->connection), answer->reply.carries_data);
  if (!outcome) peer_.session().links().dial_failed(*link, outcome.error());
}

// Congestion too can lose a request, so that takes two dials. A rail that works only with small packets keeps them.
bool Connector::retry_smaller(RailId rail, const net::Dial& ended, bool succeeded) {
  using Suspicion = net::Dial::Suspicion;
  bool& small_packets = peer_.rail_map().small_packets(rail);
  const auto suspect = suspect_mtus_.extract(rail);
  if (!small_packets && ended.suspicion() != Suspicion::none) {
    suspect_mtus_[rail] = ended.mtu();
    small_packets = suspect || ended.suspicion() == Suspicion::reply_lost;
    return true;
  }
  Rail& state = peer_.session().rails()[rail];
  small_packets &= succeeded;
  if (!small_packets) state.handicap.clear();
  if (small_packets && suspect) {
    state.handicap = fmt::format(
        "packets of its MTU, {} bytes, get lost on the way, so it sends small ones: give "
        "every NIC and switch port on the path the same MTU",
        suspect.mapped());
    if (peer_.core().first_mention("mtu " + state.spec.nic))
      log(LogLevel::warning, "rail {} to {}: {}", state.spec.nic, state.spec.remote, state.handicap);
  }
  return false;
}

Status Connector::meet(std::uint64_t session, const std::optional<wire::Profile>& profile) {
  if (remote_session_ != 0) return remote_session_ == session ? Status() : session_gone();
  if (session == 0 || !profile || profile->endpoints.incarnation != incarnation_ ||
      !profile->endpoints.within_limits()) {
    return fail(Code::protocol, "its description of itself is malformed");
  }
  remote_session_ = session;
  peer_.set_name(profile->name);
  peer_.session().identify(peer_.core().incarnation(), incarnation_);
  peer_.session().channels().stage().agree(profile->features);
  peer_.rail_map().meet(peer_.session().rails(), *profile);
  return {};
}

Status Connector::start_link(LinkId id, RailId rail, net::Connection connection, bool carries_data) {
  peer_.session().rails()[rail].spec.carries_data &= carries_data;
  if (!peer_.session().links().connected()) {
    for (const auto& [target, dial] : dials_) dial->limit_timeout(kDialTimeout);
  }
  return peer_.links().open(id, rail, std::move(connection));
}

Status Connector::admit(net::Caller& caller) {
  const PeerState::Batch batch(peer_);
  const wire::Request& request = caller.request();
  if (peer_.session().ended()) return session_gone();
  RY_TRY(meet(request.session, request.profile));
  const std::string nic = peer_.core().addresses->nic_of(Address::of(caller.socket()));
  if (request.bound) net::bind_to_nic(caller.socket(), nic);
  net::reset_on_close(caller.socket());
  return request.purpose == Purpose::link ? admit_link(caller, nic) : admit_channel(caller);
}

Status Connector::admit_link(net::Caller& caller, const std::string& nic) {
  const wire::Request& request = caller.request();
  Rails& rails = peer_.session().rails();
  if (request.id % 2 == 0) return fail(Code::protocol, "the number of a link must be odd");
  if (!rails.find(request.rail) && rails.size() >= 2 * limits::kRails) return fail(Code::limit, "too many rails");
  const RailId rail =
      peer_.rail_map().add_incoming(rails, request.rail, nic, request.nic.substr(0, limits::kNameBytes));
  if (!rails[rail].spec.has_link) return fail(Code::protocol, "that rail carries no links");
  RY_ASSIGN(auto connection, caller.answer({.session = peer_.own_id(),
                                            .carries_data = peer_.core().may_carry_data(nic),
                                            .profile = peer_.core().profile()}));
  RY_TRY(start_link(request.id ^ 1, rail, std::move(connection), request.carries_data));
  if (request.your_session == 0) peer_.announce();
  return {};
}

Status Connector::admit_channel(net::Caller& caller) {
  const wire::Request& request = caller.request();
  const auto rail = peer_.session().rails().find(request.rail);
  if (request.purpose > Purpose::channel_to_dialler || !rail || !peer_.session().rails()[*rail].spec.has_link) {
    return fail(Code::system, "the peer does not know this rail");
  }
  const EndId end{request.id, request.purpose == Purpose::channel_to_dialler};
  // The next caller needs a descriptor too, if only to be told that there is none.
  const Status room =
      has_headroom(kChannelBytes) ? check_spare_descriptors(caller.socket(), 1, "a channel") : out_of_memory();
  if (!room) return with_context("the peer says", room.error());
  RY_TRY(peer_.session().channels().accept(end, *rail));
  auto connection = caller.answer({.session = peer_.own_id()});
  if (!connection) {
    peer_.session().channels().stopped(end, connection.error(), true);
    return connection.error();
  }
  peer_.ends().accept(end, *rail, *std::move(connection));
  return {};
}

}  // namespace railyard::engine
