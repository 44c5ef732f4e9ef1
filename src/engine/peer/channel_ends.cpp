#include "engine/peer/channel_ends.h"

#include "engine/peer/peer_state.h"

namespace railyard::engine {

void ChannelEnds::open(EndId end, RailId rail) {
  peer_.core().open_channels++;
  peer_.session().rails()[rail].spec.has_link ? peer_.connector().dial(end, rail) : start(end, rail, {});
}

void ChannelEnds::accept(EndId end, RailId rail, net::Connection connection) {
  peer_.core().open_channels++;
  start(end, rail, std::move(connection));
}

void ChannelEnds::dialled(EndId end, RailId rail, Result<net::Connection> connection) {
  connection ? start(end, rail, *std::move(connection)) : never_ran(end, connection.error());
}

void ChannelEnds::start(EndId end, RailId rail, net::Connection connection) {
  Core& core = peer_.core();
  const transport::Rail& way = peer_.rail_map()[rail].rail;
  EndSetup setup{peer_.shared_from_this(),
                 end,
                 peer_.rail_map().transport(rail),
                 way,
                 std::move(connection),
                 core.staging,
                 core.keys,
                 core.workers.node_for(way.nic),
                 peer_.session().channels().stage().encrypts(),
                 peer_.session().channels().stage().takes_compressed()};
  auto made = end.sending ? ChannelEnd::make_sending(std::move(setup)) : ChannelEnd::make_receiving(std::move(setup));
  if (const Status running = core.workers.run(made, way.nic, end.sending); !running)
    return never_ran(end, running.error());
  running_[end] = std::move(made);
}

void ChannelEnds::never_ran(EndId end, const std::optional<Error>& failure) {
  peer_.core().open_channels--;
  peer_.core().relieve_shortage();
  peer_.answer_soon([this, end, failure] { peer_.session().channels().stopped(end, failure, true); });
}

void ChannelEnds::close(EndId end) {
  if (peer_.connector().give_up(end)) return never_ran(end, std::nullopt);
  if (const auto found = find(end)) found->request_stop();
}

std::shared_ptr<ChannelEnd> ChannelEnds::find(EndId end) const {
  const auto found = running_.find(end);
  return found != running_.end() ? found->second : nullptr;
}

void ChannelEnds::stopped(EndId end, const std::optional<Error>& failure, bool fenced) {
  std::vector<SlotPool::Slot> slots = running_.extract(end).mapped()->take_zero_copy_slots();
  if (end.sending && zero_copy_slots_.erase(end.channel) == 0 && !slots.empty())
    zero_copy_slots_[end.channel] = std::move(slots);
  peer_.core().open_channels--;
  if (failure) peer_.core().relieve_shortage();
  peer_.session().channels().stopped(end, failure, fenced);
}

void ChannelEnds::fenced(ChannelId channel) {
  if (running_.contains({channel, true})) {
    zero_copy_slots_[channel].clear();
  } else {
    zero_copy_slots_.erase(channel);
  }
}

// A frozen peer on this machine can wake and read them at any time, so they are never filled again. Only a part of the
// pool is ever sent without a copy, and chunks are copied when that is used up.
void ChannelEnds::release_slots() {
  for (auto& [channel, slots] : std::exchange(zero_copy_slots_, {})) {
    for (SlotPool::Slot& slot : slots) {
      if (!peer_.session().peer_exited()) SlotPool::retire(std::move(slot));
    }
  }
}

}  // namespace railyard::engine
