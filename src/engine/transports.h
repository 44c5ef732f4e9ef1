// The transports that this engine has opened, and why it lacks the others.
#pragma once

#include <memory>
#include <shared_mutex>
#include <string>
#include <vector>

#include "engine/settings.h"
#include "transport/transport.h"
#include "wire/handshake.h"

namespace railyard::engine {

/// It changes only in open() and close(). A transport's index is its tier.
class Transports {
 public:
  struct Entry {
    std::string name;
    std::unique_ptr<transport::Transport> transport;
    /// Set without a transport, and for the one along the links if it may carry no data.
    std::string why_not;
    bool wanted = true;  ///< The settings allow it.
  };

  Status open(const Settings& settings, transport::Options options);
  void close();

  const std::vector<Entry>& all() const { return entries_; }
  /// That of the transport whose rails run along the links.
  std::size_t link_tier() const { return link_tier_; }
  std::vector<wire::Offer> offers() const;

  /// These may race with close(). Each calls its namesake in every transport.
  Status prepare_device(int device) const;
  void registered(const std::shared_ptr<memory::Grant>& region) const;
  void revoked(const memory::Grant& grant) const;
  bool take_shortage() const;
  /// As Engine::rdma_ports().
  std::vector<RdmaPortUse> rdma_ports() const;

 private:
  mutable std::shared_mutex mutex_;
  std::vector<Entry> entries_;
  std::size_t link_tier_ = 0;
  std::shared_ptr<const transport::rdma::Survey> survey_;
};

}  // namespace railyard::engine
