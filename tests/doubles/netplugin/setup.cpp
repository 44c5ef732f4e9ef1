#include "doubles/netplugin/setup.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <thread>

#include "base/error.h"
#include "doubles/netplugin/comm.h"

namespace railyard::test::plugin {
namespace {

struct Dialler {
  const void* handle;
  Fd socket;
  int gpu;
};

struct Handle {
  sockaddr_in address;
  Dialler* dialler;  // as TCPX does, the connecting side keeps its state in the handle
  bool spent;
};
static_assert(sizeof(Handle) <= sizeof(abi::Handle));

struct Listener {
  Fd socket;
  int nic;
  int gpu;
  Fd accepted;
  Time steered_at;
  bool under_way = false;
  bool spent = false;
};

// What a host has given up on stays here, since nothing can cancel it.
template <class T>
T* keep(T object) {
  static std::mutex mutex;
  static auto* const all = new std::deque<T>;
  const std::lock_guard lock(mutex);
  return &all->emplace_back(std::move(object));
}

Outcome socket_failure(const char* doing) {
  warn(fmt::format("{}: {}", doing, errno_text(errno)));
  return Outcome::system;
}

sockaddr* as_generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

Fd bound_socket(int nic) {
  Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET};
  inet_pton(AF_INET, state().settings.nics[nic].address.c_str(), &address.sin_addr);
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return bind(socket.get(), as_generic(address), sizeof address) == 0 ? std::move(socket) : Fd();
}

bool becomes(const Fd& socket, short event, int timeout_ms) {
  pollfd watched{socket.get(), event, 0};
  return poll(&watched, 1, timeout_ms) > 0;
}

bool is_shut_down(const Fd& socket) { return becomes(socket, POLLRDHUP, 0); }

int current_gpu() { return state().unpacks() ? state().settings.devices().current().value_or(kHost) : kHost; }

Outcome check_start(int nic) {
  if (nic < 0 || nic >= std::ssize(state().settings.nics)) return violation("an unknown device");
  if (state().unpacks() && current_gpu() == kHost) return violation("a set-up call with no current GPU");
  return Outcome::success;
}

// Whether the connection is there, and its flow steered.
bool try_accept(Listener& listener) {
  const bool blocks = state().settings.accept_blocks;
  if (!listener.accepted) {
    if (state().is_silent(listener.nic) || !becomes(listener.socket, POLLIN, blocks ? -1 : 0)) return false;
    listener.accepted = Fd(accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    listener.steered_at = Clock::now() + *state().settings.accept_delay;
  }
  if (blocks) std::this_thread::sleep_until(listener.steered_at);
  return listener.accepted && Clock::now() >= listener.steered_at;
}

}  // namespace

Outcome listen_on(int nic, void* handle, void** listener) {
  if (const Outcome checked = check_start(nic); checked != Outcome::success) return checked;
  Fd socket = bound_socket(nic);
  Handle& made = *new (handle) Handle{};
  socklen_t length = sizeof made.address;
  if (!socket || listen(socket.get(), 1) != 0 || getsockname(socket.get(), as_generic(made.address), &length) != 0) {
    return socket_failure("listening");
  }
  *listener = keep(Listener{std::move(socket), nic, current_gpu()});
  state().open_objects++;
  return Outcome::success;
}

Outcome connect_to(int nic, void* handle, void** comm) {
  if (const Outcome checked = check_start(nic); checked != Outcome::success) return checked;
  Handle& given = *static_cast<Handle*>(handle);
  *comm = nullptr;
  if (given.spent) return violation("a handle was used again after connect had finished");
  if (given.dialler == nullptr) {
    given.dialler = keep(Dialler{handle, bound_socket(nic), current_gpu()});
    const bool dialled = connect(given.dialler->socket.get(), as_generic(given.address), sizeof given.address) == 0;
    return dialled || errno == EINPROGRESS ? Outcome::success : socket_failure("connecting");
  }
  Dialler& dialler = *given.dialler;
  if (dialler.handle != handle) return violation("connect was retried with a copy of the handle");
  if (dialler.gpu != current_gpu()) return violation("connect was retried on another GPU");
  const bool broken = is_shut_down(dialler.socket);
  if (!broken && (state().is_silent(nic) || !becomes(dialler.socket, POLLOUT, 0))) return Outcome::success;
  given.spent = true;
  Fd socket = std::move(dialler.socket);
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0 || broken) {
    errno = error != 0 ? error : ECONNABORTED;
    return socket_failure("connecting");
  }
  *comm = new Comm(std::move(socket), nic, dialler.gpu, true);
  return Outcome::success;
}

Outcome accept_on(void* listener, void** comm, abi::DeviceHandle** device) {
  Listener& own = *static_cast<Listener*>(listener);
  *comm = nullptr;
  if (own.spent) return violation("a second accept on one listener");
  if (own.gpu != current_gpu()) return violation("accept on another GPU than listen");
  if (state().unpacks() && (device == nullptr || *device == nullptr))
    return violation("accept without a device handle");
  if (!std::exchange(own.under_way, true)) state().accepts_under_way++;
  const bool broken = is_shut_down(own.socket);
  if (!broken && !try_accept(own)) return Outcome::success;
  own.under_way = false;
  own.spent = true;
  state().accepts_under_way--;
  if (broken) {
    keep(std::move(own.accepted));  // TCPX closes no socket of an accept that has failed.
    errno = EINVAL;
    return socket_failure("accepting");
  }
  if (char early = 0; recv(own.accepted.get(), &early, 1, MSG_PEEK) > 0) {
    return violation("bytes were sent before accept had finished");
  }
  auto made = std::make_unique<Comm>(std::move(own.accepted), own.nic, own.gpu, false);
  if (state().unpacks()) made->describe(**device);
  *comm = made.release();
  return Outcome::success;
}

Outcome close_listener(void* listener) {
  Listener& own = *static_cast<Listener*>(listener);
  if (own.under_way && state().unpacks()) return violation("a listener was closed during its accept");
  if (own.under_way) state().accepts_under_way--;
  own = {.spent = true};
  state().open_objects--;
  return Outcome::success;
}

}  // namespace railyard::test::plugin
