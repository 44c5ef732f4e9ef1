#include "tools/suite/matrix.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/suite/keys.h"

namespace railyard::bench {
namespace {

bool bears_on(const Axis& axis, std::string_view program) {
  if (axis.is_variable) return reader_of(axis.key) == program;
  if (axis.key == "program" || axis.key == "repeat") return false;
  if (axis.key == "seconds" && program == kIbWriteBw) return true;
  return program == kRailyard || find_suite_key(axis.key)->use != SuiteKey::Use::railyard_only;
}

std::vector<std::string> values_of(const Matrix& matrix, std::string_view key, std::string_view fallback) {
  const auto found =
      std::find_if(matrix.axes.begin(), matrix.axes.end(), [&](const Axis& axis) { return axis.key == key; });
  return found == matrix.axes.end() ? std::vector{std::string(fallback)} : found->values;
}

std::vector<Case> multiplied(const std::vector<Case>& cases, const Axis& axis) {
  std::vector<Case> product;
  for (const Case& partial : cases) {
    for (const std::string& value : axis.values) {
      Case& one = product.emplace_back(partial);
      (axis.is_variable ? one.variables : one.settings)[axis.key] = value;
      if (axis.values.size() > 1 || value == kEachRailCount) one.varied.emplace_back(axis.key, value);
    }
  }
  return product;
}

}  // namespace

void Matrix::set(Axis axis) {
  std::erase_if(axes, [&](const Axis& other) { return other.key == axis.key; });
  axes.push_back(std::move(axis));
}

Status expand(const Matrix& matrix, std::vector<Case>& cases) {
  const Error too_many = fail(Code::limit, "the suite has more than {} cases", kMaxCases);
  const std::uint64_t repeat = to_unsigned(values_of(matrix, "repeat", "1").front()).value_or(1);
  std::vector<Case> once;
  for (const std::string& program : values_of(matrix, "program", kRailyard)) {
    std::vector<Case> own = {{.name = matrix.name, .program = program, .needs = matrix.needs}};
    for (const Axis& axis : matrix.axes) {
      if (!bears_on(axis, program)) continue;
      if (own.size() * axis.values.size() > kMaxCases) return too_many;
      own = multiplied(own, axis);
    }
    once.insert(once.end(), own.begin(), own.end());
    if (cases.size() + once.size() * repeat > kMaxCases) return too_many;
  }
  // Whole passes, so that a machine's drift falls on all alike.
  for (std::uint64_t pass = 0; pass < repeat; ++pass) cases.insert(cases.end(), once.begin(), once.end());
  return {};
}

}  // namespace railyard::bench
