#include "transport/tcp/page_sender.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace railyard::transport::tcp {

bool PageSender::usable() {
  if (std::exchange(tried_, true)) return static_cast<bool>(inlet_);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return false;
  Fd outlet(ends[0]);
  Fd inlet(ends[1]);
  char byte = 0;
  const iovec trial{&byte, 1};
  // A user's pipes share a quota, and a pipe of the default size takes more calls than it saves.
  if (fcntl(inlet.get(), F_SETPIPE_SZ, static_cast<int>(kMiB)) < 0) {
    static std::atomic<bool> told = false;
    if (errno == EPERM && !told.exchange(true)) {
      log(LogLevel::warning,
          "some TCP channels copy their chunks once more, since this user may have no further pipe of 1 MiB: "
          "raise the sysctl fs.pipe-user-pages-soft, or fs.pipe-max-size");
    }
    return false;
  }
  if (vmsplice(inlet.get(), &trial, 1, 0) != 1 || read(outlet.get(), &byte, 1) != 1) return false;
  inlet_ = std::move(inlet);
  outlet_ = std::move(outlet);
  return true;
}

Result<std::size_t> PageSender::send(int socket, const void* data, std::size_t bytes, bool more) {
  std::size_t sent = 0;
  while (sent < bytes) {
    if (piped_bytes_ == 0) {
      const iovec rest{const_cast<char*>(static_cast<const char*>(data)) + sent, bytes - sent};
      const ssize_t piped = vmsplice(inlet_.get(), &rest, 1, SPLICE_F_NONBLOCK);
      if (piped < 0 && errno == EINTR) continue;
      if (piped <= 0) return fail_errno("cannot hand pages to a socket");
      piped_bytes_ = piped;
    }
    // A broken connection raises SIGPIPE here, which workers keep blocked.
    const ssize_t moved =
        splice(outlet_.get(), nullptr, socket, nullptr, piped_bytes_, SPLICE_F_NONBLOCK | (more ? SPLICE_F_MORE : 0));
    if (moved < 0 && errno == EINTR) continue;  // even though it does not block
    if (moved < 0 && errno == EAGAIN) break;
    if (moved <= 0) return fail_errno("a channel broke");
    piped_bytes_ -= moved;
    sent += moved;
  }
  return sent;
}

}  // namespace railyard::transport::tcp
