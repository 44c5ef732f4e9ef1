#include "base/error.h"
#include "base/text.h"
#include "tools/bench/local_server.h"
#include "tools/doctor/remote/agent.h"
#include "tools/doctor/remote/checks.h"
#include "topology/devices.h"

namespace railyard::bench {
namespace {

using diagnose::Check;
using diagnose::Health;

Result<Measurement> try_transport(const Target& target, const std::string& transport, bool cuda) {
  Params params{.size_bytes = kMiB, .iters = 2, .warmup = 0, .mem = {cuda, cuda}};
  params.engine.transport = transport;
  params.engine.peer_timeout = Seconds(5);
  RY_ASSIGN(Measurement measured, measure(target, params));
  if (!measured.verified) return fail(Code::protocol, "wrong data: {}", measured.mismatch);
  return measured;
}

std::string transport_remedy(const std::string& transport) {
  if (transport == "verbs")
    return "it needs an active InfiniBand or RoCE port, and libibverbs with its providers (rdma-core 34 or later)";
  if (transport == "fabric")
    return "it needs an EFA device and AWS's libfabric; `fi_info -p efa` lists what that finds";
  if (transport == "netplugin") return "to use an NCCL net plugin, give its path in RAILYARD_NET_PLUGIN";
  if (transport == "local") return "it needs both processes on one machine, and in a container the same PID namespace";
  return "see the checks of ports and settings, and any firewall";
}

/// ", over eth1, eth2; by rdma": the rails, and what the engine says of its method.
std::string way_taken(const Measurement& m) {
  std::vector<std::string> names;
  for (const RailUse& rail : m.rails) {
    if (rail.bytes > 0 && rail.transport != "local") topology::add_once(names, rail.name);
  }
  const std::size_t method = m.reason.find("; by ");
  return (names.empty() ? "" : ", over " + join(names, ", ")) +
         (method == std::string::npos ? "" : m.reason.substr(method));
}

bool ran_on_rdma_ports(const diagnose::SystemInfo& system, const Measurement& m) {
  const auto is_rdma_rail = [&](const RailUse& rail) {
    return std::any_of(system.machine.nics.begin(), system.machine.nics.end(), [&](const railyard::Nic& nic) {
      return std::any_of(nic.ports.begin(), nic.ports.end(),
                         [&](const RdmaPort& port) { return rail.name.starts_with(port.device); });
    });
  };
  return std::any_of(m.rails.begin(), m.rails.end(),
                     [&](const RailUse& rail) { return rail.bytes > 0 && is_rdma_rail(rail); });
}

/// The two ends of the trials, and what check_rdma() has found here.
struct Trial {
  const diagnose::SystemInfo& system;
  const Target& target;
  HostProfile here;
  HostProfile there;
  bool rdma_used = false;
  bool rdma_broken = false;
  bool gpu_staged = false;  ///< GPU 0, which the trials use.
};

Check judge_absence(const Trial& trial, const std::string& transport, const Error& error) {
  if (transport == "netplugin" && error.message.ends_with("on the same machine"))
    return {"transport", transport, Health::skipped, error.message, "run doctor HOST, against another node"};
  const diagnose::SystemInfo& system = trial.system;
  const bool asked_for = transport == "tcp" || system.variable("RAILYARD_TRANSPORT") == transport ||
                         (transport == "netplugin" && system.variable("RAILYARD_NET_PLUGIN"));
  const bool equipped = (transport == "verbs" && trial.here.has_verbs && trial.there.has_verbs) ||
                        (transport == "fabric" && trial.here.has_efa && trial.there.has_efa);
  const bool fault =
      asked_for || error.code != Code::unavailable || (equipped && (trial.rdma_used || trial.rdma_broken));
  // The engine ends with how to name a plugin, which the remedy says too.
  return {"transport", transport, fault ? Health::failed : Health::info,
          error.message.substr(0, error.message.find("; give its path")), transport_remedy(transport)};
}

Check judge_transport(const Trial& trial, const std::string& transport) {
  // Without EFA, libfabric would take its tcp provider, which no program gets unless it asks for "fabric".
  if (transport == "fabric" && !trial.here.has_efa && trial.system.variable("RAILYARD_TRANSPORT") != transport)
    return {"transport", transport, Health::info, "it is for EFA, and this machine has no such device"};
  const Result<Measurement> host = try_transport(trial.target, transport, false);
  if (!host) return judge_absence(trial, transport, host.error());
  if (transport == "fabric" && !ran_on_rdma_ports(trial.system, *host)) {
    return {"transport", transport, Health::failed,
            "it ran on libfabric's tcp provider, and on no RDMA device" + way_taken(*host),
            transport_remedy(transport)};
  }
  if (trial.here.gpus == 0)
    return {"transport", transport, Health::ok, "it moved host memory, verified" + way_taken(*host)};
  const Result<Measurement> gpu = try_transport(trial.target, transport, true);
  if (!gpu) {
    return {"transport", transport, gpu.error().code == Code::unavailable ? Health::warning : Health::failed,
            "it moved host memory, but not GPU memory: " + gpu.error().message,
            "see the checks of the GPU, on both sides"};
  }
  const std::string moved = "it moved host and GPU memory, verified" + way_taken(*gpu);
  if (trial.gpu_staged && (transport == "verbs" || transport == "fabric"))
    return {"transport", transport, Health::warning, moved + ", but staged the GPU's", "see the check of gpudirect"};
  return {"transport", transport, Health::ok, moved};
}

/// Without a server: the first network transport that works here, if `auto` takes that one.
std::string predict_auto(const Trial& trial, const diagnose::Checks& checks) {
  if (trial.rdma_used) return trial.here.has_efa ? "fabric" : "verbs";
  const auto is_loaded_plugin = [](const Check& check) {
    return check.name == "transport" && check.subject == "netplugin" &&
           (check.health == Health::ok || check.health == Health::skipped);
  };
  return std::any_of(checks.begin(), checks.end(), is_loaded_plugin) ? "netplugin" : "tcp";
}

Check judge_auto(const Trial& trial, bool has_server, const diagnose::Checks& checks) {
  std::string transport;
  std::string evidence;
  if (has_server) {
    const Result<Measurement> m = try_transport(trial.target, "auto", false);
    if (!m) return {"transport", "auto", Health::failed, m.error().message, transport_remedy("tcp")};
    transport = m->transport;
    evidence = fmt::format("auto took {} to {}{}", transport, trial.there.name, way_taken(*m));
    if (transport == "tcp" && (trial.rdma_used || trial.rdma_broken)) evidence += ": " + m->reason;
  } else {
    transport = predict_auto(trial, checks);
    evidence = fmt::format("auto takes {} to another machine like this one", transport);
  }
  const std::string forced = trial.system.variable("RAILYARD_TRANSPORT").value_or("auto");
  if (forced != "auto") evidence += ", but RAILYARD_TRANSPORT asks for " + forced;
  if (transport != "tcp" || !(trial.rdma_used || trial.rdma_broken)) return {"transport", "auto", Health::ok, evidence};
  if (!trial.there.has_rdma && has_server) {
    return {"transport", "auto", Health::warning, evidence,
            "this machine has RDMA, and that one has no active RDMA port: run doctor there"};
  }
  return {"transport", "auto", Health::failed, evidence,
          "RDMA hardware goes unused: see the rdma check, on both sides"};
}

}  // namespace

void check_transports(const diagnose::SystemInfo& system, const std::optional<Target>& server,
                      diagnose::Checks& checks) {
  Config config;
  if (!system.live()) config.rails = "lo";  // a sysroot's NICs are not this machine's
  if (const Status valid = validate(config); !valid) {
    std::erase_if(checks, [](const Check& check) { return check.name == "settings" && check.health == Health::ok; });
    checks.push_back({"settings", "", Health::failed, valid.error().message, "correct it, or unset it"});
    checks.push_back({"transport", "", Health::skipped, "no engine starts with these settings"});
    return;
  }
  if (!system.live()) {
    checks.push_back({"transport", "", Health::skipped, "a sysroot cannot be tried"});
    return;
  }
  const auto local = server ? std::unique_ptr<LocalServer>() : LocalServer::start();
  if (!local) {
    checks.push_back(
        {"transport", "", Health::failed, local.error().message, "check that this process may listen on loopback"});
    return;
  }
  const auto found = [&](std::string_view name, std::string_view subject, std::initializer_list<Health> healths) {
    return std::any_of(checks.begin(), checks.end(), [&](const Check& check) {
      return check.name == name && check.subject == subject &&
             std::find(healths.begin(), healths.end(), check.health) != healths.end();
    });
  };
  const HostProfile here = own_profile();
  const Result<HostProfile> there = server ? ask_profile(*server) : here;
  if (!there) {
    checks.push_back({"transport", "", Health::failed, there.error().message, transport_remedy("tcp")});
    return;
  }
  const Trial trial{.system = system,
                    .target = server ? *server : (*local)->target(),
                    .here = here,
                    .there = *there,
                    .rdma_used = found("rdma", "", {Health::ok, Health::warning}),
                    .rdma_broken = found("rdma", "", {Health::failed}),
                    .gpu_staged = found("gpudirect", "GPU 0", {Health::warning})};
  for (const std::string_view transport : transports_by_speed()) {
    if (!server || transport != "local") checks.push_back(judge_transport(trial, std::string(transport)));
  }
  checks.push_back(judge_auto(trial, server.has_value(), checks));
}

}  // namespace railyard::bench
