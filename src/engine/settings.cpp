#include "engine/settings.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "net/nics.h"
#include "railyard/limits.h"
#include "transport/transport.h"
#include "wire/ticket.h"

namespace railyard::engine {
namespace {

// A setting's text, and where it came from.
struct Given {
  std::string source;
  std::string text;

  Error wrong(std::string_view why) const {
    return fail(Code::invalid_argument, "{}={}: {}", source, printable(text), why);
  }
};

template <class T>
std::optional<Given> given(const char* field, const std::optional<T>& value, std::initializer_list<const char*> names) {
  if (value) return Given{field, fmt::format("{}", *value)};
  for (const char* name : names) {
    if (auto text = env(name)) return Given{name, *std::move(text)};
  }
  return {};
}

std::optional<Given> given_variable(const char* name) { return given<std::string>("", std::nullopt, {name}); }

Result<std::optional<std::size_t>> count_setting(const std::optional<Given>& setting, std::size_t most) {
  if (!setting) return std::optional<std::size_t>();
  const auto number = to_unsigned(trim(setting->text));
  if (!number || *number < 1 || *number > most) return setting->wrong(fmt::format("give a number from 1 to {}", most));
  return std::optional<std::size_t>(*number);
}

Result<std::optional<std::size_t>> chunk_setting(const std::optional<Given>& setting) {
  if (!setting) return std::optional<std::size_t>();
  const auto bytes = parse_size(setting->text);
  if (bytes && *bytes >= limits::kMinChunkBytes && *bytes <= limits::kMaxChunkBytes) {
    return std::optional<std::size_t>(*bytes);
  }
  return setting->wrong(fmt::format("give a size from {} to {}", format_size(limits::kMinChunkBytes),
                                    format_size(limits::kMaxChunkBytes)));
}

// The index of the choice. The first is the default.
Result<std::size_t> choice_setting(const std::optional<Given>& setting, const std::vector<std::string>& choices) {
  const auto found = setting ? std::ranges::find(choices, lower(trim(setting->text))) : choices.begin();
  if (found == choices.end()) return setting->wrong("choose one of " + join(choices, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

Error unknown_nic(const Given& setting, std::string_view name, const std::vector<std::string>& nics) {
  return setting.wrong(fmt::format("no NIC is named '{}'; this machine has {}", printable(name), join(nics, ", ")));
}

Result<topology::NameFilter> rails_setting(const std::optional<Given>& setting) {
  if (!setting) return topology::NameFilter();
  auto filter = topology::NameFilter::parse(setting->text);
  if (!filter) return setting->wrong(filter.error().message);
  const std::vector<std::string> nics = net::nic_names();
  if (const auto unknown = filter->unmatched(nics); !unknown.empty()) return unknown_nic(*setting, unknown[0], nics);
  return filter;
}

Result<Bindings> bindings_setting(const std::optional<Given>& setting) {
  Bindings bindings;
  if (!setting) return bindings;
  const std::vector<std::string> nics = net::nic_names();
  for (const std::string_view entry : split(setting->text, ';')) {
    if (trim(entry).empty()) continue;
    const std::size_t colon = entry.rfind(':');
    if (colon == std::string_view::npos) return setting->wrong("write it as eth1:8-21,112-125;eth2:...");
    const std::string nic(trim(entry.substr(0, colon)));
    const auto cpus = parse_cpus(entry.substr(colon + 1));
    if (!cpus) return setting->wrong(cpus.error().message);
    Cpus usable = intersect(*cpus, allowed_cpus());
    const bool known = std::ranges::count(nics, nic) > 0;
    if (known && !usable.empty()) {
      bindings[nic] = std::move(usable);
      continue;
    }
    const Error error = !known ? unknown_nic(*setting, nic, nics)
                               : setting->wrong(fmt::format("this process may use none of the CPUs for {}, only {}",
                                                            nic, format_cpus(allowed_cpus())));
    // A cluster sets NCCL's variables for a whole node, of which this process may have a part.
    if (!setting->source.starts_with("NCCL_")) return error;
    log(LogLevel::info, "{}; that entry is ignored", error.message);
  }
  return bindings;
}

Result<std::vector<HostPort>> advertise_setting(const std::optional<Given>& setting) {
  std::vector<HostPort> all;
  if (!setting) return all;
  for (const std::string_view entry : split(setting->text, ',')) {
    if (trim(entry).empty()) continue;
    const auto where = parse_host_port(trim(entry));
    if (!where) return setting->wrong(where.error().message);
    const auto numeric = Address::parse(where->host);
    if (where->host.empty() || where->port == 0 || (numeric && numeric->unspecified())) {
      return setting->wrong("give the host and port that peers are to dial, such as 203.0.113.7:7001");
    }
    all.push_back(*where);
  }
  if (all.size() > wire::kMaxPublished) return setting->wrong(fmt::format("give at most {}", wire::kMaxPublished));
  return all;
}

Result<Duration> timeout_setting(const std::optional<Given>& setting, Duration otherwise) {
  if (!setting) return otherwise;
  const auto seconds = to_double(trim(setting->text));
  if (!seconds || !(*seconds >= 0.1 && *seconds <= 1e7)) return setting->wrong("give seconds, from 0.1 to 10000000");
  return to_duration(Seconds(*seconds));
}

Status resolve_identity(const Config& config, Settings& settings) {
  settings.name = config.name.value_or(fmt::format("{}:{}", host_name(), getpid()));
  if (settings.name.size() > limits::kNameBytes) {
    return fail(Code::invalid_argument, "name has {} bytes, and may have {}", settings.name.size(), limits::kNameBytes);
  }
  if (const auto listen = given("listen", config.listen, {"RAILYARD_LISTEN"})) {
    const auto parsed = parse_host_port(listen->text);
    if (!parsed) return listen->wrong(parsed.error().message);
    settings.listen = *parsed;
  }
  RY_ASSIGN(settings.advertise, advertise_setting(given("advertise", config.advertise, {"RAILYARD_ADVERTISE"})));
  settings.key = config.key ? config.key : env("RAILYARD_KEY");
  if (settings.key == "") return fail(Code::invalid_argument, "key is empty: give a secret, or leave it out");
  return {};
}

Status resolve_sizes(const Config& config, Settings& settings) {
  RY_ASSIGN(settings.channels,
            count_setting(given("channels", config.channels, {"RAILYARD_CHANNELS"}), limits::kChannels));
  if (!settings.channels) {
    RY_ASSIGN(settings.channels_in_all,
              count_setting(given_variable("UCCL_TCPX_NUM_CHANNELS"), limits::kChannels * limits::kRails));
  }
  RY_ASSIGN(settings.chunk_bytes,
            chunk_setting(given("chunk_bytes", config.chunk_bytes, {"RAILYARD_CHUNK_BYTES", "UCCL_TCPX_CHUNK_BYTES"})));
  // It is set for NCCL's sake, so a value that does not suit is no error.
  if (const auto bytes = chunk_setting(given_variable("NCCL_P2P_NET_CHUNKSIZE")); bytes && !settings.chunk_bytes) {
    settings.net_plugin_chunk_bytes = *bytes;
  }
  RY_ASSIGN(settings.window, count_setting(given("window", config.window, {"RAILYARD_WINDOW", "UCCL_TCPX_WINDOW_SIZE"}),
                                           limits::kWindow));
  return {};
}

Status resolve_stage(const Config& config, Settings& settings) {
  RY_ASSIGN(const auto compress,
            choice_setting(given("compress", config.compress, {"RAILYARD_COMPRESS"}), {"auto", "on", "off"}));
  settings.compress = static_cast<Compress>(compress);
  const auto asked = given("encrypt", config.encrypt, {"RAILYARD_ENCRYPT"});
  RY_ASSIGN(const auto encrypt, choice_setting(asked, {"0", "1", "false", "true", "off", "on"}));
  settings.encrypt = encrypt % 2 == 1;
  for (const transport::Kind& kind : transport::kinds()) {
    if (settings.encrypt && kind.name == settings.transport && !kind.keeps_payloads_private)
      return asked.value().wrong(fmt::format("the {} transport cannot encrypt; choose auto or tcp", kind.name));
  }
  return {};
}

}  // namespace

Result<Settings> resolve_settings(const Config& config) {
  Settings settings;
  RY_TRY(resolve_identity(config, settings));
  RY_TRY(resolve_sizes(config, settings));
  RY_ASSIGN(settings.rails, rails_setting(given("rails", config.rails, {"RAILYARD_RAILS"})));

  std::vector<std::string> transports{"auto"};
  for (const std::string_view name : transports_by_speed()) transports.emplace_back(name);
  RY_ASSIGN(const auto transport,
            choice_setting(given("transport", config.transport, {"RAILYARD_TRANSPORT"}), transports));
  settings.transport = transports[transport];
  RY_TRY(resolve_stage(config, settings));
  RY_ASSIGN(const auto policy, choice_setting(given("policy", config.policy, {}), {"adaptive", "round-robin"}));
  settings.policy = static_cast<schedule::Policy>(policy);
  RY_ASSIGN(const auto affinity, choice_setting(given("affinity", config.affinity, {}), {"near", "far", "off"}));
  settings.affinity = static_cast<Affinity>(affinity);

  RY_ASSIGN(settings.tx_bindings, bindings_setting(given("tx_bindings", config.tx_bindings,
                                                         {"RAILYARD_TX_BINDINGS", "NCCL_GPUDIRECTTCPX_TX_BINDINGS"})));
  RY_ASSIGN(settings.rx_bindings, bindings_setting(given("rx_bindings", config.rx_bindings,
                                                         {"RAILYARD_RX_BINDINGS", "NCCL_GPUDIRECTTCPX_RX_BINDINGS"})));
  if (const auto plugin = given("net_plugin", config.net_plugin, {"RAILYARD_NET_PLUGIN", "NCCL_NET_PLUGIN"})) {
    settings.net_plugin = plugin->text;
  }
  const auto seconds = config.peer_timeout ? std::optional(config.peer_timeout->count()) : std::nullopt;
  RY_ASSIGN(settings.peer_timeout,
            timeout_setting(given("peer_timeout", seconds, {"RAILYARD_PEER_TIMEOUT"}), settings.peer_timeout));
  if (const auto level = given_variable("RAILYARD_LOG")) {
    if (const auto parsed = parse_log_level(level->text); !parsed) return level->wrong(parsed.error().message);
  }
  return settings;
}

}  // namespace railyard::engine
