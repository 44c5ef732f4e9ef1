#include "nccl/handle.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"

namespace railyard::nccl {
namespace {

using Handle = transport::netplugin::abi::Handle;

// Then one byte with the length of the encoded Contents. The digit is the version of the handle and of the messages.
constexpr std::string_view kHandleMagic = "RYN1";
constexpr std::size_t kContentsRoom = sizeof(Handle) - kHandleMagic.size() - 1;
// An engine tries no more than this.
constexpr std::size_t kMostHandleAddresses = 8;

struct Contents {
  std::uint64_t connection = 0;
  std::uint64_t incarnation = 0;
  std::uint64_t network = 0;
  std::uint16_t port = 0;
  wire::Secret secret{};
  std::vector<std::string> addresses;  ///< 4 or 16 bytes each.
  RY_FIELDS(connection, incarnation, network, port, secret, addresses)
};

std::string packed_address(const std::string& text) {
  const bool v6 = text.find(':') != std::string::npos;
  std::string bytes(v6 ? sizeof(in6_addr) : sizeof(in_addr), '\0');
  inet_pton(v6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data());
  return bytes;
}

std::optional<std::string> unpacked_address(const std::string& bytes) {
  if (bytes.size() != sizeof(in6_addr) && bytes.size() != sizeof(in_addr)) return {};
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
  return text.data();
}

}  // namespace

Handle make_handle(const wire::Ticket& ticket, const std::vector<std::string>& interfaces, std::uint64_t connection) {
  const wire::Endpoints& endpoints = ticket.endpoints;
  Contents contents{connection, endpoints.incarnation, endpoints.network, endpoints.port, ticket.secret};
  for (const std::string& name : interfaces) {
    const auto first = std::ranges::find(endpoints.addresses, name, &wire::NicAddress::nic);
    if (first == endpoints.addresses.end() || contents.addresses.size() == kMostHandleAddresses) continue;
    contents.addresses.push_back(packed_address(first->address));
    if (wire::encode(contents).size() > kContentsRoom) contents.addresses.pop_back();
  }
  const std::string encoded = wire::encode(contents);
  Handle handle;
  std::ranges::copy(std::string(kHandleMagic) + static_cast<char>(encoded.size()) + encoded, handle.bytes.begin());
  return handle;
}

Result<Invitation> parse_handle(const Handle& handle, const std::optional<wire::Secret>& key_secret, bool only_key) {
  const std::string_view bytes(reinterpret_cast<const char*>(handle.bytes.data()), handle.bytes.size());
  if (!bytes.starts_with(kHandleMagic.substr(0, kHandleMagic.size() - 1))) {
    return fail(Code::invalid_argument,
                "another rank does not use the railyard plugin. Either the plugin stood aside there for a faster path "
                "that this node lacks, or it was not loaded: set NCCL_NET=railyard and the same NCCL_NET_PLUGIN on "
                "every node");
  }
  const Error foreign{Code::invalid_argument,
                      "another rank runs a different release of the railyard plugin: install the same on every node"};
  if (!bytes.starts_with(kHandleMagic)) return foreign;
  const auto contents =
      wire::decode<Contents>(bytes.substr(kHandleMagic.size() + 1, handle.bytes[kHandleMagic.size()]));
  if (!contents) return foreign;

  wire::Ticket ticket{{contents->incarnation, contents->network, contents->port, "127.0.0.1"}, contents->secret};
  if (ticket.secret == wire::Secret{} || (only_key && key_secret)) {
    if (!key_secret) return fail(Code::unauthenticated, "the other rank has RAILYARD_KEY: give every rank the same");
    ticket.secret = *key_secret;
  }
  for (const std::string& packed : contents->addresses) {
    auto address = unpacked_address(packed);
    if (!address) return foreign;
    ticket.endpoints.addresses.push_back({.address = *std::move(address)});
  }
  return Invitation{wire::format_ticket(ticket), contents->connection};
}

}  // namespace railyard::nccl
