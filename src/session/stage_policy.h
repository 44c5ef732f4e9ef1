// Which steps of the stage (datapath/stage.h) the chunks to one peer go through.
#pragma once

#include "session/compression.h"
#include "session/rails.h"

namespace railyard::engine {

class StagePolicy {
 public:
  struct Steps {
    bool seal = false;
    bool compress = false;  ///< If the chunk shrinks. It is then sealed too.
  };
  /// What the stage has made of a chunk.
  struct Packed {
    bool tried_compressing;
    std::uint64_t saved_bytes;
  };

  StagePolicy(const Context& context, const schedule::Scheduler& scheduler, const Rails& rails)
      : context_(context), scheduler_(scheduler), rails_(rails) {}

  /// Takes the wire::Feature bits of the peer's profile, before any channel opens.
  void agree(std::uint64_t peer_features);
  bool encrypts() const { return encrypt_; }
  bool takes_compressed() const { return context_.options.compress != Compress::off; }

  Steps steps_for(RailId rail, std::uint64_t bytes);
  /// A chunk has failed a checksum that was taken in place, so for a while all chunks are sealed.
  void mismatched();
  /// Comes after the scheduler has acknowledged the chunk. These two keep its trials and Tuning's apart.
  void delivered(RailId rail, std::uint64_t bytes, Packed packed, bool other_trial);
  bool take_disturbed() { return switch_.take_disturbed(); }

 private:
  bool is_up_to_the_switch(RailId rail, std::uint64_t bytes) const;

  const Context& context_;
  const schedule::Scheduler& scheduler_;
  const Rails& rails_;
  bool encrypt_ = false;
  Compress compress_ = Compress::off;
  CompressionSwitch switch_;
  Time seal_until_;
};

}  // namespace railyard::engine
