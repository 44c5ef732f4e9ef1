#include "tools/diagnose/secrets.h"

#include <algorithm>

#include "base/text.h"
#include "topology/devices.h"

namespace railyard::diagnose {
namespace {

constexpr std::string_view kWithheld = "[withheld]";
/// A shorter value would be found in ordinary words, so it is withheld only after its variable's name.
constexpr std::size_t kShortestSought = 6;

bool names_a_secret(const std::string& name) {
  if (name == "NCCL_IB_PKEY") return false;  // the number of an InfiniBand partition
  if (name.starts_with("RAILYARD_") && !topology::contains(railyard_variables(), name)) return true;
  const auto signs = {"key", "secret", "token", "pass", "credential", "auth", "ticket", "cookie"};
  return std::any_of(signs.begin(), signs.end(),
                     [small = lower(name)](const char* sign) { return small.find(sign) != std::string::npos; });
}

void replace_all(std::string& text, std::string_view sought, std::string_view with) {
  for (std::size_t at = text.find(sought); at != std::string::npos; at = text.find(sought, at + with.size()))
    text.replace(at, sought.size(), with);
}

/// Withholds what follows the scheme, in a ticket and in a URL that has a user.
void withhold_urls(std::string& text) {
  constexpr std::string_view kMark = "://";
  for (std::size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at + kMark.size())) {
    const std::size_t start = at + kMark.size();
    const std::size_t length = std::min(text.find_first_of(" \t\r\n'\"", start), text.size()) - start;
    const bool is_ticket = std::string_view(text).substr(0, at).ends_with("railyard");
    if (is_ticket || std::string_view(text).substr(start, length).find('@') != std::string_view::npos)
      text.replace(start, length, kWithheld);
  }
}

}  // namespace

const std::vector<std::string>& railyard_variables() {
  static const std::vector<std::string> names = words_of(R"(
    RAILYARD_RAILS RAILYARD_TRANSPORT RAILYARD_CHANNELS RAILYARD_CHUNK_BYTES RAILYARD_WINDOW RAILYARD_TX_BINDINGS
    RAILYARD_RX_BINDINGS RAILYARD_KEY RAILYARD_NET_PLUGIN RAILYARD_PEER_TIMEOUT RAILYARD_LOG RAILYARD_LISTEN
    RAILYARD_ADVERTISE RAILYARD_TRACE RAILYARD_COMPRESS RAILYARD_ENCRYPT)");
  return names;
}

std::string without_secrets(std::string text, const Variables& environment) {
  withhold_urls(text);
  std::vector<std::pair<std::string, std::string>> secrets;
  std::copy_if(environment.begin(), environment.end(), std::back_inserter(secrets),
               [](const auto& entry) { return !entry.second.empty() && names_a_secret(entry.first); });
  // The longest first, since one may hold another.
  std::sort(secrets.begin(), secrets.end(),
            [](const auto& a, const auto& b) { return a.second.size() > b.second.size(); });
  for (const auto& [name, value] : secrets) {
    const std::string before = value.size() < kShortestSought ? name + "=" : "";
    replace_all(text, before + value, before + std::string(kWithheld));
  }
  return text;
}

Variables variables_to_record(const Variables& environment) {
  const auto prefixes = {"RAILYARD_", "UCCL_", "NCCL_", "UCX_", "FI_", "CUDA_VISIBLE_DEVICES"};
  Variables kept;
  for (const auto& entry : environment) {
    const auto begins_it = [&](const char* prefix) { return entry.first.starts_with(prefix); };
    if (std::none_of(prefixes.begin(), prefixes.end(), begins_it) || names_a_secret(entry.first)) continue;
    kept[entry.first] = without_secrets(entry.second, environment);
  }
  return kept;
}

}  // namespace railyard::diagnose
