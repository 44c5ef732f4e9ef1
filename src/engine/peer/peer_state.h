// What stands behind a Peer: a Session, and the parts that do what it asks for with real sockets and threads.
//
// Every event reaches the session in a Batch, which holds the peer's one lock. The session answers through SessionIo,
// whose calls go on to the Connector, the LinkSockets and the ChannelEnds. Whatever could run a program's code, or
// another thread's, waits in an outbox until the lock is released.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/peer/channel_ends.h"
#include "engine/peer/connector.h"
#include "engine/peer/link_sockets.h"
#include "engine/peer/rail_map.h"

namespace railyard::engine {

/// Any thread may call it.
class PeerState final : public std::enable_shared_from_this<PeerState>, public ChannelOwner, private SessionIo {
 public:
  /// One batch of the session's events.
  class Batch {
   public:
    explicit Batch(PeerState& peer);
    /// For a caller that has taken the lock itself.
    Batch(PeerState& peer, std::unique_lock<std::mutex> lock);
    Batch(const Batch&) = delete;
    ~Batch();

   private:
    PeerState& peer_;
  };

  PeerState(std::shared_ptr<Core> core, const PeerOrigin& origin);

  // These take no lock.
  Core& core() const { return *core_; }
  Connector& connector() { return connector_; }
  LinkSockets& links() { return links_; }
  std::uint64_t own_id() const { return id_; }
  /// Its own, or, once it has turned out to be a peer that was known already, that one's.
  std::uint64_t id() const { return shown_id_; }
  bool over() const { return over_; }
  std::uint64_t held_message_bytes() const { return held_message_bytes_; }
  std::unique_lock<std::mutex> try_lock() { return {mutex_, std::try_to_lock}; }
  /// Whether the latest wait for a large transfer was so brief that the next had better spin.
  std::atomic<bool> waits_are_brief = false;

  // These take the lock.
  void with_session(const std::function<void(Session&)>& events) override;
  /// Operation::handle is the TransferState.
  Status submit(Operation operation);
  Result<std::shared_ptr<PeerState>> wait_connected(Timeout timeout);
  Status status();
  /// Whether it is still connecting, or has a link.
  bool answers();
  std::string name();
  PeerStats stats();
  /// Waits until nothing more lands from the peer, unless it is called on a thread that the channels may need.
  void close(const Error& why);
  void own_addresses_changed();
  void own_offer_changed(const wire::Offer& offer);
  /// The end that has carried the latest chunk in that direction, or null.
  std::shared_ptr<ChannelEnd> latest_end(bool sending);

  // These are for its parts, within a batch.
  Session& session() { return session_; }
  RailMap& rail_map() { return rails_; }
  ChannelEnds& ends() { return ends_; }
  void set_name(std::string_view name);
  /// Lets Engine::accept() return this peer, once.
  void announce();
  /// Hands its operations to the peer that it has turned out to be, and stands for that one from now on.
  void merge_into(const std::shared_ptr<PeerState>& other);
  /// An answer to the session that is known at once. It is given in the next round of this batch.
  void answer_soon(std::function<void()> answer) { answers_.push_back(std::move(answer)); }
  bool has_completions() const { return !outbox_.completions.empty(); }

 private:
  struct Completion {
    std::shared_ptr<void> transfer;
    Status outcome;
    std::uint64_t bytes;
  };
  struct Outbox {
    std::vector<std::pair<std::shared_ptr<ChannelEnd>, bool>> woken;  // and whether its work is alone
    std::vector<std::shared_ptr<void>> discarded;
    std::vector<Completion> completions;

    void deliver();
  };

  /// Calls `work` in a batch of this peer, or of the one that it has turned out to be.
  template <class Work>
  auto visit(Work&& work);
  void end_batch();
  void arm_timer();
  void report_unused_nics_later();
  Error about(Error error) const;

  void end_stopped(EndId end, const std::optional<Error>& failure, bool fenced) override;

  void dial(LinkId link, RailId rail) override { connector_.dial(link, rail); }
  void hang_up(LinkId link, bool graceful) override;
  void send(LinkId link, std::string_view frames) override { links_.send(link, frames); }
  void open_channel(EndId end, RailId rail) override { ends_.open(end, rail); }
  void close_channel(EndId end) override { ends_.close(end); }
  void channel_fenced(ChannelId channel) override { ends_.fenced(channel); }
  void wake_channel(ChannelId channel, bool alone) override {
    outbox_.woken.emplace_back(ends_.find({channel, true}), alone);
  }
  void deliver_note(EndId end, std::string note) override;
  TcpState link_state(LinkId link) const override { return links_.state(link); }
  TcpState channel_state(ChannelId channel) const override;
  void readdressed(const wire::Endpoints& endpoints) override;
  void reoffered(const wire::Offer& offer) override;
  bool crowded() const override { return core_->crowded(); }
  std::optional<schedule::Reach> reach(RailId rail, const schedule::Path& path) const override {
    return rails_.reach(rail, path);
  }
  void withdraw(const memory::Key& key, const memory::Grant& grant) override { core_->withdraw(key, grant); }
  void discard(std::shared_ptr<memory::Grant> grant) override { outbox_.discarded.push_back(std::move(grant)); }
  void place(OperationId id, std::shared_ptr<memory::Grant> into, std::string data) override;
  void complete(Operation operation, Status outcome) override;
  void notification(std::string message) override;
  void rail_changed(RailId rail, const std::optional<std::string>& failure) override;
  void fell_back(RailId rail, const std::string& reason) override;
  void lost(const Error& why) override;

  const std::shared_ptr<Core> core_;
  const std::uint64_t id_;
  std::atomic<std::uint64_t> shown_id_;
  std::atomic<bool> over_ = false;
  std::atomic<std::uint64_t> held_message_bytes_ = 0;  // as of the latest batch

  std::mutex mutex_;
  std::condition_variable settled_;  // it has connected, failed to, been merged, or stopped an end after its loss
  std::shared_ptr<PeerState> merged_into_;
  std::string name_;
  bool connected_ = false;
  bool announced_ = false;  // to Engine::accept()
  bool removed_ = false;    // from the directory
  RailMap rails_;
  Session session_;
  Connector connector_;
  LinkSockets links_{*this};
  ChannelEnds ends_{*this};
  std::vector<std::function<void()>> answers_;
  Outbox outbox_;
  Time timer_ = kNever;
};

}  // namespace railyard::engine
