#include "net/dial.h"

#include "base/error.h"
#include "net/sockets.h"

namespace railyard::net {

std::shared_ptr<Dial> Dial::start(EventLoop& loop, Plan plan) {
  auto dial = std::make_shared<Dial>(loop, std::move(plan));
  loop.post(dial->handler(&Dial::connect));
  return dial;
}

std::function<void()> Dial::handler(Status (Dial::*step)()) {
  return [weak = weak_from_this(), step] {
    const auto self = weak.lock();
    if (!self || self->stage_ == Stage::over) return;
    const Status outcome = (*self.*step)();
    if (outcome) return;
    const bool connected = std::exchange(self->stage_, Stage::over) != Stage::connecting;
    self->line_.release();
    self->plan_.done(connected ? with_context(self->plan_.route.target.text(), outcome.error()) : outcome.error());
  };
}

Status Dial::connect() {
  RY_ASSIGN(line_.socket, start_connecting(plan_.route));
  // An attempt that is given up must not look like the end of this process.
  reset_on_close(line_.socket);
  RY_ASSIGN(line_.watch, loop_.watch(line_.socket.get(), EPOLLOUT, handler(&Dial::advance)));
  limit_timeout(plan_.timeout);
  return {};
}

void Dial::limit_timeout(Duration timeout) { loop_.at(Clock::now() + timeout, handler(&Dial::connect_expired)); }

Status Dial::connect_expired() {
  if (stage_ != Stage::connecting) return {};
  return fail(Code::system, "cannot connect to {}: no answer", plan_.route.target.text());
}

Status Dial::handshake_expired() { return fail(Code::system, "it took the connection, but does not answer"); }

Status Dial::advance() {
  if (stage_ == Stage::connecting) {
    RY_TRY(connect_outcome(line_.socket, plan_.route));
    stage_ = Stage::greeting;
    line_.watch->change(EPOLLIN);
    loop_.at(Clock::now() + std::max<Duration>(kHandshakeTimeout, plan_.timeout), handler(&Dial::handshake_expired));
    RY_TRY(line_.send(handshake_.own_greeting()));
  }
  RY_ASSIGN(const auto frame, line_.receive());
  if (!frame) return {};
  return stage_ == Stage::greeting ? on_greeting(*frame) : on_reply(*frame);
}

Status Dial::on_greeting(std::string_view frame) {
  RY_TRY(handshake_.take_greeting(frame));
  RY_ASSIGN(const Introduction introduction, plan_.greeted(handshake_.other_incarnation(), Address::of(line_.socket)));
  handshake_.use_secret(introduction.secret);
  purpose_ = introduction.request.purpose;
  stage_ = Stage::replying;
  if (purpose_ == wire::Purpose::link && full_packet_bytes(line_.socket) > 0) {
    // By then TCP has sent it four times.
    constexpr std::chrono::milliseconds kRequestTimeout(1200);
    loop_.at(Clock::now() + kRequestTimeout, handler(&Dial::check_request));
    loop_.at(Clock::now() + kHandshakeTimeout - kRequestTimeout, handler(&Dial::reply_expired));
  }
  return line_.send(handshake_.seal(line_.encode(introduction.request)));
}

Status Dial::check_request() {
  return tcp_state(line_.socket.get()).timeouts >= 2 ? lost_full_packet(Suspicion::request_lost) : Status();
}

Status Dial::reply_expired() { return lost_full_packet(Suspicion::reply_lost); }

Error Dial::lost_full_packet(Suspicion suspicion) {
  suspicion_ = suspicion;
  mtu_ = tcp_state(line_.socket.get()).mtu;
  return fail(Code::system, "it answers short packets, but not long ones: compare the MTUs along the way ({} here)",
              mtu_);
}

Status Dial::on_reply(std::string_view frame) {
  RY_ASSIGN(const std::string body, handshake_.open(frame));
  auto reply = wire::decode<wire::Reply>(body);
  if (!reply) return fail(Code::protocol, "its reply is malformed");
  if (reply->refusal) return *reply->refusal;
  stage_ = Stage::over;
  plan_.done(Answer{
      {line_.release(), handshake_.take_ciphers()}, handshake_.other_incarnation(), purpose_, *std::move(reply)});
  return {};
}

}  // namespace railyard::net
