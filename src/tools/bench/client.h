// Measuring against a server.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tools/bench/conversation.h"
#include "tools/bench/measurement.h"

namespace railyard::bench {

/// Where a server listens.
struct Target {
  std::string address;                  ///< "host", "host:port" or "[v6]:port". The default port is kDefaultPort.
  std::optional<std::string> key = {};  ///< The default is RAILYARD_KEY, else the key of an open server.
  /// How long to go on dialling, in place of the run's timeout. A server's port is closed for a moment between runs.
  std::optional<Seconds> dial_timeout = {};
};

struct Progress {
  double fraction = 0;
  double gbytes_per_s = 0;  ///< Since the report before.
};

/// Each may be empty, and may be called on another thread, one call at a time.
struct Observer {
  std::function<void(const Progress&)> on_progress = {};  ///< About ten times a second.
  std::function<void(std::string_view)> on_note = {};     ///< A busy server, or a rail that changed state.
};

/// Runs one measurement. Wrong bytes are not an error: see Measurement::verified. A busy server is waited for, up to
/// the peer timeout. Where `will_return` says so, a server that was started for one client waits for this
/// client's next run.
Result<Measurement> measure(const Target& target, const Params& params, const Observer& observer = {},
                            const std::function<bool(const Measurement&)>& will_return = {});

/// Sends `request` to the server's ServerOptions::on_other, and calls `converse` with the link and the first answer.
Status ask(const Target& target, std::string_view request,
           const std::function<Status(Conversation&, const Message&)>& converse, Seconds timeout = Seconds(10));

}  // namespace railyard::bench
