#include "tools/doctor/remote/perftest.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "tools/diagnose/child.h"
#include "tools/doctor/remote/tuning.h"
#include "topology/devices.h"

namespace railyard::bench {
namespace {

constexpr std::uint64_t kMostPerftestBytes = kGiB;

const RdmaPort* find_rdma_port(const Machine& machine, const std::string& name) {
  const RdmaPort* found = nullptr;
  for (const railyard::Nic& nic : machine.nics) {
    for (const RdmaPort& port : nic.ports) {
      if (name == topology::port_name(port) || (name == port.device && port.number <= 1)) found = &port;
    }
  }
  return found;
}

}  // namespace

Result<std::vector<std::string>> perftest_options(const Params& work, const Machine& machine,
                                                  const transport::verbs::Settings& settings) {
  RY_TRY(check(work));
  if (work.size_bytes > kMostPerftestBytes)
    return fail(Code::unavailable, "{} writes at most {} at a time", kIbWriteBw, format_size(kMostPerftestBytes));
  const std::string name = work.engine.rails.value_or("");
  const auto* port = find_rdma_port(machine, name);
  if (port == nullptr) return fail(Code::invalid_argument, "there is no RDMA port '{}'", printable(name));

  std::vector<std::string> options = {"-F"};  // no warning about the CPU's frequency
  const auto add = [&](const char* option, std::uint64_t number) {
    options.insert(options.end(), {option, std::to_string(number)});
  };
  options.insert(options.end(), {"-d", port->device});
  add("-i", std::max(port->number, 1));
  add("-s", work.size_bytes);
  add("-t", work.inflight);
  if (work.seconds) {
    add("-D", static_cast<std::uint64_t>(std::max(std::ceil(*work.seconds), 1.0)));
  } else {
    add("-n", std::clamp<std::uint64_t>(work.iters, 5, 100'000'000));  // its own limits
  }
  if (port->link_layer == topology::kEthernet) {
    RY_ASSIGN(const Gid gid, choose_gid(port->gids, settings));
    add("-x", gid.index);
  }
  if (settings.traffic_class != 0) add("--tclass", settings.traffic_class);
  if (settings.service_level != 0) add("-S", settings.service_level);
  if (settings.partition_index != 0) add("--pkey_index", settings.partition_index);
  return options;
}

Result<PerftestFigures> parse_perftest_figures(std::string_view output) {
  // Older releases write MB/sec, and mean MiB/sec too.
  const std::size_t heading = std::min(output.find("BW average[MB/sec]"), output.find("BW average[MiB/sec]"));
  for (const std::string_view line : split(output.substr(std::min(heading, output.size())), '\n')) {
    const std::vector<std::string> cells = words_of(std::string(line));  // bytes, iterations, peak, average, Mpps
    if (cells.size() != 5) continue;
    const auto size = to_unsigned(cells[0]);
    const auto iterations = to_unsigned(cells[1]);
    const auto mebibytes = to_double(cells[3]);
    if (!size || !iterations || !mebibytes) continue;
    if (*mebibytes > 0 && std::isfinite(*mebibytes))
      return PerftestFigures{*size * *iterations, *mebibytes * kMiB / 1e9};
    return fail(Code::unavailable, "{} ran, but could not time itself: the CPU may be too busy", kIbWriteBw);
  }
  return fail(Code::protocol, "{} printed no result", kIbWriteBw);
}

std::string perftest_version() {
  const auto program = diagnose::find_program(std::string(kIbWriteBw));
  if (!program) return {};
  // It exits with status 1 after printing this.
  const auto child = diagnose::Child::start({*program, "--version"}, all_variables());
  if (!child || !(*child)->wait(Seconds(5))) return {};
  const std::vector<std::string> words = words_of((*child)->output());
  return words.size() == 2 ? words.back() : "";
}

}  // namespace railyard::bench
