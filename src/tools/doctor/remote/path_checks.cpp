#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <future>
#include <set>

#include "base/error.h"
#include "base/host_port.h"
#include "railyard/limits.h"
#include "tools/doctor/remote/agent.h"
#include "tools/doctor/remote/checks.h"
#include "tools/doctor/remote/sockets.h"
#include "topology/subnet.h"

namespace railyard::bench {
namespace {

using diagnose::Check;
using diagnose::Health;
using topology::Subnet;

constexpr int kConnectTimeoutMs = 2500;  // past the first retransmission of a SYN
constexpr int kEchoTimeoutMs = 1000;
constexpr int kLargestPacket = 65535;

struct Path {
  std::string interface;  ///< Empty for wherever the kernel routes it.
  std::string address;
  std::string remote = {};  ///< The interface that has `address`.
  /// Several NICs of one machine are on its subnet. Linux may then answer on any of them, so a probe proves nothing
  /// about this one.
  bool crowded = false;
};

bool is_crowded(const Subnet& subnet, const std::vector<Endpoint>& endpoints) {
  std::set<std::string> interfaces;
  for (const Endpoint& endpoint : endpoints) {
    const auto other = Subnet::parse(endpoint.address);
    if (other && subnet.contains(*other)) interfaces.insert(endpoint.interface);
  }
  return interfaces.size() > 1;
}

/// The first of the server's endpoints on one of the interface's subnets; else that of its interface of the same name,
/// as in routed fabrics.
std::optional<Path> partner_of(const std::string& interface, const std::vector<Endpoint>& own,
                               const std::vector<Endpoint>& theirs) {
  std::optional<Path> namesake;
  for (const Endpoint& here : own) {
    const auto subnet = Subnet::parse(here.address);
    if (here.interface != interface || !subnet || subnet->is_link_local()) continue;
    for (const Endpoint& there : theirs) {
      const auto other = Subnet::parse(there.address);
      const auto is_it = [&](const Endpoint& mine) { return mine.address == there.address; };
      // An address that both have, such as a container bridge's, leads back here.
      if (!other || other->is_link_local() || std::any_of(own.begin(), own.end(), is_it)) continue;
      if (subnet->contains(*other))
        return Path{interface, other->address(), there.interface,
                    is_crowded(*subnet, own) || is_crowded(*subnet, theirs)};
      if (!namesake && there.interface == interface && other->is_ipv4() == subnet->is_ipv4())
        namesake = Path{interface, other->address(), there.interface};
    }
  }
  return namesake;
}

/// Adds a finding to `checks` for each interface that has no partner.
std::vector<Path> choose_paths(const std::vector<diagnose::Port>& ports, const std::vector<Endpoint>& theirs,
                               diagnose::Checks& checks) {
  const std::vector<Endpoint> own = own_endpoints();
  std::vector<Path> paths;
  for (const diagnose::Port& port : ports) {
    // A management NIC may lead elsewhere. One that is as fast as a rail was meant to be one.
    const auto is_paired_twin = [&](const diagnose::Port& other) {
      return !other.rdma && port.is_like(other) && partner_of(other.name, own, theirs);
    };
    // The interface of an InfiniBand or RoCE port needs no address for its port to work.
    const auto shares_its_wire = [&](const diagnose::Port& other) { return other.rdma && other.carries(port.name); };
    if (port.rdma || paths.size() == limits::kRails) continue;
    if (const auto path = partner_of(port.name, own, theirs)) {
      paths.push_back(*path);
    } else if (port.up && (port.named || std::any_of(ports.begin(), ports.end(), is_paired_twin)) &&
               std::none_of(ports.begin(), ports.end(), shares_its_wire)) {
      checks.push_back({"path", port.name, Health::failed, "it carries nothing: the two machines have no subnet for it",
                        "give it and its partner an address each, or leave it out with --rails"});
    } else if (port.up) {
      checks.push_back(
          {"path", port.name, Health::info, "the other machine has no interface on its subnet or of its name"});
    }
  }
  return paths;
}

Status try_connecting(const Path& path, std::uint16_t port, int timeout_ms) {
  RY_ASSIGN(const Address to, first_address(path.address, port));
  RY_ASSIGN(const Fd socket, connecting_socket(SOCK_STREAM, to, path.interface));
  pollfd writable{socket.get(), POLLOUT, 0};
  if (::poll(&writable, 1, timeout_ms) <= 0) return fail(Code::unreachable, "no answer");
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error == 0 ? Status()
                    : fail(error == ECONNREFUSED ? Code::closed : Code::unreachable, "{}", errno_text(error));
}

/// Finds the largest packet that arrives whole. It does not rely on ICMP, which a switch with a small MTU never sends.
class MtuProbe {
 public:
  static Result<MtuProbe> open(const Path& path, std::uint16_t port) {
    RY_ASSIGN(const Address to, first_address(path.address, port));
    RY_ASSIGN(Fd socket, connecting_socket(SOCK_DGRAM, to, path.interface));
    const bool ipv6 = to.family() == AF_INET6;
    const int level = ipv6 ? IPPROTO_IPV6 : IPPROTO_IP;
    static_assert(IPV6_PMTUDISC_PROBE == IP_PMTUDISC_PROBE);  // NOLINT(misc-redundant-expression)
    const int never_fragment = IP_PMTUDISC_PROBE;
    int mtu = 0;
    socklen_t size = sizeof mtu;
    if (::setsockopt(socket.get(), level, ipv6 ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER, &never_fragment, size) != 0 ||
        ::getsockopt(socket.get(), level, ipv6 ? IPV6_MTU : IP_MTU, &mtu, &size) != 0) {
      return fail_errno("cannot forbid fragments");
    }
    return MtuProbe{std::move(socket), ipv6 ? 48 : 28, std::min(mtu, kLargestPacket)};
  }

