// What is found by trial: how many channels a rail gets, and whether far rails and staging host memory are worth it.
#pragma once

#include <optional>

#include "schedule/tuner.h"
#include "session/rails.h"

namespace railyard::engine {

/// It tries one change at a time, and measures only while there is bulk to move.
class Tuning {
 public:
  Tuning(Context& context, schedule::Scheduler& scheduler, const Rails& rails)
      : context_(context), scheduler_(scheduler), rails_(rails) {}

  std::size_t of(RailId id);
  void saw_demand(std::uint64_t bytes);
  /// Asked for each chunk of host memory that could be copied into a slot and lent to the socket. That spares the
  /// kernel from allocating and clearing pages, which pays on some machines and costs on others.
  bool stages_host_memory();
  /// `disturbed` says that a trial of something else has moved the rate since the last call.
  void tick(bool disturbed);
  /// Whether a trial is being measured.
  bool trying() const;

 private:
  Duration round_trip() const;
  schedule::Tuner& channels();

  Context& context_;
  schedule::Scheduler& scheduler_;
  const Rails& rails_;
  std::optional<schedule::Tuner> channels_;
  schedule::Tuner spill_{1, 0, 1};
  schedule::Tuner tried_spill_{0, 0, 1};
  schedule::Tuner staging_{context_.options.workers == 1 ? 1U : 0U, 0, 1};
  bool bulk_ = false;
  bool was_bulk_ = false;    // in the epoch before
  bool warming_up_ = false;  // new channels spend this epoch in their handshakes and in slow start
  bool could_stage_ = false;
  bool could_spill_ = false;
  bool could_try_spill_ = false;
  std::uint64_t epoch_start_bytes_ = 0;
  Duration epoch_start_busy_{};
};

}  // namespace railyard::engine
