#include "engine/peer/link_sockets.h"

#include "base/error.h"
#include "base/headroom.h"
#include "engine/peer/peer_state.h"

namespace railyard::engine {
namespace {

constexpr std::uint64_t kQuickWaitsBeforePolling = 8;
// How often the control thread looks at a polled link, and so about the longest that a message waits there unread.
constexpr std::chrono::microseconds kReviewEvery(500);
// A thread that looks again within this time is spinning, and messages that follow within it are a quick exchange.
constexpr std::chrono::microseconds kPrompt(50);

}  // namespace

Status LinkSockets::open(LinkId id, RailId rail, net::Connection connection) {
  const auto ready = [this, weak = peer_.weak_from_this(), id] {
    const auto alive = weak.lock();
    if (!alive) return;
    const PeerState::Batch batch(peer_);
    if (net::LinkSocket* socket = find(id); socket != nullptr && socket->exchange()) read(id);
  };
  if (sockets_.contains(id)) return fail(Code::protocol, "it opened one link twice");
  RY_ASSIGN(auto socket, net::LinkSocket::open(*peer_.core().loop, std::move(connection), ready));
  sockets_[id] = std::move(socket);
  if (!peer_.session().links().opened(id, rail)) close(id, false);
  return {};
}

void LinkSockets::close(LinkId id, bool graceful) {
  if (const auto node = sockets_.extract(id); node && !graceful) node.mapped()->prepare_reset();
}

net::LinkSocket* LinkSockets::find(LinkId id) const {
  const auto found = sockets_.find(id);
  return found != sockets_.end() ? found->second.get() : nullptr;
}

void LinkSockets::read(LinkId id, bool leave_acknowledgement) {
  Session& session = peer_.session();
  bool whole_frames = false;
  // Any frame may end the link that it came by.
  while (net::LinkSocket* socket = find(id)) {
    if (leave_acknowledgement && peer_.has_completions() && socket->holds_little()) return;
    if (const auto frame = socket->next()) {
      whole_frames = true;
      try {
        session.receive(id, *frame);
      } catch (const std::bad_alloc&) {
        // The session asks for headroom first, but the program's threads can take it in between.
        session.close(out_of_memory());
      }
      continue;
    }
    if (const auto broken = socket->broken()) {
      if (broken->malformed) session.close({Code::protocol, "it broke the protocol: " + broken->reason});
      session.links().broke(id, broken->reason, broken->orderly);
    } else if (!whole_frames) {
      session.links().heard_part(id);
    }
    return;
  }
}

bool LinkSockets::poll() {
  auto lock = peer_.try_lock();
  const auto id = lock ? peer_.session().links().likeliest() : std::nullopt;
  if (!id || !sockets_.at(*id)->exchange()) return false;
  const PeerState::Batch batch(peer_, std::move(lock));
  read(*id, polled_ == id);
  return true;
}

void LinkSockets::look(Time now) {
  auto lock = peer_.try_lock();
  if (!lock) return;
  Links& links = peer_.session().links();
  const auto id = links.likeliest();
  if (!id) return;
  const bool spinning = now - std::exchange(last_look_, now) < kPrompt;
  if (spinning && polled_ == id) last_wait_.store(now, std::memory_order_relaxed);
  const bool has_sent = std::exchange(messages_sent_, links.messages_sent()) != links.messages_sent();
  if (has_sent) last_sent_ = now;
  const bool delay = polled_ && now - last_sent_ < kPrompt;
  const bool overdue = links.delays_acknowledgements() && !delay;
  links.delay_acknowledgements(delay);

  // A message has left and the thread looks for the answer: that is a wait in all but name.
  const bool begins_wait = has_sent && spinning && polled_ != id;
  const bool readable = sockets_.at(*id)->exchange();
  if (!readable && !overdue && !begins_wait) return;
  const PeerState::Batch batch(peer_, std::move(lock));
  if (readable) read(*id);
  if (begins_wait) count_wait(now);
}

bool LinkSockets::waits_have_stopped(Time now) const {
  return now - last_wait_.load(std::memory_order_relaxed) >= kReviewEvery;
}

void LinkSockets::begin_wait(Time now) {
  const PeerState::Batch batch(peer_);
  Links& links = peer_.session().links();
  // No answer has come along to carry the acknowledgement, and the peer may be waiting for it.
  links.hurry_acknowledgements();
  count_wait(now);
  if (polled_) links.delay_acknowledgements(true);
}

void LinkSockets::count_wait(Time now) {
  Links& links = peer_.session().links();
  if (polled_ && polled_ != links.likeliest()) stop_polling();
  if (!links.likeliest()) return;
  quick_waits_ = waits_have_stopped(now) ? 0 : quick_waits_ + 1;
  last_wait_.store(now, std::memory_order_relaxed);
  if (polled_ || quick_waits_ < kQuickWaitsBeforePolling) return;
  polled_ = links.likeliest();
  sockets_.at(*polled_)->set_polled(true);
  links.follow_peer();
  if (!std::exchange(review_armed_, true)) review_later();
}

void LinkSockets::stop_polling() {
  quick_waits_ = 0;
  const auto id = std::exchange(polled_, std::nullopt);
  if (!id) return;
  peer_.session().links().delay_acknowledgements(false);
  net::LinkSocket* const socket = find(*id);
  if (socket == nullptr) return;
  socket->set_polled(false);
  if (socket->holds_little()) read(*id);
}

void LinkSockets::review_later() {
  peer_.core().loop->at(Clock::now() + kReviewEvery, [this, weak = peer_.weak_from_this()] {
    const auto alive = weak.lock();
    if (!alive) return;
    // Not under the lock: the waiter holds that most of the time, and this thread may just have taken its CPU.
    if (!waits_have_stopped(Clock::now())) return review_later();
    const PeerState::Batch batch(peer_);
    review_armed_ = false;
    stop_polling();
  });
}

}  // namespace railyard::engine
