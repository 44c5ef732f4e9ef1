// One end of a channel at work: a transport's end below, the session above, and staging in between.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/tcp_state.h"
#include "datapath/stage.h"
#include "session/session.h"

namespace railyard::engine {

/// A peer, as its tasks see it.
class ChannelOwner {
 public:
  /// Runs one batch of events, under the peer's lock.
  virtual void with_session(const std::function<void(Session&)>& events) = 0;
  virtual void end_stopped(EndId end, const std::optional<Error>& failure, bool fenced) = 0;

  SlotCount& slots(bool sending) { return slots_[sending ? 1 : 0]; }

 protected:
  ~ChannelOwner() = default;

 private:
  std::array<SlotCount, 2> slots_{};
};

struct EndSetup {
  std::shared_ptr<ChannelOwner> owner;
  EndId end;
  transport::Transport& transport;
  transport::Rail rail;
  net::Connection connection;
  Staging& staging;
  const memory::KeyTable& keys;
  int node = -1;         ///< For staging.
  bool encrypt = false;  ///< The two sides have agreed on it.
  bool takes_compressed = false;
};

class ChannelEnd : public Task {
 public:
  static std::shared_ptr<ChannelEnd> make_sending(EndSetup setup);
  static std::shared_ptr<ChannelEnd> make_receiving(EndSetup setup);

  /// Any thread may call these two. With `here`, the calling thread sends the work itself if it can.
  void offer_work(bool here);
  void deliver(std::string note);
  /// Of the connection that it was given. Any thread may ask.
  TcpState tcp_state() const;
  bool callers_may_pump() const { return setup_.rail.capabilities.callers_may_pump; }

  /// Once it has stopped: the zero-copy slots of the chunks that had no verdict.
  std::vector<SlotPool::Slot> take_zero_copy_slots() { return std::move(zero_copy_slots_); }

 protected:
  explicit ChannelEnd(EndSetup setup) : setup_(std::move(setup)), socket_(setup_.connection.socket.get()) {}

  virtual Result<transport::Channel*> open() = 0;
  virtual Result<transport::Activity> step(transport::Readiness readiness) = 0;
  /// Destroys the transport's end.
  virtual void close() = 0;
  /// Gives up every chunk, slot and pin. False while the GPU still has one.
  virtual bool drain() = 0;

  /// Whether the chunks in hand are small, and so may be moved by a thread that is not the worker.
  virtual bool is_light() const = 0;
  /// Counts a chunk towards worth_spinning_for().
  void note_chunk(std::uint64_t bytes) {
    streaming_ = bytes >= kSmallJobBytes && setup_.rail.capabilities.buffers_bulk;
  }
  void relay_note(std::string note);
  /// Empty if none is free. `grant` gets the pool's.
  Result<SlotPool::Slot> take_slot(int device, transport::GpuRoute route, std::shared_ptr<memory::Grant>& grant);
  /// Asks the transport, for GPU memory.
  transport::GpuRoute route_of(const transport::Payload& payload) const;

  EndSetup setup_;
  wire::Sealer sealer_;
  std::vector<SlotPool::Slot> zero_copy_slots_;
  std::atomic<bool> work_offered_ = false;
  bool on_caller_ = false;  // this step runs in try_turn()

 private:
  std::optional<transport::Activity> run(transport::Readiness readiness) final;
  Result<transport::Activity> work(transport::Readiness readiness);
  bool run_light() final;
  bool worth_spinning_for() const final { return !streaming_; }
  bool stop();

  transport::Channel* channel_ = nullptr;
  std::optional<Error> failure_;
  bool fenced_ = true;
  bool streaming_ = false;
  std::pair<int, SlotPool*> last_pool_{kHost, nullptr};

  mutable std::mutex socket_mutex_;
  int socket_;  // -1 from before it is closed

  std::mutex notes_mutex_;
  std::vector<std::string> notes_;
  std::size_t notes_bytes_ = 0;
  std::atomic<bool> has_notes_ = false;
};

}  // namespace railyard::engine
