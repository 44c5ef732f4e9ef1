#include "tools/suite/keys.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "railyard/limits.h"
#include "tools/bench/params.h"
#include "tools/diagnose/spelling.h"
#include "tools/suite/suite.h"
#include "topology/name_filter.h"

namespace railyard::bench {
namespace {

using Use = SuiteKey::Use;

template <std::uint64_t kLeast, std::uint64_t kMost>
Result<std::string> normal_count(std::string_view text) {
  RY_ASSIGN(const std::uint64_t number, parse_count(text, kLeast, kMost));
  return std::to_string(number);
}

template <std::uint64_t kLeast, std::uint64_t kMost>
Result<std::string> normal_size(std::string_view text) {
  RY_ASSIGN(const std::uint64_t bytes, parse_size(text));
  if (bytes >= kLeast && bytes <= kMost) return size_word(bytes);
  return fail(Code::invalid_argument, "'{}' is not a size from {} to {}", text, format_size(kLeast),
              format_size(kMost));
}

Result<std::string> normal_seconds(std::string_view text) {
  constexpr double kWeek = 7 * 24 * 3600;
  const auto seconds = to_double(trim(text));
  if (seconds && *seconds > 0 && *seconds <= kWeek) return fmt::format("{}", *seconds);
  return fail(Code::invalid_argument, "'{}' is not a number of seconds above 0 and at most a week", text);
}

Result<std::string> normal_flag(std::string_view text) { return one_of(text, "true|false"); }

Result<std::string> normal_gpus(std::string_view text) {
  RY_TRY(parse_gpus(text));
  return std::string(text);
}

Result<std::string> normal_rails(std::string_view text) {
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) return normal_count<1, limits::kRails>(text);
  if (text != kEachRailCount && text.find("..") != std::string_view::npos) {
    return fail(Code::invalid_argument, "'{}' is no list of NICs; write numbers as [1, 2, 4], or \"{}\"", text,
                kEachRailCount);
  }
  RY_TRY(topology::NameFilter::parse(text));
  return std::string(text);
}

constexpr SuiteKey kSuiteKeys[] = {
    {"program", Use::suite, [](std::string_view text) { return one_of(text, "railyard|ucx_perftest|ib_write_bw"); }},
    {"timeout", Use::suite, normal_seconds},
    {"repeat", Use::suite, normal_count<1, kMaxCases>},
    {"transport", Use::both, [](std::string_view text) { return one_of(text, transport_choices() + "|network"); }},
    {"mem", Use::both, [](std::string_view text) { return one_of(text, "auto|host|cuda|cuda:host|host:cuda"); }},
    {"op", Use::both, [](std::string_view text) { return one_of(text, "write|read|send|revoke"); }},
    {"latency", Use::both, normal_flag},
    {"size", Use::both, normal_size<1, kMaxSizeBytes>},
    {"inflight", Use::both, normal_count<1, kMaxInflight>},
    {"iters", Use::both, normal_count<1, kMaxIters>},
    {"warmup", Use::both, normal_count<0, kMaxIters>},
    {"rails", Use::both, normal_rails, true},
    {"block", Use::railyard_work, normal_size<1, kMaxSizeBytes>},
    {"gpus", Use::railyard_work, normal_gpus},
    {"both_ways", Use::railyard_work, normal_flag},
    {"encrypt", Use::railyard_work, normal_flag},
    {"data", Use::railyard_only, [](std::string_view text) { return one_of(text, "random|bf16"); }},
    {"compress", Use::railyard_only, [](std::string_view text) { return one_of(text, "auto|on|off"); }, true},
    {"seconds", Use::railyard_only, normal_seconds},
    {"channels", Use::railyard_only, normal_count<1, limits::kChannels>, true},
    {"chunk", Use::railyard_only, normal_size<limits::kMinChunkBytes, limits::kMaxChunkBytes>, true},
    {"window", Use::railyard_only, normal_count<1, limits::kWindow>, true},
    {"policy", Use::railyard_only, [](std::string_view text) { return one_of(text, "adaptive|round-robin"); }, true},
    {"affinity", Use::railyard_only, [](std::string_view text) { return one_of(text, "near|far|off"); }, true},
};

}  // namespace

std::span<const SuiteKey> suite_keys() { return kSuiteKeys; }

const SuiteKey* find_suite_key(std::string_view name) {
  const auto* found =
      std::find_if(std::begin(kSuiteKeys), std::end(kSuiteKeys), [&](const SuiteKey& key) { return key.name == name; });
  return found == std::end(kSuiteKeys) ? nullptr : found;
}

Result<std::string> one_of(std::string_view text, std::string_view choices) {
  const auto parts = split(choices, '|');
  const std::vector<std::string> names(parts.begin(), parts.end());
  const std::string nearest = diagnose::nearest_name(text, names);
  if (nearest == lower(trim(text))) return nearest;
  return fail(Code::invalid_argument, "'{}' is not one of {}; the nearest is '{}'", text, join(names, ", "), nearest);
}

}  // namespace railyard::bench
