// The ports, and the kernel's settings for them.
#include <fmt/core.h>

#include <map>

#include "base/text.h"
#include "base/units.h"
#include "tools/doctor/doctor.h"
#include "topology/devices.h"
#include "topology/subnet.h"

namespace railyard::diagnose {
namespace {

bool is_expected(const SystemInfo& system, const std::string& name) {
  return std::any_of(system.ports.begin(), system.ports.end(),
                     [&](const Port& port) { return port.name == name || port.name + ":1" == name; });
}

std::optional<Check> judge_port(const SystemInfo& system, const railyard::Nic& nic, const RdmaPort& port) {
  const std::string name = topology::port_name(port);
  if (!nic.rdma_unusable.empty()) {
    return Check{"ports", name, Health::warning, nic.rdma_unusable,
                 "load ib_uverbs; a container needs the device in /dev/infiniband, from its RDMA or EFA resource"};
  }
  if (!port.state.empty() && port.state != "ACTIVE") {
    return Check{
        "ports", name, is_expected(system, name) ? Health::failed : Health::warning, "its state is " + port.state,
        port.state == "DOWN" ? "check its cable and its switch port" : "check that a subnet manager is running"};
  }
  return {};
}

void add_dead_interfaces(const SystemInfo& system, Checks& faults) {
  for (const Port& port : system.ports) {
    // Where the RDMA port on the same wire is down, that has been said.
    const auto is_dead_twin = [&](const Port& other) { return other.rdma && !other.up && other.carries(port.name); };
    if (port.rdma || port.up || std::any_of(system.ports.begin(), system.ports.end(), is_dead_twin)) continue;
    faults.push_back({"ports", port.name, Health::failed,
                      port.addresses.empty()
                          ? "it is named as a rail, and is down"
                          : fmt::format("it has the address {}, and is down", port.addresses.front()),
                      "check its cable and its switch port, or leave it out with --rails"});
  }
}

/// A bond stays up, at a part of its speed, for as long as one member does.
void add_dead_bond_members(const SystemInfo& system, Checks& faults) {
  for (const Port& bond : system.ports) {
    for (const std::string& member : bond.members) {
      const std::string state = system.read("/sys/class/net/" + member + "/operstate");
      if (!bond.up || (state != "down" && state != "lowerlayerdown")) continue;
      faults.push_back({"ports", member, Health::failed, fmt::format("it is a member of {}, and is down", bond.name),
                        "check its cable and its switch port"});
    }
  }
}

/// Of the fastest of the interfaces, or zero.
double fastest_gbytes_per_s(const SystemInfo& system) {
  const auto names = system.interfaces();
  double fastest = 0;
  for (const NicReading& reading : system.counters.nics) {
    if (topology::contains(names, reading.nic.name))
      fastest = std::max(fastest, reading.nic.line_gbytes_per_s.value_or(0));
  }
  return fastest;
}

/// The interfaces that are on one subnet with another. A sysroot does not tell.
std::vector<std::string> subnet_sharers(const SystemInfo& system) {
  std::map<std::string, std::string> owners;
  std::vector<std::string> sharers;
  for (const auto& nic : system.machine.nics) {
    for (const NetInterface& interface : nic.interfaces) {
      for (const std::string& address : interface.addresses) {
        const auto subnet = topology::Subnet::parse(address);
        if (!subnet || !subnet->is_ipv4() || !interface.unusable.empty()) continue;
        const std::string& owner = owners.emplace(subnet->network(), interface.name).first->second;
        if (owner == interface.name) continue;
        topology::add_once(sharers, owner);
        topology::add_once(sharers, interface.name);
      }
    }
  }
  return sharers;
}

bool has_link_local_address(const SystemInfo& system, const std::string& interface) {
  const std::string table = system.read("/proc/net/if_inet6");
  const auto lines = split(table, '\n');
  return std::any_of(lines.begin(), lines.end(), [&](std::string_view line) {
    return line.starts_with("fe80") && line.ends_with(" " + interface);
  });
}

/// For NICs on one subnet that answer ARP for each other.
Check judge_arp(const SystemInfo& system, const std::vector<std::string>& sharers) {
  const std::string evidence = join(sharers, ", ") + " share a subnet and answer ARP for each other";
  const std::string setting = "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2";
  const auto is_roce = [&](const Port& port) {
    return port.rdma && std::any_of(sharers.begin(), sharers.end(), [&](auto& name) { return port.carries(name); });
  };
  if (std::any_of(system.ports.begin(), system.ports.end(), is_roce))
    return {"rp_filter", "arp", Health::warning, evidence + ", so RDMA traffic may arrive on the wrong one", setting};
  if (std::all_of(sharers.begin(), sharers.end(), [&](auto& name) { return has_link_local_address(system, name); })) {
    return {"rp_filter", "arp", Health::info,
            evidence + "; railyard tells them apart by their IPv6 link-local addresses"};
  }
  return {"rp_filter", "arp", Health::warning, evidence + ", so all traffic may arrive on one",
          "allow IPv6 link-local addresses on them, or " + setting};
}

std::uint64_t ipv4_setting(const SystemInfo& system, const std::string& interface, const char* name) {
  const auto read = [&](const std::string& scope) {
    return to_unsigned(system.read(fmt::format("/proc/sys/net/ipv4/conf/{}/{}", scope, name))).value_or(0);
  };
  return std::max(read("all"), read(interface));  // as the kernel does
}

}  // namespace

void check_ports(const SystemInfo& system, Checks& checks) {
  std::vector<std::string> working;
  std::size_t rdma_ports = 0;
  Checks faults;
  add_dead_interfaces(system, faults);
  add_dead_bond_members(system, faults);
  for (const auto& nic : system.machine.nics) {
    if (nic.manages_nvswitch || !system.rails().matches_any_of(topology::all_names(nic))) continue;
    for (const RdmaPort& port : nic.ports) {
      ++rdma_ports;
      if (const auto fault = judge_port(system, nic, port)) {
        faults.push_back(*fault);
      } else {
        working.push_back(topology::port_name(port));
        if (port.link_layer != topology::kEthernet || topology::roce_gid(port) != nullptr) continue;
        faults.push_back({"ports", working.back(), Health::info,
                          "it has no routable RoCE v2 address, so it reaches only its own Ethernet segment",
                          "if peers are behind a router, give its interface an IP address"});
      }
    }
    if (!nic.ports.empty() || nic.location.address.empty() || nic.interfaces.empty()) continue;
    if (const NetInterface& best = nic.interfaces.front(); !best.unusable.empty() && !is_expected(system, best.name)) {
      faults.push_back({"ports", best.name, Health::info, fmt::format("{} {}", best.name, best.unusable),
                        "to use it as a rail, bring it up with an address"});
    }
  }
  if (!working.empty()) {
    checks.push_back({"ports", "rdma", Health::ok, "active and open to this process: " + join(working, ", ")});
  } else if (rdma_ports > 0) {
    checks.push_back({"ports", "rdma", Health::failed,
                      "none of the RDMA ports can be used, so transfers fall back to TCP",
                      "see the remedy for each port"});
  }
  const auto interfaces = system.interfaces();
  checks.push_back(interfaces.empty()
                       ? Check{"ports", "ip", Health::warning, "no interface but loopback is up with an address",
                               "bring one up: peers on other machines meet over IP"}
                       : Check{"ports", "ip", Health::ok, "up: " + join(interfaces, ", ")});
  checks.insert(checks.end(), faults.begin(), faults.end());
}

void check_mtu(const SystemInfo& system, Checks& checks) {
  constexpr std::uint64_t kJumboBytes = 4000;
  constexpr double kFastGbytesPerS = 25.0 / 8;
  const auto names = system.interfaces();
  std::vector<std::string> all;
  std::vector<std::string> small;
  for (const NicReading& reading : system.counters.nics) {
    const auto mtu = to_unsigned(system.read("/sys/class/net/" + reading.nic.name + "/mtu"));
    if (!mtu || !topology::contains(names, reading.nic.name)) continue;
    all.push_back(fmt::format("{} {}", reading.nic.name, *mtu));
    if (*mtu < kJumboBytes && reading.nic.line_gbytes_per_s >= kFastGbytesPerS) small.push_back(all.back());
  }
  if (all.empty()) {
    checks.push_back({"mtu", "", Health::skipped, "no interface publishes its MTU"});
  } else if (small.empty()) {
    checks.push_back({"mtu", "", Health::ok, join(all, ", ")});
  } else {
    checks.push_back(
        {"mtu", "", Health::warning, "small packets on NICs of 25 Gb/s or more cost CPU time: " + join(small, ", "),
         "if the switches allow it: `ip link set NAME mtu 9000` on every node, then `railyard doctor HOST`"});
  }
}

void check_socket_buffers(const SystemInfo& system, Checks& checks) {
  const auto limit = [&](const char* name) {
    const auto values = words_of(system.read(fmt::format("/proc/sys/net/ipv4/{}", name)));
    return values.size() == 3 ? to_unsigned(values.back()) : std::nullopt;
  };
  const auto receive = limit("tcp_rmem");
  const auto send = limit("tcp_wmem");
  if (!receive || !send) {
    checks.push_back({"socket_buffers", "", Health::skipped, "tcp_rmem and tcp_wmem cannot be read"});
    return;
  }
  // What four connections must each hold to fill the fastest NIC over a loaded round trip of half a millisecond.
  const auto needed = std::max(kMiB, static_cast<std::uint64_t>(fastest_gbytes_per_s(system) * 1e9 * 0.5e-3 / 4));
  const std::string evidence = fmt::format("a connection may buffer {} in and {} out, and needs {}",
                                           format_size(*receive), format_size(*send), format_size(needed));
  if (std::min(*receive, *send) >= needed) {
    checks.push_back({"socket_buffers", "", Health::ok, evidence});
    return;
  }
  checks.push_back({"socket_buffers", "", Health::warning, evidence,
                    fmt::format("sysctl -w net.ipv4.tcp_rmem='4096 1048576 {0}' net.ipv4.tcp_wmem='4096 1048576 {0}'",
                                std::max(needed, 16 * kMiB))});
}

void check_reverse_path(const SystemInfo& system, Checks& checks) {
  const auto names = system.interfaces();
  if (names.size() < 2 || !system.has("/proc/sys/net/ipv4/conf")) {
    checks.push_back({"rp_filter", "", Health::skipped,
                      names.size() < 2 ? "it matters only with several interfaces" : "the setting cannot be read"});
    return;
  }
  std::vector<std::string> strict;
  bool answers_for_others = false;
  for (const std::string& name : names) {
    if (ipv4_setting(system, name, "rp_filter") == 1) strict.push_back(name);
    answers_for_others |=
        ipv4_setting(system, name, "arp_ignore") == 0 && ipv4_setting(system, name, "arp_filter") == 0;
  }
  const std::vector<std::string> sharers = subnet_sharers(system);
  // The filter is of IPv4 only, which rails on a shared subnet can do without.
  const auto spared = std::erase_if(strict, [&](const std::string& name) {
    return topology::contains(sharers, name) && has_link_local_address(system, name);
  });
  if (strict.empty()) {
    checks.push_back({"rp_filter", "", Health::ok,
                      spared > 0 ? "strict only on NICs that pair over IPv6" : "no interface filters strictly"});
  } else {
    checks.push_back({"rp_filter", "", Health::warning,
                      fmt::format("strict on {}, which drops packets from a peer whose route is through another NIC",
                                  join(strict, ", ")),
                      "sysctl -w net.ipv4.conf.all.rp_filter=2, or give each NIC a routing rule of its own"});
  }
  if (!sharers.empty() && answers_for_others) checks.push_back(judge_arp(system, sharers));
}

}  // namespace railyard::diagnose
