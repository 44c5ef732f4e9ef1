// The memory that one channel's sender may reach by itself, and taking it back.
//
// A region and all its leases share one key on the NIC, so revoking a lease cannot cancel that key. It is the sender
// that gives the lease's windows up. One that does not confirm in time is shut out by closing the endpoint, or
// where that is not enough, by retiring the key.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/fd.h"
#include "transport/rdma/channel_end.h"

namespace railyard::transport::rdma {

/// Closing a region or revoking a lease waits this long for a sender that has stalled.
inline constexpr std::chrono::milliseconds kRecallTimeout(500);

/// What then ends the channel. Code::limit does not blame the rail: the peer itself may have stalled.
inline Error recall_overdue() { return {Code::limit, "a channel did not give up a closed region in time"}; }

/// The receiver's thread owns it. Destroy it only once the endpoint is closed: it holds the pins.
class Exposure {
 public:
  /// `bell` is an event descriptor.
  Exposure(Nic& nic, const memory::KeyTable& keys, Fd bell);
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();

  /// Becomes readable when recall() may have something to do.
  int fd() const { return bell_.get(); }

  Status asked(Ask ask);
  /// Answers the open question, once the memory is registered.
  Status answer(Port& port);
  bool owes_answer() const { return ask_.has_value(); }

  /// Tells the sender to forget what has been revoked or retired.
  void recall(Port& port);
  Status forgotten(std::uint64_t key_id);
  bool recalling() const { return !recalls_.empty(); }
  /// Fails if the sender has not confirmed in time. Closing the endpoint then shuts it out.
  Status check_recalls(Time now) const;

  /// Once the endpoint is closed: lets go of the registrations, but keeps the pins. With `all`, or for a lease, it
  /// retires them. A region's own windows may stay usable for as long as the region, whose closing ends its keys.
  void retire_keys(bool all, std::vector<std::weak_ptr<void>>& dying);

  /// The GPUs to whose memory the sender has been given windows.
  const std::set<int>& gpus() const { return gpus_; }

 private:
  struct Held {
    std::shared_ptr<memory::Grant> grant;
    memory::Pin pin;
    std::shared_ptr<Registered> registered;
  };

  Result<std::optional<Answer>> try_to_answer(const Ask& ask);
  Result<std::optional<Answer>> open_windows(const Ask& ask, const std::shared_ptr<memory::Grant>& grant);

  Nic& nic_;
  const memory::KeyTable& keys_;
  Fd bell_;
  std::optional<Ask> ask_;
  std::map<std::uint64_t, Held> held_;     // by the key's id
  std::map<std::uint64_t, Time> recalls_;  // and their deadlines
  std::set<int> gpus_;
};

}  // namespace railyard::transport::rdma
