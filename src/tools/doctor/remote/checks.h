// doctor's checks that move data: of the transports, and of the paths to another machine. suite and mesh use some too.
#pragma once

#include "tools/bench/client.h"
#include "tools/doctor/doctor.h"
#include "tools/expect/spec.h"
#include "tools/results/run.h"

namespace railyard::bench {

/// Tries a verified transfer over each transport, to `server` or else to a second process on this machine. Last
/// it says which one "auto" takes. `checks` must have the findings of examine() already.
void check_transports(const diagnose::SystemInfo& system, const std::optional<Target>& server,
                      diagnose::Checks& checks);

/// Whether each rail reaches the server, and with how large a packet. False if the server itself does not answer.
bool check_paths(const diagnose::SystemInfo& system, const Target& server, diagnose::Checks& checks);

/// The MTU of the path from each of these interfaces to the server, where it can be found.
std::vector<PathMtu> find_path_mtus(const std::vector<diagnose::Port>& ports, const Target& server);
/// "drops packets of over 1500 bytes, where the MTU is 9000: ", and what to do.
std::string describe_small_mtu(std::uint64_t arrived_bytes, std::uint64_t sent_bytes);

/// Measures all rails to the server at once, as a mesh does. It fails each that is dead, changes bytes, loses large
/// packets, or stays below the spec in three runs. A rail that `checks` has failed already is not named again.
std::optional<PairRates> check_rails(const diagnose::SystemInfo& system, const Target& server, const Spec& spec,
                                     diagnose::Checks& checks);

}  // namespace railyard::bench
