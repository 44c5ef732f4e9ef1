// The plugin's state in one process: one engine, which serves every communicator, and the setting up of connections.
//
// It lives until the process exits. NCCL may close the library and open it again, and finds the same engine.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "nccl/interfaces.h"
#include "nccl/nccl_log.h"
#include "nccl/receiver.h"
#include "nccl/sender.h"
#include "wire/ticket.h"

namespace railyard::nccl {

/// Waits for one connection. One thread at a time calls it.
class Listener {
 public:
  Listener(const Engine& engine, Mailboxes& mailboxes);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  std::uint64_t connection() const { return end_.connection; }
  /// Null until the sender has connected.
  Result<std::unique_ptr<Receiver>> accept();

 private:
  const Engine& engine_;
  Mailboxes& mailboxes_;
  const End end_;
  bool accepted_ = false;  // and the mailbox is the Receiver's
};

/// Any thread may call it.
class Network {
 public:
  /// Starts it, unless this process has done so already.
  static Status start();
  /// Fails before start() has succeeded.
  static Result<Network*> get();

  Network(Engine engine, wire::Ticket ticket, std::vector<Interface> interfaces);

  const std::vector<Device>& devices() const { return devices_; }

  std::unique_ptr<Listener> listen(abi::Handle& handle);
  /// Null until the listener's engine has answered. NCCL then calls again with the same handle.
  Result<std::unique_ptr<Sender>> connect(const abi::Handle& handle);

 private:
  struct Attempt {
    Peer peer;
    Time started;
    std::unique_ptr<Sender> sender;  // once the peer has answered
  };

  Result<std::unique_ptr<Sender>> go_on(std::uint64_t connection, Attempt& attempt);

  const Engine engine_;
  const wire::Ticket ticket_;
  const std::optional<wire::Secret> key_secret_;
  const bool encrypted_;
  const std::uint64_t process_;
  const std::vector<Device> devices_;
  std::vector<std::string> handle_interfaces_;
  Mailboxes mailboxes_{engine_};

  std::atomic<bool> told_of_mismatch_ = false;
  std::mutex mutex_;
  std::map<std::uint64_t, Attempt> attempts_;  // by connection
};

}  // namespace railyard::nccl
