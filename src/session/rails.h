// The rails to one peer: what they are, how they fare, and which may carry data.
#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "railyard/stats.h"
#include "schedule/rail_health.h"
#include "session/context.h"

namespace railyard::engine {

struct RailSpec {
  std::uint64_t name = 0;  ///< Equal on both sides.
  std::string transport;
  std::string nic;
  std::string remote;
  schedule::RailTraits traits;
  std::size_t channels = 0;      ///< Or 0 to follow the measured rate.
  bool fails_unnoticed = false;  ///< This and the next five are as in transport::Capabilities.
  bool carries_notifications = false;
  bool shortcut = false;
  bool costly_channels = false;
  bool has_queue_pairs = false;
  bool unproved = false;
  Duration open_timeout = std::chrono::seconds(8);
  Duration stall_timeout = std::chrono::seconds(2);

  /// A link runs along it and shows whether it works, and its channels are dialled as that link is. Any other rail is
  /// judged by its channels, whose ends find each other by notes. The fields below are about rails with a link.
  bool has_link = true;
  bool can_dial = true;
  bool carries_data = true;
  /// It goes wherever the routing table says, and is used only while no paired rail works.
  bool fallback = false;
  /// Nothing lies between the two engines, so a refused connection means that the peer is gone.
  bool loopback = false;
  /// The rails of one group are guesses at one NIC's counterpart. They are tried by rank until one works.
  int group = -1;
  int rank = 0;
};

struct Rail {
  using State = schedule::RailHealth::State;

  RailSpec spec;
  schedule::RailHealth health;
  Time added;
  bool worked = false;
  bool usable = false;
  bool reported_down = false;
  /// Something has come over it since the last ping.
  bool heard = false;
  /// Its link has missed the latest round of pings, which others have answered.
  bool silent = false;
  /// This side has dialled its link, and so can dial its channels. If not, the peer dials them.
  bool dialled = false;
  /// Since then it has been a last resort, because others have taken over its chunks. An answer to a ping ends that.
  Time sidelined_at = kNever;
  /// Its link is to be dialled again, and until then it is a last resort.
  bool reproving = false;
  /// Since its latest verdict: how often it has lost its chunks to others with nothing moving, and has stalled.
  int takeovers = 0;
  int stalls = 0;
  Duration round_trip{};
  Duration least_round_trip{};
  std::uint64_t bytes_received = 0;
  /// By how much compression has shortened the payload that has landed.
  std::uint64_t saved_sending_bytes = 0;
  std::uint64_t saved_receiving_bytes = 0;
  std::uint64_t bad_chunks = 0;
  /// Rises with each chunk that the rail is proved to have changed, and falls with each sound one.
  int distrust = 0;
  std::string last_failure = {};
  /// Why it carries less than it could, while it is up.
  std::string handicap = {};

  bool in_doubt() const { return sidelined_at != kNever || reproving; }
  bool paired_link() const { return spec.has_link && !spec.fallback; }
};

class Rails {
 public:
  Rails(Context& context, schedule::Scheduler& scheduler) : context_(context), scheduler_(scheduler) {}

  RailId add(RailSpec spec);
  std::optional<RailId> find(std::uint64_t name) const;
  std::size_t size() const { return rails_.size(); }
  Rail& operator[](RailId id) { return rails_[id]; }
  const Rail& operator[](RailId id) const { return rails_[id]; }

  void spec_changed(RailId id);
  /// SessionIo::reach() has other answers now.
  void reach_changed() { scheduler_.route_all(); }
  void connected(RailId id);
  /// Takes the rail down, or notes that it has failed once more.
  void failed(RailId id, std::string reason);
  /// The rail has changed a chunk's bytes. It goes down if it does so to more than about one in five.
  void corrupted(RailId id);
  void retired(RailId id);
  /// As Rail::sidelined_at and Rail::reproving.
  void set_sidelined(RailId id, bool sidelined);
  void reprove(RailId id);
  /// The kernel's measure, which is there before the first ping and leaves out the time that threads wait.
  void set_least_round_trip(RailId id, Duration round_trip);
  void measured(RailId id, Duration round_trip);
  void tick();

  /// The rails that have gone down since the last call.
  std::vector<RailId> take_failed() { return std::exchange(failed_, {}); }
  /// Whether tick() has something to do soon.
  bool unsettled() const { return !reports_.empty(); }
  /// Whether some rail could carry the path if it worked.
  bool could_reach(const schedule::Path& path) const;
  std::vector<RailStats> stats() const;

 private:
  struct Report {
    Time when;
    RailId rail;
    std::optional<std::string> failure;
  };

  void choose_usable();
  bool shown(RailId id) const;

  Context& context_;
  schedule::Scheduler& scheduler_;
  std::deque<Rail> rails_;
  std::vector<RailId> failed_;
  std::vector<Report> reports_;
};

/// The peer's own words for why a rail has failed, made fit for a log.
std::string peer_says(std::string_view reason);

}  // namespace railyard::engine
