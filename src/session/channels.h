// The data channels to and from one peer: opened on demand, closed when idle, and fenced before their chunks go again.
//
// A channel's unacknowledged chunks are queued again, or their aborted jobs end, only once both of its ends have
// stopped. The rail may merely be silent, and deliver them yet. The same holds when idle rails take over the chunks of
// a slow or silent one, which is therefore done by closing its channels, and blames nobody.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "session/jobs.h"
#include "session/stage_policy.h"
#include "session/tuning.h"
#include "wire/chunk.h"

namespace railyard::engine {

class Channels {
 public:
  Channels(Context& context, schedule::Scheduler& scheduler, Rails& rails, Jobs& jobs)
      : context_(context),
        scheduler_(scheduler),
        rails_(rails),
        jobs_(jobs),
        tuning_(context, scheduler, rails),
        stage_(context, scheduler, rails) {}

  StagePolicy& stage() { return stage_; }
  const StagePolicy& stage() const { return stage_; }

  // Events from the SessionIo.

  /// The peer has dialled a channel. On success the caller starts that end.
  Status accept(EndId end, RailId rail);
  void opened(ChannelId id);
  /// The round trip of a rail without links.
  void measured(ChannelId id, Duration round_trip);
  /// The end touches no memory any more. `failure` says why, unless it was asked to close.
  void stopped(EndId end, const std::optional<Error>& failure, bool fenced);
  void send_note(EndId end, std::string note);

  /// As Scheduler::take(). Jobs::target() has the rest.
  const schedule::Chunk* take(ChannelId id);
  /// The notification that the chunk's header is to carry, or null.
  const wire::Notify* rider(ChannelId id, const schedule::Chunk& chunk) const;
  /// Code::corrupt sends the chunk again, and counts against the rail.
  void finished(ChannelId id, wire::Verdict verdict, StagePolicy::Packed packed = {});
  /// The oldest chunk has failed its checksum, but in memory that a program may have been changing. It is sent again
  /// without blame, and for a while all chunks are sealed, so that the next mismatch tells whose fault it is.
  void mismatched(ChannelId id);
  /// How a chunk that was just taken is to go, on a rail that carries sealed chunks.
  StagePolicy::Steps steps_for(ChannelId id, const schedule::Chunk& chunk) {
    return stage_.steps_for(sending_.at(id).rail, chunk.bytes);
  }
  void unreachable(ChannelId id, const std::string& reason);
  /// A chunk of `job` cannot be sent for a reason on this side. The channel closes, and its rail is not blamed.
  void local_failure(ChannelId id, JobId job, const Error& why);
  void alive(ChannelId id);
  void received(ChannelId id, std::uint64_t bytes, std::uint64_t saved_bytes = 0);

  // Messages from the peer.

  void on(const wire::OpenChannel& message);
  void on(const wire::CloseChannel& message);
  void on(const wire::ChannelClosed& message);
  void on(wire::ChannelNote& message);

  // From the session.

  /// Closes the sending channels of one rail.
  void close_rail(RailId rail);
  /// Closes every end, and waits for no fence. `fenced` says whether the peer has stopped its own.
  void close_all(bool fenced);
  /// Opens what the queued work needs, and wakes the channels that have something to take.
  void settle();
  bool stages_host_memory() { return tuning_.stages_host_memory(); }
  void tick(bool peer_silent);
  /// Frees the chunks of each rail that holds up the end of a transfer. False if there was none.
  bool take_over();
  /// Asks the peer to close its idle channels, because this engine has become crowded.
  void tell_crowded();
  /// Whether a channel is opening or closing, or should close soon.
  bool unsettled() const;

  bool empty() const { return sending_.empty() && receiving_.empty(); }
  bool receiving() const { return !receiving_.empty(); }
  /// Whether a receiving end has stopped without proof that nothing more lands.
  bool leaked() const { return leaked_; }
  /// The channel of the latest chunk in that direction.
  EndId latest(bool sending) const { return {latest_[sending ? 1 : 0], sending}; }
  /// Whether this side waits for an answer on the rail: a chunk's verdict, or a channel's opening.
  bool awaits_answer(RailId rail) const;
  /// The rail of the latest chunk, either way.
  std::optional<RailId> last_rail() const { return last_rail_; }

 private:
  struct Sending {
    RailId rail = 0;
    bool running = false;  // the SessionIo has this end
    bool open = false;     // and the scheduler knows it
    bool probing = false;  // both ends are made, and only the rail itself keeps it from opening
    bool used = false;     // it has taken a chunk
    bool closing = false;
    bool peer_stopped = false;
    bool merely_slow = false;  // its chunks are taken over, and do not count as retries
    Time last_life;            // or when it began to open, or to close
    Time last_used;
    Time last_verdict = {};  // or when it began to wait for one
  };
  struct Receiving {
    RailId rail = 0;
    bool closing = false;
  };

  void open_for_demand();
  void open_for_failover(const std::vector<RailId>& rails);
  std::vector<RailId> slow_ones_last(const std::vector<RailId>& rails) const;
  void open(RailId rail);
  std::size_t count(RailId rail) const;
  bool crowded() const;
  Duration idle_limit(const Sending& channel) const;
  Duration within_timeout(Duration wait, double share) const;
  void check(ChannelId id, Sending& channel);
  void stalled(ChannelId id, const Error& why);
  void probe_rails();
  Status admit(ChannelId id, RailId rail);

  // Closing and fencing.
  void close(ChannelId id, std::optional<std::string> rail_failure = {});
  void failed(ChannelId id, const Error& why);
  void close_idle(std::size_t tier);
  void abort_unfenced(ChannelId id, bool pulls_too);
  void peer_stopped(ChannelId id, bool fenced);
  void forget_if_stopped(ChannelId id);

  Context& context_;
  schedule::Scheduler& scheduler_;
  Rails& rails_;
  Jobs& jobs_;
  Tuning tuning_;
  StagePolicy stage_;
  std::map<ChannelId, Sending> sending_;
  std::map<ChannelId, Receiving> receiving_;
  ChannelId last_id_ = 0;
  Time refused_until_;
  Time refused_since_ = kNever;  // no channel has opened since a NIC had no queue pair for one
  std::size_t refusals_ = 0;
  Time failing_over_until_;  // a rail that fails unnoticed has just failed
  bool replan_ = false;
  bool peer_silent_ = false;
  bool slow_to_open_ = false;  // a channel is slow to open, so one is opened on every rail
  bool leaked_ = false;
  std::optional<RailId> last_rail_;
  std::array<ChannelId, 2> latest_{};
};

}  // namespace railyard::engine
