// The 128 bytes that NCCL carries from a listener to the rank that connects to it.
//
// A whole ticket may not fit. The handle holds the ticket's secret and only as many addresses as there is room for.
// One that answers is enough, since the two engines tell each other the rest once they have met.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transport/netplugin/abi.h"
#include "wire/ticket.h"

namespace railyard::nccl {

struct Invitation {
  std::string ticket;
  std::uint64_t connection = 0;
};

/// It takes one address of each of `interfaces`, in that order: up to eight of IPv4, or three of IPv6.
transport::netplugin::abi::Handle make_handle(const wire::Ticket& ticket, const std::vector<std::string>& interfaces,
                                              std::uint64_t connection);

/// A handle whose secret is all zeros stands for `key_secret`, which NCCL then never sees. With `only_key`, any other
/// secret is ignored, since whoever can change NCCL's bootstrap traffic can put in one of their own.
Result<Invitation> parse_handle(const transport::netplugin::abi::Handle& handle,
                                const std::optional<wire::Secret>& key_secret = {}, bool only_key = false);

}  // namespace railyard::nccl
