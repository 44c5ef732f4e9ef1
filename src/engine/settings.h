// An engine's settings, from its Config and the environment.
#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "base/host_port.h"
#include "datapath/workers.h"
#include "schedule/scheduler.h"
#include "session/compression.h"
#include "topology/name_filter.h"

namespace railyard::engine {

struct Settings : WorkerSettings {
  std::string name;
  HostPort listen;
  std::vector<HostPort> advertise;
  std::optional<std::string> key;
  topology::NameFilter rails;
  std::string transport = "auto";
  std::optional<std::size_t> channels;
  std::optional<std::size_t> channels_in_all;  ///< Shared among the rails.
  std::optional<std::size_t> chunk_bytes;
  std::optional<std::size_t> net_plugin_chunk_bytes;
  std::optional<std::size_t> window;
  schedule::Policy policy = schedule::Policy::adaptive;
  std::string net_plugin;
  Duration peer_timeout = std::chrono::seconds(10);
  Compress compress = Compress::automatic;
  bool encrypt = false;
};

/// An error names the argument or variable at fault.
Result<Settings> resolve_settings(const Config& config);

}  // namespace railyard::engine