  /// Zero if nothing comes back.
  int largest() const {
    constexpr int kSizesAtOnce = 8;
    constexpr int kSmallest = 576;
    int good = largest_of({kSmallest});
    if (good > 0 && largest_of({local_mtu}) == local_mtu) return local_mtu;
    for (int bad = local_mtu + 1; good > 0 && bad - good > 1;) {
      const int step = (bad - good + kSizesAtOnce - 1) / kSizesAtOnce;
      std::vector<int> sizes;
      for (int size = good + step; size < bad; size += step) sizes.push_back(size);
      good = std::max(good, largest_of(sizes));
      bad = std::min(bad, good + step);
    }
    return good;
  }

  Fd socket;
  int header_bytes;
  int local_mtu;

 private:
  /// A small packet follows the ascending `sizes`: once it is answered, those still unanswered are known to be lost.
  /// They go twice, in case that was by chance.
  int largest_of(const std::vector<int>& sizes) const {
    static const std::array<char, kLargestPacket> zeros{};
    constexpr int kLastBytes = 16;
    int best = 0;
    for (int pass = 0; pass < 2 && best < sizes.back(); ++pass) {
      for (const int size : sizes) ::send(socket.get(), zeros.data(), static_cast<std::size_t>(size - header_bytes), 0);
      ::send(socket.get(), zeros.data(), kLastBytes, 0);
      pollfd readable{socket.get(), POLLIN, 0};
      for (int answers = 0; answers < 64 && ::poll(&readable, 1, kEchoTimeoutMs) > 0; ++answers) {
        std::array<std::uint8_t, 2> size{};
        if (::recv(socket.get(), size.data(), size.size(), 0) != 2) continue;
        const int bytes = size[0] + 256 * size[1];
        if (bytes == kLastBytes) break;
        best = std::max(best, bytes + header_bytes);
      }
    }
    return best;
  }
};

Check judge_path(const Path& path, std::uint16_t port, std::uint16_t echo_port) {
  if (path.crowded)
    return {"path", path.interface, Health::info, "several NICs share its subnet, so a transfer tries it"};
  Check check{"path", path.interface, Health::ok, "reaches " + path.address};
  if (const Status reached = try_connecting(path, port, kConnectTimeoutMs); !reached) {
    const Code code = reached.error().code;
    check.health = code == Code::unavailable ? Health::skipped : Health::failed;
    check.evidence = fmt::format("cannot reach {}: {}", format_host_port(path.address, port), reached.error().message);
    check.remedy = code == Code::closed
                       ? "start the server without --listen, and open the port in its firewall"
                       : "check the cable, routes, firewall and rp_filter at both ends, or leave it out with --rails";
    return check;
  }
  const Result<MtuProbe> probe =
      echo_port != 0 ? MtuProbe::open(path, echo_port) : fail(Code::unavailable, "the server cannot answer there");
  const int mtu = probe ? probe->largest() : 0;
  if (mtu == 0) {
    check.health = Health::info;
    check.evidence += "; its MTU is unknown: " + (probe ? "UDP is filtered" : probe.error().message);
  } else if (mtu < probe->local_mtu) {
    check.health = Health::failed;
    check.evidence +=
        fmt::format(", path MTU {}: larger packets vanish, and this end sends up to {}", mtu, probe->local_mtu);
    check.remedy = "give both NICs and every switch port between them the same MTU";
  } else {
    check.evidence += fmt::format(", path MTU {}", mtu);
  }
  return check;
}

/// No value if the path is dead, which is not for this to say, or if UDP is filtered.
std::optional<PathMtu> probe_mtu(const Path& path, std::uint16_t port, std::uint16_t echo_port) {
  constexpr int kBriefTimeoutMs = 500;
  if (path.interface.empty() || path.crowded || echo_port == 0 || !try_connecting(path, port, kBriefTimeoutMs))
    return {};
  const Result<MtuProbe> probe = MtuProbe::open(path, echo_port);
  const int arrived = probe ? probe->largest() : 0;
  if (arrived == 0) return {};
  return PathMtu{path.interface, path.remote, static_cast<std::uint64_t>(probe->local_mtu),
                 static_cast<std::uint64_t>(arrived)};
}

/// Runs `probe` on all paths at once, and gives what it returns for each.
template <class Found>
Result<std::vector<Found>> probe_paths(const std::vector<diagnose::Port>& ports, const Target& server,
                                       Found (*probe)(const Path&, std::uint16_t port, std::uint16_t echo_port),
                                       diagnose::Checks& checks) {
  RY_ASSIGN(const HostPort where, parse_host_port(server.address));
  const std::uint16_t port = where.port.value_or(kDefaultPort);
  std::vector<Path> paths;
  const auto choose = [&](const std::vector<Endpoint>& theirs) {
    const Result<Address> first = first_address(where.host, port);
    const std::string address = first ? first->scoped_host() : where.host;
    if (!address.starts_with("127.") && address != "::1") paths = choose_paths(ports, theirs, checks);
    if (paths.empty()) paths.push_back({"", address});
    std::vector<std::string> addresses(paths.size());
    std::transform(paths.begin(), paths.end(), addresses.begin(), [](const Path& path) { return path.address; });
    return addresses;
  };
  std::vector<Found> found;
  const auto probe_all = [&](const std::vector<std::uint64_t>& echo_ports) {
    std::vector<std::future<Found>> probes;
    probes.reserve(paths.size());
    for (std::size_t i = 0; i < paths.size(); ++i) {
      probes.push_back(
          std::async(std::launch::async, probe, paths[i], port, static_cast<std::uint16_t>(echo_ports[i])));
    }
    for (auto& one : probes) found.push_back(one.get());
  };
  RY_TRY(with_echoes(server, choose, probe_all));
  return found;
}

}  // namespace

bool check_paths(const diagnose::SystemInfo& system, const Target& server, diagnose::Checks& checks) {
  const Result<diagnose::Checks> found = probe_paths(system.ports, server, judge_path, checks);
  if (found) {
    checks.insert(checks.end(), found->begin(), found->end());
    return true;
  }
  // dial() puts its advice after the cause, and here that is the remedy.
  const std::string& message = found.error().message;
  checks.push_back({"path", server.address, Health::failed, message.substr(0, message.rfind("; ")),
                    "run `railyard bench --serve` there, open its port, and use its RAILYARD_KEY here"});
  return false;
}

std::vector<PathMtu> find_path_mtus(const std::vector<diagnose::Port>& ports, const Target& server) {
  diagnose::Checks unpaired;
  const auto found = probe_paths(ports, server, probe_mtu, unpaired);
  std::vector<PathMtu> mtus;
  if (!found) return mtus;
  for (const std::optional<PathMtu>& mtu : *found) {
    if (mtu) mtus.push_back(*mtu);
  }
  return mtus;
}

std::string describe_small_mtu(std::uint64_t arrived_bytes, std::uint64_t sent_bytes) {
  return fmt::format(
      "drops packets of over {} bytes, where the MTU is {}: compare the MTUs of the NICs and the switch ports",
      arrived_bytes, sent_bytes);
}

}  // namespace railyard::bench
