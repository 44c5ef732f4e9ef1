// Wires, and the connections on them. A connection is TCP at its least convenient: what has left the sender is never
// lost, so a silent wire delivers it when it wakes, even after the sender has closed.
#pragma once

#include <array>
#include <deque>
#include <list>
#include <optional>

#include "base/tcp_state.h"
#include "base/units.h"
#include "session/rails.h"
#include "sim/process.h"

namespace railyard::sim {

/// One direction of a wire, or a limit that several share. Its connections take turns.
struct Line {
  double bytes_per_s = 0;
  std::deque<Socket*> turns = {};
  bool busy = false;
};

struct WireSpec {
  double bytes_per_s = 125e6;
  Duration latency = 20us;
  /// Without a link it is one-sided, and of a tier before TCP.
  engine::RailSpec rail = {.traits = {.tier = 2, .chunk_bytes = 512 * kKiB, .chunk_spans = 4096, .window_chunks = 256}};
  /// As behind NAT: side 1 cannot dial, and learns of the rail from the first call.
  bool one_dials = false;
  /// Both sides know the rail, but a firewall drops the calls of side 1.
  bool firewalled = false;
  /// Its channels cannot always prove that nothing more lands.
  bool leaky = false;
  /// The most that one channel moves, as when a core is the limit.
  double channel_bytes_per_s = 1e15;
  std::optional<int> near_gpu = {};
  /// For the other GPUs.
  schedule::Spill spill = schedule::Spill::by_default;
  /// Chunks from or to this device turn out to be out of its reach.
  std::optional<int> refused_device = {};
};

/// A rail as the RDMA transports describe theirs.
inline WireSpec rdma_wire(double bytes_per_s, Duration round_trip) {
  return {.bytes_per_s = bytes_per_s,
          .latency = round_trip / 2,
          .rail = {.traits = {.tier = 0, .chunk_bytes = kMiB, .chunk_spans = 4096, .window_chunks = 64},
                   .channels = 1,
                   .fails_unnoticed = true,
                   .has_queue_pairs = true,
                   .has_link = false}};
}

class Wire : public WireSpec {
 public:
  Wire(Timeline& time, const WireSpec& spec) : WireSpec(spec), time_(time) {}

  /// The two ends of a new connection, by side.
  std::array<Socket*, 2> connect(std::array<Process*, 2> owners);
  void set_rate(double rate);
  /// Drops what that side sends.
  void silence(int side) { drops_[side] = true; }
  void blackhole() { drops_ = {true, true}; }
  /// Aborts the connections at that side.
  void reset(int side);
  void heal();
  /// Each connection loses packets, and waits for up to `longest` to send them again.
  void congest(Duration longest);
  bool drops(int side) const { return drops_[side]; }
  bool works() const { return !drops_[0] && !drops_[1]; }
  std::size_t open_sockets() const;

  /// By the side that sends.
  std::array<Line*, 2> lines{&own_lines_[0], &own_lines_[1]};
  bool has_carrier = true;
  /// A firewall refuses new connections, and lets the open ones be.
  bool refuses_calls = false;
  /// Only small packets pass, as with mismatched MTUs.
  bool drops_bulk = false;
  /// One in so many of the chunks that it carries fails its checksum, or none if it is 0.
  std::uint64_t corrupts_one_in = 0;

 private:
  Timeline& time_;
  std::array<Line, 2> own_lines_{Line{bytes_per_s}, Line{bytes_per_s}};
  std::array<bool, 2> drops_{};
  std::list<Socket> sockets_;
};

class Socket {
 public:
  struct Packet {
    std::uint64_t bytes = 0;
    Task arrived;
    Task left = {};  ///< Called when its last byte is on the wire.
    Time due = {};
    bool bulk = false;
  };

  Socket(Timeline& time, Wire& wire, int side, Process& owner) : time_(time), wire_(wire), side_(side), owner_(owner) {}

  void send(Packet packet);
  void close(bool graceful);
  bool open() const { return open_; }
  std::size_t unsent() const { return unsent_.size(); }
  TcpState state() const;
  Socket& other() const { return *other_; }
  void resume_reading(Duration delay);

  /// The connection has ended, by an end of file or not. The socket is closed by then.
  std::function<void(bool orderly)> broken;
  /// The death of its process ends it with an end of file.
  bool lingers = false;

 private:
  friend class Wire;

  bool is_held_up() const;
  void join_line();
  void serve(Line& line);
  void served(std::uint64_t bytes);
  void launch(Packet packet);
  void deliver();
  void send_reset();
  void end(bool orderly);

  Timeline& time_;
  Wire& wire_;
  int side_;
  Process& owner_;
  Socket* other_ = nullptr;
  bool open_ = true;
  bool in_line_ = false;
  std::list<Packet> unsent_;
  std::list<Packet> on_the_way_;
  Time stalled_since_ = kNever;
  Time backs_off_until_;
  Time acknowledged_at_ = time_.now();
  bool lossy_ = false;
};

}  // namespace railyard::sim
