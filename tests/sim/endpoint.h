// A real Session, with the simulator as its SessionIo. It stands where PeerState stands in the engine.
#pragma once

#include <list>
#include <map>

#include "session/session.h"
#include "sim/lane.h"
#include "wire/framing.h"

namespace railyard::sim {

class Endpoint final : private engine::SessionIo {
 public:
  struct RailChange {
    Time when;
    const Wire* wire;
    std::optional<std::string> failure;
  };

  /// Side 0 dials first. Side 1 has no session until that call arrives.
  Endpoint(Timeline& timeline, Process& owner, int own_side, std::vector<Wire*> wires, engine::SessionOptions options)
      : time(timeline), process(owner), side(own_side), wires_(std::move(wires)), options_(std::move(options)) {}

  void connect(Endpoint& listener);
  bool started() const { return session_.has_value(); }
  engine::Session& session() { return *session_; }
  Endpoint& other() const { return *other_; }

  /// Gives the session one batch of events.
  template <class Events>
  void batch(Events&& events) {
    begin_batch();
    events(*session_);
    end_batch();
  }
  void carrier_changed(const Wire& wire);
  Lane* lane(engine::EndId end) const;
  void end_stopped(engine::EndId end, const std::optional<Error>& failure, bool fenced);
  RailStats stats(const Wire& wire);
  std::size_t links() const { return links_.size(); }
  std::size_t lanes() const { return lanes_.size(); }

  Timeline& time;
  Process& process;
  const int side;
  /// These are called inside a batch.
  std::function<void(engine::OperationId, const Status&, std::uint64_t bytes)> on_complete;
  std::function<void(const std::string&)> on_notification;

  std::vector<RailChange> rail_changes;
  std::size_t fallbacks = 0;
  std::optional<Error> loss;
  /// Its program has closed it.
  bool closed = false;
  Time last_verdict;
  std::uint64_t chunks_sent = 0;
  std::uint64_t link_writes = 0;
  /// Real time spent in batches, counted while it has a value.
  std::optional<Duration> stopwatch;

 private:
  // What a dial is for: a link, or the dialler's end of a channel.
  using Purpose = std::variant<engine::LinkId, engine::EndId>;
  struct Call {
    Purpose purpose;
    engine::RailId rail = 0;
    Time give_up;
    Socket* socket = nullptr;
    bool over = false;
  };

  // In endpoint.cpp.
  void begin_batch();
  void end_batch();
  engine::RailId rail_of(Wire& wire);
  void meet();
  void start_link(engine::LinkId id, engine::RailId rail, Socket& socket);
  void read_link(const Socket& socket, std::string_view bytes);
  Lane& start_lane(engine::EndId end, engine::RailId rail, Socket* socket);
  void never_ran(engine::EndId end, const std::optional<Error>& failure);

  void dial(engine::LinkId link, engine::RailId rail) override { start_call(link, rail); }
  void hang_up(engine::LinkId link, bool graceful) override;
  void send(engine::LinkId link, std::string_view frames) override;
  void open_channel(engine::EndId end, engine::RailId rail) override;
  void close_channel(engine::EndId end) override;
  void wake_channel(engine::ChannelId channel, bool /*alone*/) override { lanes_.at({channel, true})->offer_work(); }
  void deliver_note(engine::EndId end, std::string note) override;
  TcpState link_state(engine::LinkId link) const override { return links_.at(link)->state(); }
  TcpState channel_state(engine::ChannelId channel) const override { return lanes_.at({channel, true})->state(); }
  bool crowded() const override { return process.channels >= process.channel_cap; }
  std::optional<schedule::Reach> reach(engine::RailId rail, const schedule::Path& path) const override;
  void withdraw(const memory::Key& key, const memory::Grant& /*grant*/) override { process.keys.remove(key); }
  void discard(std::shared_ptr<memory::Grant> /*grant*/) override {}
  void place(engine::OperationId id, std::shared_ptr<memory::Grant> into, std::string data) override;
  void complete(engine::Operation operation, Status outcome) override {
    on_complete(operation.id, outcome, operation.bytes);
  }
  void notification(std::string message) override;
  void rail_changed(engine::RailId rail, const std::optional<std::string>& failure) override;
  void fell_back(engine::RailId /*rail*/, const std::string& /*reason*/) override { fallbacks++; }
  void lost(const Error& why) override;

  // In calls.cpp.
  void start_call(Purpose purpose, engine::RailId rail);
  void knock(Call& call);
  void request(Call& call);
  void admit(Call& call, Wire& wire);
  void answered(Call& call, const Status& outcome);
  bool drop_call(Purpose purpose);

  std::vector<Wire*> wires_;
  engine::SessionOptions options_;
  Endpoint* other_ = nullptr;
  std::optional<engine::Session> session_;
  std::vector<Wire*> rails_;  // by RailId
  bool met_ = false;
  std::list<Call> all_calls_;
  std::map<Purpose, Call*> calls_;
  std::map<engine::LinkId, Socket*> links_;
  std::map<const Socket*, wire::Deframer> deframers_;
  std::list<Lane> all_lanes_;
  std::map<engine::EndId, Lane*> lanes_;
  std::vector<Task> answers_;
  Time timer_ = kNever;
  Time batch_began_;
};

}  // namespace railyard::sim
