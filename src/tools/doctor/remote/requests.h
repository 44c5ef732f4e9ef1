// The requests of agent.h, and the Messages that follow each.
#pragma once

#include <string_view>

namespace railyard::bench::request {

/// Answer: nothing.
inline constexpr std::string_view kPing = "ping";
/// Answer: descriptors: name, version, topology; numbers: GPUs, RDMA, EFA, UCX, open, on one address, verbs,
/// ib_write_bw.
inline constexpr std::string_view kProfile = "profile";
/// Answer: nothing. Client: text: the program; descriptors: names and values in turn; seconds; numbers: IPv6;
/// params: the work of ib_write_bw.
/// Server: numbers: the port; text: the command. Client: nothing, to end it. Server: text: its output.
inline constexpr std::string_view kLaunch = "launch";
/// Answer: descriptors: interfaces and addresses in turn. Client: descriptors: addresses. Server: numbers: their ports.
/// Client: nothing, to end it.
inline constexpr std::string_view kEcho = "echo";
/// Answer: descriptors: names and values in turn, of the versions and then of the variables; numbers: how many
/// versions. Server: text: what `railyard doctor --json` printed.
inline constexpr std::string_view kDiagnostics = "diagnostics";
/// Answer: nothing. Client: params. Server: descriptors: a lease; numbers: a port. Then the client asks four times,
/// with nothing, for the server's next step: see revocation.cpp.
inline constexpr std::string_view kRevocation = "revocation";

}  // namespace railyard::bench::request
