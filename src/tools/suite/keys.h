// The settings that a case of a suite can have.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "railyard/result.h"

namespace railyard::bench {

struct SuiteKey {
  enum class Use : std::uint8_t {
    suite,          ///< The suite acts on it itself.
    both,           ///< An option of bench, which the other programs may have a match for.
    railyard_work,  ///< An option of bench that describes work which the other programs cannot do.
    railyard_only,  ///< An option of bench that says nothing to the other programs.
  };

  std::string_view name;
  Use use;
  /// Checks a value, and gives it in its one spelling.
  Result<std::string> (*normal_form)(std::string_view text);
  /// Whether it changes how the work is done, and not what the work is.
  bool tunes = false;
};

std::span<const SuiteKey> suite_keys();
/// Null if there is none.
const SuiteKey* find_suite_key(std::string_view name);

/// Fails with the nearest of `choices`, which are separated by '|'.
Result<std::string> one_of(std::string_view text, std::string_view choices);

}  // namespace railyard::bench
