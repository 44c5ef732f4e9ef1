// Reading /sys and /proc, where anything may be absent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "topology/detect/sysfs.h"

namespace railyard::diagnose {

using topology::attribute;
using topology::list_folder;

/// The whole number that a file holds.
std::optional<std::uint64_t> read_number(const std::string& path);

/// The number above zero that a file begins with, as in "16.0 GT/s PCIe" or "400 Gb/sec (4X NDR)".
std::optional<double> read_quantity(const std::string& path);

/// The speed of the network interface that has this folder in /sys/class/net. No value if its driver does not tell.
std::optional<double> read_interface_gbits_per_s(const std::string& folder);

}  // namespace railyard::diagnose
