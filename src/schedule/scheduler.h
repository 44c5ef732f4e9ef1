// Spans to chunks to channels, for one peer. It has no socket, thread or clock.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "schedule/chunk_size.h"
#include "schedule/rate.h"
#include "schedule/spans.h"
#include "schedule/turns.h"

namespace railyard::schedule {

using JobId = std::uint64_t;
using ChannelId = std::uint64_t;
/// Counts from 0, in the order of add_rail().
using RailId = std::size_t;

enum class Policy : std::uint8_t { adaptive, round_robin };

/// All that decides which rails may carry a job.
struct Path {
  int local_device = kHost;
  int local_numa = -1;  ///< Of host memory.
  int remote_device = kHost;
  bool pull = false;          ///< The bytes come from the peer, which takes a one-sided transport.
  bool into_view = false;     ///< Only the peer can tell where the bytes go, which takes a message transport.
  bool small_blocks = false;  ///< Of a pull: the peer could pack them, and so write them sooner than a NIC reads them.
  std::uint32_t refused = 0;  ///< A bit for each RailTraits::tier that has turned out not to reach this memory.

  auto operator<=>(const Path&) const = default;
};

struct RailTraits {
  /// A job uses only the lowest tier that has a usable rail for it. No two transports share one.
  std::size_t tier = 0;
  std::uint64_t chunk_bytes = 0;
  std::size_t chunk_spans = 0;
  std::size_t window_chunks = 0;
  bool fixed_window = false;
};

/// Whether a large job uses a rail while a nearer one works.
enum class Spill : std::uint8_t {
  by_default,  ///< Unless a trial shows that this gains nothing.
  by_trial,    ///< Only once a trial has shown a gain.
  never,
};

/// How well a rail suits a path.
struct Reach {
  int distance = 0;  ///< Less is nearer.
  Spill spill = Spill::by_default;
};

/// Nothing if the rail cannot carry the path.
using Router = std::function<std::optional<Reach>(RailId, const Path&)>;

struct Chunk {
  JobId job = 0;
  std::uint64_t bytes = 0;
  std::vector<Span> spans;
  bool brief = false;  ///< As in RateMeter::acknowledged().
};

/// One thread at a time.
class Scheduler {
 public:
  /// Unfinished work, and the rails that may carry it, nearest first.
  struct Demand {
    const std::vector<RailId>& rails;
    const std::vector<RailId>& able;  ///< With the rails that would take over if those failed.
    std::uint64_t bytes;
  };

  Scheduler(Policy policy, Router router) : policy_(policy), router_(std::move(router)) {}

  RailId add_rail(const RailTraits& traits);
  /// The tier stays as it is.
  void set_traits(RailId id, const RailTraits& traits) { rails_[id].traits = traits; }
  void set_usable(RailId id, bool usable);
  void set_round_trip(RailId id, Duration round_trip) { rails_[id].meter.set_round_trip(round_trip); }
  /// Only this many of each rail's channels take work.
  void set_width(RailId id, std::size_t channels);
  /// Whether large jobs use the far rails of that kind too.
  void set_spill(Spill kind, bool spill);
  /// Asks the router again, whose answers have changed.
  void route_all();

  void add_channel(ChannelId id, RailId rail);
  /// It takes no more chunks. Those in flight stay its own.
  void retire_channel(ChannelId id);
  /// Queues its chunks again. Call it only once nothing more can land from the channel, or their jobs are stopped.
  /// `failed` says whether they count as retries.
  void remove_channel(ChannelId id, bool failed = true);

  /// `spans` have passed check_and_merge(), and hold `bytes`, which is not 0.
  void add_job(JobId id, const Path& path, std::vector<Span> spans, std::uint64_t bytes);
  /// No more of it is handed out.
  void stop_job(JobId id);

  /// The channel's next chunk, which stays valid while it is in flight. Null if it is to wait: for its own
  /// acknowledgements, or to be named by take_woken().
  const Chunk* take(ChannelId id, Time now);
  /// Ends the channel's oldest chunk.
  void acknowledge(ChannelId id, Time now);
  /// The same for a chunk that has to be sent again, on any channel.
  void retry(ChannelId id);
  /// The same for a chunk whose memory the channel's transport cannot reach: its job goes on in another tier.
  void reroute(ChannelId id);

  /// Calls `wake` for the waiting channels that now have something to take.
  void take_woken(Time now, const std::function<void(ChannelId)>& wake);
  /// Jobs that were stopped or have been carried whole, and have nothing in flight. They are forgotten here.
  std::vector<JobId> take_settled() { return std::exchange(settled_, {}); }

