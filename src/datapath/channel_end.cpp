#include "datapath/channel_end.h"

#include "base/error.h"
#include "base/headroom.h"
#include "base/units.h"
#include "net/sockets.h"

namespace railyard::engine {
namespace {

constexpr std::size_t kMostUnreadNoteBytes = 64 * kMiB;

}  // namespace

void ChannelEnd::offer_work(bool here) {
  work_offered_ = true;
  if (!here || !try_turn()) wake();
}

void ChannelEnd::deliver(std::string note) {
  const std::lock_guard lock(notes_mutex_);
  notes_bytes_ += sizeof(std::string) + note.size();
  if (notes_bytes_ > kMostUnreadNoteBytes) return request_stop();
  notes_.push_back(std::move(note));
  has_notes_ = true;
  wake();
}

TcpState ChannelEnd::tcp_state() const {
  const std::lock_guard lock(socket_mutex_);
  return net::tcp_state(socket_);
}

void ChannelEnd::relay_note(std::string note) {
  setup_.owner->with_session([&](Session& session) { session.channels().send_note(setup_.end, std::move(note)); });
}

transport::GpuRoute ChannelEnd::route_of(const transport::Payload& payload) const {
  const bool on_gpu = payload.grant && payload.grant->layout().device() != kHost;
  return on_gpu ? channel_->route_gpu_memory(payload) : transport::GpuRoute::usual;
}

Result<SlotPool::Slot> ChannelEnd::take_slot(int device, transport::GpuRoute route,
                                             std::shared_ptr<memory::Grant>& grant) {
  if (last_pool_.second == nullptr || last_pool_.first != device) {
    RY_ASSIGN(SlotPool* const pool, setup_.staging.pool(device, setup_.node, setup_.end.sending));
    last_pool_ = {device, pool};
  }
  SlotPool* const pool =
      route == transport::GpuRoute::gpu_slot ? setup_.staging.gpu_pool(device, setup_.end.sending) : last_pool_.second;
  SlotPool::Slot slot = pool->take(setup_.owner->slots(setup_.end.sending), sealer_.encrypts());
  if (slot) grant = SlotPool::grant_of(slot);
  return slot;
}

std::optional<transport::Activity> ChannelEnd::run(transport::Readiness readiness) {
  if (!failure_ && !stop_requested()) {
    const auto activity = work(readiness);
    if (activity) return *activity;
    failure_ = activity.error();
  }
  if (!stop()) return transport::Activity::polling;
  std::exchange(setup_.owner, nullptr)->end_stopped(setup_.end, failure_, fenced_);
  return std::nullopt;
}

Result<transport::Activity> ChannelEnd::work(transport::Readiness readiness) try {
  if (channel_ == nullptr) {
    if (setup_.encrypt && setup_.rail.capabilities.carries_sealed_chunks) {
      const wire::Ciphers& ciphers = *setup_.connection.ciphers;
      RY_ASSIGN(sealer_, wire::Sealer::encrypting(setup_.end.sending ? ciphers.sending : ciphers.receiving));
    }
    RY_ASSIGN(channel_, open());
  }
  if (has_notes_) {
    std::unique_lock lock(notes_mutex_);
    has_notes_ = false;
    notes_bytes_ = 0;
    const auto notes = std::exchange(notes_, {});
    lock.unlock();
    for (const std::string& note : notes) RY_TRY(channel_->take_note(note));
  }
  if (!watching() && channel_->fd() >= 0) RY_TRY(watch(channel_->fd()));
  return step(readiness);
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

bool ChannelEnd::run_light() {
  constexpr int kMostSteps = 4;
  if (!callers_may_pump() || channel_ == nullptr || failure_ || stop_requested()) return false;
  on_caller_ = true;
  Result<transport::Activity> activity = transport::Activity::progress;
  for (int i = 0; i < kMostSteps && activity && *activity == transport::Activity::progress && is_light(); i++) {
    // With work on offer, an answer is not due yet.
    activity = work({.readable = i == 0 && !work_offered_});
  }
  on_caller_ = false;
  if (!activity) failure_ = activity.error();
  return activity && *activity == transport::Activity::idle && (!setup_.end.sending || only_awaits_answers());
}

bool ChannelEnd::stop() {
  if (const std::lock_guard lock(socket_mutex_); socket_ >= 0) socket_ = -1;
  if (channel_ != nullptr) {
    const transport::Stopping state = channel_->stop();
    if (state == transport::Stopping::pending) return false;
    fenced_ = state == transport::Stopping::fenced;
    (void)watch(-1);
    channel_ = nullptr;
    close();
  }
  setup_.connection = {};
  return drain();
}

}  // namespace railyard::engine
