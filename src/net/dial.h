// The dialler's side of the handshake that opens every connection. It runs on the control thread.
#pragma once

#include <functional>
#include <memory>

#include "net/connection.h"
#include "net/pairing.h"

namespace railyard::net {

/// One attempt. Dropping it, on any thread, ends it; a callback may then be under way.
class Dial : public std::enable_shared_from_this<Dial> {
 public:
  struct Introduction {
    wire::Secret secret;
    wire::Request request;
  };
  struct Answer {
    Connection connection;
    std::uint64_t incarnation = 0;  ///< The listener's, which it has now proved.
    wire::Purpose purpose = {};
    wire::Reply reply;
  };
  struct Plan {
    Route route;
    std::uint64_t own_incarnation = 0;
    /// How long TCP may take to connect.
    Duration timeout{};
    /// Says what to ask of the engine that has greeted, which has proved nothing yet.
    std::function<Result<Introduction>(std::uint64_t incarnation, const Address& local)> greeted;
    /// The errors are those of Links::dial_failed(), or the peer's refusal.
    std::function<void(Result<Answer>)> done;
  };

  static std::shared_ptr<Dial> start(EventLoop& loop, Plan plan);
  /// Whether a dial failed because small packets got through and a full one did not.
  enum class Suspicion : std::uint8_t { none, request_lost, reply_lost };
  Suspicion suspicion() const { return suspicion_; }
  unsigned mtu() const { return mtu_; }

  Dial(EventLoop& loop, Plan plan) : loop_(loop), plan_(std::move(plan)) {}

  /// Gives TCP only this much longer to connect. For the control thread.
  void limit_timeout(Duration timeout);

 private:
  enum class Stage : std::uint8_t { connecting, greeting, replying, over };

  /// A handler that takes a step, if the dial still exists.
  std::function<void()> handler(Status (Dial::*step)());
  Status connect();
  Status advance();
  Status on_greeting(std::string_view frame);
  Status on_reply(std::string_view frame);
  Status connect_expired();
  Status handshake_expired();
  Status check_request();
  Status reply_expired();
  Error lost_full_packet(Suspicion suspicion);

  EventLoop& loop_;
  Plan plan_;
  Stage stage_ = Stage::connecting;
  Suspicion suspicion_ = Suspicion::none;
  unsigned mtu_ = 0;
  HandshakeSocket line_;
  wire::Purpose purpose_ = {};
  wire::Handshake handshake_{wire::Handshake::Role::dialler, plan_.own_incarnation};
};

}  // namespace railyard::net