  /// Whether work has been added or queued again, or rails or channels have changed, since the last call.
  bool take_demand_changed() { return std::exchange(demand_changed_, false); }
  void for_each_demand(const std::function<void(const Demand&)>& visit) const;
  /// Whether idle rails could carry what this one has in flight much sooner than it is going to.
  bool is_straggler(RailId id, Time now) const;
  /// Lowers a straggler's rate to what its wait has shown.
  void slow_down(RailId id, Time now);
  /// The jobs that no usable rail can carry.
  std::vector<JobId> stranded_jobs() const;
  bool has_route(const Path& path) { return !flow_for(path).rails.empty(); }
  const Path& path_of(JobId id) const { return jobs_.at(id).flow->path; }
  /// Whether any queued or moving job has far rails of that kind.
  bool could_spill(Spill kind) const;
  const std::deque<Chunk>& in_flight(ChannelId id) const { return channels_.at(id).chunks; }
  std::uint64_t queued_bytes() const;
  std::uint64_t unfinished_bytes() const { return queued_bytes() + meter_.in_flight_bytes(); }
  const RateMeter& meter() const { return meter_; }
  const RateMeter& meter(RailId id) const { return rails_[id].meter; }
  std::uint64_t retries(RailId id) const { return rails_[id].retries; }
  std::size_t channels_in_use(RailId id) const { return rails_[id].in_use(); }

 private:
  struct Job;
  struct Channel {
    ChannelId id = 0;
    RailId rail = 0;
    std::deque<Chunk> chunks;
    std::uint64_t in_flight_bytes = 0;
    bool in_use = false;
    bool waiting = false;
  };
  struct Rail {
    RailTraits traits;
    bool usable = false;
    std::size_t width = 1;
    std::vector<Channel*> channels;  // but for the retired
    RateMeter meter;
    std::uint64_t proven_bytes = 0;  // delivered since it last became usable
    std::uint64_t retries = 0;
    std::size_t flow_turn = 0;

    std::size_t in_use() const { return std::min(width, channels.size()); }
  };
  // Over those of a flow's rails that have channels.
  struct Totals {
    std::uint64_t version = 0;
    double bytes_per_s = 0;
    double fastest_near = 0;
    std::uint64_t in_flight_bytes = 0;
  };
  // The jobs of one path.
  struct Flow {
    enum class Role : std::uint8_t { none, near, far };
    Path path;
    std::vector<RailId> rails;            // the near ones first
    std::vector<RailId> able;             // the same, with the far ones even if it does not spill
    std::vector<Role> roles;              // by RailId
    std::array<bool, 3> has_far_rails{};  // by Spill
    Turns<Job*> turns;
    std::uint64_t queued_bytes = 0;
    std::uint64_t in_flight_bytes = 0;
    Totals totals;
    std::size_t rail_turn = 0;  // for Policy::round_robin
  };
  struct Job {
    JobId id = 0;
    Flow* flow = nullptr;
    std::uint64_t bytes = 0;
    std::vector<SpanCursor> unsent;  // the last goes first
    std::uint64_t queued_bytes = 0;
    std::uint64_t in_flight_bytes = 0;
    Turns<Job*>::Place place;  // while it has queued bytes
    bool stopped = false;
  };
  struct Offer {
    Flow* flow = nullptr;
    std::uint64_t bytes = 0;
    bool window_full = false;
  };

  // Which rails carry a flow, and what a channel is offered.
  Flow& flow_for(const Path& path);
  void route(Flow& flow) const;
  void mark_channels_in_use(Rail& rail);
  Offer best_offer(const Channel& channel, Time now) const;
  const Totals& totals_of(Flow& flow) const;
  Offer offer(Flow& flow, const Channel& channel, Time now) const;
  std::optional<RailId> rail_in_turn(const Flow& flow) const;

  void set_queued(Job& job, std::uint64_t bytes);
  Chunk pop_oldest(Channel& channel);
  void requeue_oldest(Channel& channel);
  void settle_if_done(Job& job);

  Policy policy_;
  Router router_;
  std::array<bool, 3> spills_{true, false, false};  // by Spill
  bool demand_changed_ = false;
  std::uint64_t version_ = 1;  // of the meters, the routes and the channels
  std::vector<Rail> rails_;
  std::unordered_map<ChannelId, Channel> channels_;
  std::unordered_map<JobId, Job> jobs_;
  std::map<Path, Flow> flows_;
  std::vector<Flow*> queued_flows_;  // those with queued bytes
  std::vector<Channel*> waiting_;
  std::vector<JobId> settled_;
  RateMeter meter_;
};

}  // namespace railyard::schedule
