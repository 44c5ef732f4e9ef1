// Ends an accept that TCPX cannot cancel.
//
// TCPX accepts on a thread of its own, which blocks in socket calls and cannot be told to stop. Nor does it close the
// sockets of an accept that has failed. But the listener's addresses stand in the handle, so its sockets can be found
// among the process's. Shutting them down makes the thread fail, and the next call of `accept` then says so.
#pragma once

#include <cstdint>
#include <vector>

#include "transport/netplugin/abi.h"

namespace railyard::transport::netplugin {

class ListenerSockets {
 public:
  /// Finds the TCP sockets whose own address is in `handle`. Its listener must be open, so that no others have it.
  explicit ListenerSockets(const abi::Handle& handle);

  /// Shuts down the listening sockets, and if asked, those that they have accepted.
  void shut_down(bool accepted_too) const;
  /// Closes those that are still open. Call it only once the accept has failed, and its listener is closed.
  void close_leftovers() const;

 private:
  struct Socket {
    int fd;
    std::uint64_t cookie;  ///< Tells it from a later socket that has the same descriptor.
  };

  std::vector<Socket> sockets_;
};

}  // namespace railyard::transport::netplugin
