// One connection of the plugin, with the memory that is registered on it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "memory/checksum_queue.h"
#include "memory/copier.h"
#include "transport/netplugin/context.h"
#include "transport/netplugin/notes.h"
#include "transport/netplugin/pairing.h"

namespace railyard::transport::netplugin {

/// Where the chunks of one kind of memory pass through.
struct Stage {
  int device = kHost;
  bool on_gpu = false;
  std::shared_ptr<const Ring> ring;
  Registration registration = nullptr;
  std::unique_ptr<memory::Copier> copier = std::make_unique<memory::Copier>();
  /// On the GPU if the plugin leaves or finds the bytes there, else on the host.
  std::unique_ptr<memory::ChecksumQueue> checksums;

  Message message(std::size_t slot, std::size_t bytes) const {
    return {ring->slots + slot * ring->slot_bytes, bytes, registration};
  }
};

/// Belongs to a background task while one runs on it, and to its channel's worker otherwise.
class Connection {
 public:
  enum class Role : std::uint8_t { sender, receiver };

  /// The last owner leaves the closing to a background task.
  static std::shared_ptr<Connection> make(std::shared_ptr<Context> context, Route route, Role role);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // For background tasks, in the order of notes.h.
  Status listen();
  Status dial();
  Status finish_dialling();
  Status accept();
  Status send_token();
  Status check_token();
  /// Only while no request is out.
  Status add_stage(int device);

  /// What listen() has made, or dial() is to use.
  Listening invitation;

  Context& context() const { return *context_; }
  const Route& route() const { return route_; }
  Comm comm() const { return comm_; }
  /// The one that has a stage from the start. Where it unpacks, the route's GPU.
  int first_device() const { return gpu_; }
  /// Null until add_stage().
  Stage* stage(int device);
  Status advance_copies();
  Status advance_checksums();
  /// Whether no copy runs any more.
  bool stop_copies();

  /// Whether messages arrive as fragments on the route's GPU.
  bool unpacks() const { return role_ == Role::receiver && route_.local.unpacks; }
  const std::byte* bounce() const { return unpack_.bounce; }
  /// The checked fragments of the next finished receive. Call it once for each.
  Status take_fragments(std::size_t message_bytes, std::vector<abi::Fragment>& fragments);

 private:
  Connection(std::shared_ptr<Context> context, Route route, Role role);
  template <class Work>
  auto set_up(int gpu, Work work) const -> decltype(work());
  int choose_gpu() const;
  Status try_connect();
  Status try_accept();
  void abort_accept();
  void await_setup(Duration limit);
  Status find_bounce_buffer();
  Status fill_stage(Stage& stage);
  Status poll(const char* waiting_for, const std::function<Result<bool>()>& attempt) const;
  Status finish_request(Request request);
  Result<Request> carry_token(const Message& message);
  Status read_token(const Message& message, Token& token);

  const std::shared_ptr<Context> context_;
  const Route route_;
  const Role role_;
  const int gpu_;  // current during set-up calls, or kHost
  abi::Handle handle_;
  abi::DeviceHandle device_handle_;
  Listener listener_ = nullptr;
  bool under_way_ = false;  // the last call of accept or connect said "not yet"
  Comm comm_ = nullptr;
  std::map<int, Stage> stages_;
  abi::UnpackHandle unpack_{};
  std::uint64_t bounce_bytes_ = 0;
  std::uint64_t finished_receives_ = 0;
};

}  // namespace railyard::transport::netplugin
