// One end of one channel on a NIC. Nothing else shares it, so closing both ends is the fence: no more bytes leave or
// land.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/result.h"

namespace railyard::transport::rdma {

/// One write or read, within one registration on each side.
struct Operation {
  std::byte* local = nullptr;
  void* descriptor = nullptr;
  std::uint64_t remote = 0;
  std::uint64_t key = 0;
  std::size_t bytes = 0;
};

/// Operations that complete as one. Writes have completed once the peer's NIC has them.
struct Request {
  std::vector<Operation> operations;  ///< At least one.
  bool read = false;
  /// Of writes: the peer gets this once all of them have arrived. The request may complete before that.
  std::optional<std::uint32_t> signal = {};
  std::uint64_t tag = 0;
};

/// One thread owns it. Requests take effect and complete in any order.
class Endpoint {
 public:
  struct Events {
    std::vector<std::uint64_t> completed;  ///< The tags of this side's requests.
    std::vector<std::uint32_t> signals;    ///< From the peer.
    bool posted = false;                   ///< Something was handed to the NIC.
    bool acknowledged = false;             ///< The peer's NIC has taken something, if only part of a request.

    void clear() {
      completed.clear();
      signals.clear();
      posted = acknowledged = false;
    }
  };

  virtual ~Endpoint() = default;

  virtual const std::string& address() const = 0;
  /// `address` comes from the peer, and may be malformed. It may block for a second.
  virtual Status connect(std::string_view address) = 0;
  virtual std::size_t max_operation_bytes() const = 0;

  /// Queues the request for poll().
  virtual void submit(Request request) = 0;
  /// Posts what there is room for, and collects what has happened. The events are valid until the next call.
  virtual Result<const Events*> poll() = 0;
  /// False if the library has failed to.
  virtual bool close() = 0;
};

}  // namespace railyard::transport::rdma
