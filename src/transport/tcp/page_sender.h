// Sending without a copy: the socket takes references to the pages, through a pipe.
#pragma once

#include <cstddef>

#include "base/fd.h"
#include "railyard/result.h"

namespace railyard::transport::tcp {

/// The pages must not change until the receiver has read them, or has closed its socket.
class PageSender {
 public:
  /// False where the kernel or a sandbox does not allow it, or no pipe is to be had.
  bool usable();
  /// As send(), with MSG_MORE if `more`, but 0 if the socket is full. After a short count, the next call must go on
  /// from there.
  Result<std::size_t> send(int socket, const void* data, std::size_t bytes, bool more);

 private:
  bool tried_ = false;
  Fd inlet_;
  Fd outlet_;
  std::size_t piped_bytes_ = 0;
};

}  // namespace railyard::transport::tcp
