// All that an engine knows and decides about one peer. It has no socket, thread or clock: it takes events, and asks
// its SessionIo for whatever is to be done.
#pragma once

#include <string_view>
#include <vector>

#include "session/channels.h"
#include "session/links.h"
#include "session/one_sided.h"
#include "session/sends.h"
#include "session/tag_matcher.h"

namespace railyard::engine {

/// One thread at a time. Events, including those given straight to a part, come in batches: advance() starts one and
/// settle() ends it. An empty batch is due at next_tick().
class Session {
 public:
  Session(SessionIo& io, memory::KeyTable& keys, const SessionOptions& options, Time now);
  Session(const Session&) = delete;

  void advance(Time now);
  void settle();
  Time next_tick() const;

  Rails& rails() { return rails_; }
  Links& links() { return links_; }
  Channels& channels() { return channels_; }
  const Jobs& jobs() const { return jobs_; }

  /// Comes before the first link.
  void identify(std::uint64_t own_incarnation, std::uint64_t peer_incarnation);
  void receive(LinkId link, std::string_view frame);

  /// Takes the operation, unless it fails. SessionIo::complete() follows exactly once.
  Status submit(Operation& operation);
  void cancel(OperationId id);
  /// The work that a blocked operation waited for has finished, or failed.
  void release(OperationId id, const Status& outcome);
  void placed(OperationId id, Status outcome) { ledger_.finish(id, std::move(outcome)); }
  /// A chunk with this notification in its header has landed. Returns the chunk's verdict.
  wire::Verdict deliver_rider(wire::Notify notification) { return one_sided_.deliver_rider(std::move(notification)); }
  void notifications_taken(std::size_t count, std::size_t bytes) { credits_.notifications_taken(count, bytes); }
  /// Tells the peer of this side's new addresses.
  void readdress(wire::Endpoints own) { context_.stream.send(wire::Readdress{std::move(own)}); }
  void reoffer(wire::Offer own) { context_.stream.send(wire::Reoffer{std::move(own)}); }
  /// Gives up the operations of a session that never connected, for another to take.
  std::vector<Operation> surrender();

  /// Ends the session. The peer is told once nothing more can land here.
  /// Code::closed also gives up the messages that were not received, even if the session has ended before.
  void close(Error why);
  const std::optional<Error>& ended() const { return ended_; }
  /// It has ended, every operation has completed and every connection is closed.
  bool finished() const { return ended_ && channels_.empty() && ledger_.empty() && jobs_.empty(); }
  /// Whether the peer's process is known to have ended.
  bool peer_exited() const { return ended_ && links_.saw_end_of_file(); }
  bool has_message(std::uint64_t tag) const { return matcher_.held().first(tag) != nullptr; }
  /// What the messages that wait for a receive cost in memory.
  std::uint64_t held_message_bytes() const { return matcher_.held().bytes(); }
  bool said_goodbye() const { return goodbye_heard_; }
  /// All but the name, the transport and the reason.
  PeerStats stats() const;

 private:
  void start(Ledger::Entry& entry);
  /// Ignores an operation that has ended.
  void stop(OperationId id, const Error& why);
  void declined(const wire::Decline& message);
  /// False if no job or key had ended.
  bool settle_operations();
  void dispatch(wire::Message& message);
  void tick();
  void end();
  bool peer_silent() const;

  Context context_;
  schedule::Scheduler scheduler_;
  Rails rails_{context_, scheduler_};
  Links links_{context_, rails_};
  Jobs jobs_{context_, scheduler_, rails_};
  Channels channels_{context_, scheduler_, rails_, jobs_};
  Credits credits_{context_};
  Ledger ledger_{context_, credits_};
  ReceiveKeys receive_keys_{context_};
  OneSided one_sided_{context_, ledger_, jobs_, receive_keys_, credits_};
  Sends sends_{context_, ledger_, jobs_, credits_};
  TagMatcher matcher_{context_, ledger_, receive_keys_, credits_};

  std::uint64_t peer_incarnation_ = 0;
  bool started_ = false;
  bool goodbye_heard_ = false;
  bool heard_all_ = false;  // the goodbye has overtaken no objection, so it tells exactly what the peer has taken
  std::optional<Error> ended_;
  Duration paused_{};  // by how much the session's time is behind
  Time last_tick_;
  Time next_tick_;
};

}  // namespace railyard::engine
