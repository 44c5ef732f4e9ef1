#include "tools/diagnose/sysfs.h"

#include "base/files.h"
#include "base/text.h"

namespace railyard::diagnose {

std::optional<std::uint64_t> read_number(const std::string& path) {
  return to_unsigned(read_attribute(path).value_or(""));
}

std::optional<double> read_quantity(const std::string& path) {
  const std::string text = read_attribute(path).value_or("");
  const auto number = to_double(text.substr(0, text.find(' ')));
  return number && *number > 0 ? number : std::nullopt;
}

std::optional<double> read_interface_gbits_per_s(const std::string& folder) {
  constexpr double kUnknownSpeed = 4294967295;  // -1, as older kernels print it
  const auto mbits = read_quantity(folder + "/speed");
  return mbits && *mbits < kUnknownSpeed ? std::optional(*mbits / 1000) : std::nullopt;
}

}  // namespace railyard::diagnose
