// What all of an engine's peers share. Handles keep the object alive; its threads and sockets end with close().
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "base/address.h"
#include "base/background_tasks.h"
#include "datapath/staging.h"
#include "datapath/workers.h"
#include "engine/directory.h"
#include "engine/duration_tally.h"
#include "engine/inbox.h"
#include "engine/own_addresses.h"
#include "engine/transports.h"
#include "net/interface_watch.h"
#include "net/nics.h"
#include "session/message_budget.h"

namespace railyard::engine {

/// Any thread may use it. The plain members do not change once it has started.
class Core : public std::enable_shared_from_this<Core> {
 public:
  static Result<std::shared_ptr<Core>> start(const Config& config);
  explicit Core(Settings given);

  void close();
  /// Fails in a forked child, where nothing else may be touched: its locks may be held by threads that are not there.
  Status check_process() const;
  bool forked() const { return fork_generation() != generation_; }
  bool closed() const { return closed_; }

  /// Checks buffers, and makes their GPU ready if this is its first use.
  Result<std::shared_ptr<memory::Layout>> adopt(std::vector<Buffer> buffers);
  Result<memory::Device*> prepare_device(int device);
  /// Revokes the grant, without waiting for it to fall quiet.
  void withdraw(const memory::Key& key, const memory::Grant& grant);

  std::uint64_t incarnation() const { return addresses->incarnation(); }
  /// What a peer is told about this engine.
  wire::Profile profile() const;
  /// Whether the settings let data use it.
  bool may_carry_data(const std::string& nic) const;
  /// Whether channels have become scarce: there are very many, or descriptors or queue pairs are short.
  bool crowded() const;
  /// While either is short, has every peer close its idle channels. It does so later, on the control thread.
  void relieve_shortage();
  /// True the first time for each topic, so that what concerns every peer is logged for one.
  bool first_mention(const std::string& topic);

  const Settings settings;
  const topology::Placement placement;
  const std::uint32_t chunk_bytes;  ///< The largest that it stages.
  wire::Secret secret{};
  std::optional<wire::Secret> key_secret;
  std::optional<OwnAddresses> addresses;

  memory::KeyTable keys;
  Workers workers{settings, placement};
  Staging staging;
  Transports transports;
  std::unique_ptr<net::EventLoop> loop;
  const std::shared_ptr<MessageBudget> message_budget = std::make_shared<MessageBudget>();
  Inbox inbox;
  BackgroundTasks callbacks{"ry-callbacks"};
  Directory peers{*this};
  std::atomic<std::size_t> open_channels = 0;
  std::atomic<std::uint64_t> last_operation = 0;
  std::atomic<std::uint64_t> peers_lost = 0;
  std::atomic<std::uint64_t> transfers_completed = 0;
  std::atomic<std::uint64_t> transfers_failed = 0;
  std::array<DurationTally, 4> durations;  ///< By Operation::Kind, but for notifications.

 private:
  Status open();
  void follow_interfaces();
  void follow_addresses();
  std::vector<wire::Offer> offers() const;
  void follow_offers();
  std::vector<int> staging_nodes() const;
  void shut_down();

  const int generation_ = fork_generation();
  std::unique_ptr<net::Acceptor> acceptor_;
  std::optional<net::InterfaceWatch> interface_watch_;
  std::unique_ptr<net::EventLoop::Watch> interface_events_;
  mutable std::mutex offering_;
  std::vector<wire::Offer> offers_;
  std::mutex mentioning_;
  std::set<std::string> mentioned_;
  std::recursive_mutex preparing_;  // telling a peer may run a buffer's deleter
  std::set<int> prepared_;
  std::atomic<bool> relieving_ = false;
  std::atomic<int> queue_pair_shortages_ = 0;  // within the last second
  std::mutex closing_;
  std::atomic<bool> closed_ = false;
};

}  // namespace railyard::engine
