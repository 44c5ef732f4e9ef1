#include "session/stage_policy.h"

#include "wire/handshake.h"

namespace railyard::engine {
namespace {

constexpr std::chrono::seconds kSealAfterMismatch(5);

}  // namespace

void StagePolicy::agree(std::uint64_t peer_features) {
  encrypt_ = context_.options.encrypt || (peer_features & wire::kEncryptsPayloads) != 0;
  compress_ = context_.options.compress;
  // The size of a compressed chunk says something about its contents, so only their owner can allow that.
  const bool would_leak = encrypt_ && compress_ != Compress::on;
  if (would_leak || (peer_features & wire::kTakesCompressed) == 0) compress_ = Compress::off;
}

// Loopback has no wire to spare: its limit is always the CPU.
bool StagePolicy::is_up_to_the_switch(RailId rail, std::uint64_t bytes) const {
  const RailSpec& spec = rails_[rail].spec;
  return compress_ == Compress::automatic && bytes >= CompressionSwitch::kLeastChunkBytes && spec.has_link &&
         spec.nic != "lo";
}

StagePolicy::Steps StagePolicy::steps_for(RailId rail, std::uint64_t bytes) {
  constexpr std::uint64_t kLeastShrinkingBytes = 1024;
  const bool forced = compress_ == Compress::on && bytes >= kLeastShrinkingBytes;
  return {.seal = encrypt_ || context_.now < seal_until_,
          .compress = forced || (is_up_to_the_switch(rail, bytes) && switch_.wants())};
}

void StagePolicy::mismatched() { seal_until_ = context_.now + kSealAfterMismatch; }

void StagePolicy::delivered(RailId rail, std::uint64_t bytes, Packed packed, bool other_trial) {
  using Outcome = CompressionSwitch::Outcome;
  if (!is_up_to_the_switch(rail, bytes)) return;
  const Outcome tried = packed.saved_bytes > 0 ? Outcome::shrank : Outcome::did_not_shrink;
  switch_.delivered(packed.tried_compressing ? tried : Outcome::not_tried, scheduler_.meter(),
                    rails_[rail].least_round_trip, other_trial);
}

}  // namespace railyard::engine
