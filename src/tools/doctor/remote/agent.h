// What `bench --serve` does for suite and doctor, and the calls that ask for it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/bench/client.h"
#include "tools/bench/server.h"
#include "tools/results/run.h"

namespace railyard::bench {

inline constexpr Seconds kDoctorTimeout(300);

/// For ServerOptions::on_other. It starts no program but this one, ucx_perftest and ib_write_bw. The last two have no
/// key of their own, so an open server does not start them.
Status serve_request(const ServerOptions& server, Conversation& conversation, const std::string& request, bool open);

/// A machine, as far as a suite's cases depend on it.
struct HostProfile {
  std::string name;
  std::string version;
  std::string topology;  ///< An open server keeps it to itself.
  std::uint64_t gpus = 0;
  bool has_rdma = false;
  bool has_efa = false;
  bool has_ucx = false;
  bool open = false;
  bool on_one_address = false;  ///< It was started with --listen, so its other NICs are no rails.
  bool has_verbs = false;       ///< An InfiniBand or RoCE port. `has_rdma` counts EFA too.
  bool has_perftest = false;
};

HostProfile own_profile();
Result<HostProfile> ask_profile(const Target& target);

/// The transport between two machines: the one that RAILYARD_TRANSPORT names, or else the best that both have the
/// hardware for. Unlike "auto", it cannot fall back to TCP.
std::string network_transport(const HostProfile& here, const HostProfile& there);

/// What `railyard doctor --json` prints with these arguments. It is a process of its own, since it may crash or hang.
Result<std::string> run_doctor(const std::vector<std::string>& arguments);

/// What a bug report needs to know of a server.
struct Diagnostics {
  TextMap versions;
  TextMap variables;
  std::string findings;  ///< From run_doctor().
};

/// An open server refuses.
Result<Diagnostics> ask_diagnostics(const Target& target);

/// Returns once the server is free for another client.
Status await_server(const Target& target);

struct Launch {
  std::string program;  ///< kRailyard, kUcxPerftest or kIbWriteBw.
  TextMap variables;    ///< Each must pass check_tuning().
  bool ipv6 = false;
  Seconds limit = Seconds(60);  ///< After this long, the server ends it.
  Params work = {};             ///< For ib_write_bw, as perftest_options() takes it.
};

struct Launched {
  std::string command;
  std::string output;  ///< The end of what it printed.
};

/// Has the server start a server of `launch.program` on a free port, calls `use` with that port, and has it ended.
Result<Launched> with_program(const Target& target, const Launch& launch,
                              const std::function<void(std::uint16_t port)>& use);

/// One address of one of a machine's interfaces.
struct Endpoint {
  std::string interface;
  std::string address;  ///< "10.0.1.5/24"
};

/// Those of interfaces that are down too.
std::vector<Endpoint> own_endpoints();

/// The whole command that measures against a server of this machine, with its key, as a shell takes it.
std::string client_command(const ServerOptions& server, std::uint16_t port);

/// Gives `choose` the server's endpoints. On each address that it returns, the server answers a UDP datagram with its
/// size, as two bytes with the low one first, while `use` runs with their ports. A port is 0 where it cannot.
Status with_echoes(const Target& target,
                   const std::function<std::vector<std::string>(const std::vector<Endpoint>&)>& choose,
                   const std::function<void(const std::vector<std::uint64_t>& ports)>& use);

}  // namespace railyard::bench
