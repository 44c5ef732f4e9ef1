#include "transport/netplugin/listener_sockets.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>

namespace railyard::transport::netplugin {
namespace {

template <class Value>
std::optional<Value> socket_option(int fd, int name) {
  Value value{};
  socklen_t length = sizeof value;
  return getsockopt(fd, SOL_SOCKET, name, &value, &length) == 0 ? std::optional(value) : std::nullopt;
}

bool is_named_in(const abi::Handle& handle, int fd) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  if (socket_option<int>(fd, SO_PROTOCOL) != IPPROTO_TCP ||
      getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    return false;
  }
  sockaddr_in head{};  // both families have the port in the same place
  std::memcpy(&head, &address, sizeof head);
  const std::size_t bytes =
      address.ss_family == AF_INET6 ? offsetof(sockaddr_in6, sin6_scope_id) : offsetof(sockaddr_in, sin_zero);
  return head.sin_port != 0 && memmem(handle.bytes.data(), handle.bytes.size(), &address, bytes) != nullptr;
}

}  // namespace

ListenerSockets::ListenerSockets(const abi::Handle& handle) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; !error && entry != end;
       entry.increment(error)) {
    const int fd = static_cast<int>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    const auto cookie = socket_option<std::uint64_t>(fd, SO_COOKIE);
    if (cookie && is_named_in(handle, fd)) sockets_.push_back({fd, *cookie});
  }
}

void ListenerSockets::shut_down(bool accepted_too) const {
  for (const Socket& socket : sockets_) {
    if (socket_option<std::uint64_t>(socket.fd, SO_COOKIE) != socket.cookie) continue;
    if (accepted_too || socket_option<int>(socket.fd, SO_ACCEPTCONN) == 1) shutdown(socket.fd, SHUT_RDWR);
  }
}

void ListenerSockets::close_leftovers() const {
  for (const Socket& socket : sockets_) {
    if (socket_option<std::uint64_t>(socket.fd, SO_COOKIE) == socket.cookie) close(socket.fd);
  }
}

}  // namespace railyard::transport::netplugin
