// An acceptance spec: what a node must have, and how fast it must be.
//
// Comparing nodes with each other cannot find a cluster that is slow throughout. A spec gives absolute figures. Each is
// a least value, and one that is absent is not checked. docs/formats.md describes the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tools/doctor/doctor.h"

namespace railyard::bench {

struct Spec {
  std::optional<std::uint64_t> nodes;
  std::optional<std::string> rails;  ///< The NICs that it speaks of, where --rails is not given.

  std::optional<std::uint64_t> gpus;
  std::optional<std::string> gpu_model;  ///< A part of the name.
  std::optional<std::uint64_t> nvlinks;  ///< On each GPU.

  std::optional<std::uint64_t> ports;
  std::optional<bool> rdma;  ///< Whether they are RDMA ports or interfaces. By default RDMA ports, if there are any.
  std::optional<double> port_gbits_per_s;
  std::optional<std::string> link_layer;

  std::optional<double> rail_gbits_per_s;
  std::optional<double> pair_gbits_per_s;

  bool has_rates() const { return rail_gbits_per_s || pair_gbits_per_s; }
  bool operator==(const Spec&) const = default;
};

/// Errors begin with `source` and the line.
Result<Spec> parse_spec(std::string_view contents, const std::string& source);
Result<Spec> load_spec(const std::string& path);
/// The text of a file that parse_spec() reads back.
std::string format_spec(const Spec& spec);

/// What two sound nodes were measured at.
struct PairRates {
  double gbytes_per_s = 0;
  double slowest_rail_gbytes_per_s = 0;
};

/// A spec that this machine meets, with room below any `rates` for the noise of a measurement.
Spec spec_from(const diagnose::SystemInfo& system, const std::optional<PairRates>& rates);

/// Holds the machine's GPUs and ports against the spec, in checks called "expect".
void check_hardware(const diagnose::SystemInfo& system, const Spec& spec, diagnose::Checks& checks);

/// "carries 1.00 GB/s (8.00 Gb/s), and the spec asks for 10 Gb/s"
std::string describe_shortfall(double gbytes_per_s, double expected_gbits_per_s);

}  // namespace railyard::bench
