#include "transport/local/channel_acceptor.h"

#include <unistd.h>

#include "base/error.h"
#include "base/files.h"
#include "base/random.h"

namespace railyard::transport::local {
namespace {

Status try_attaching(const Process& process, const Identity& identity) {
  if (identity.pid == 0)
    return fail(Code::unavailable, "the peer is in another PID namespace, or a sandbox hides its pid");
  // Otherwise a peer could have root read a process that the peer itself may not.
  if (!identity.same_user) return fail(Code::unavailable, "the peer runs as another user");
  BlockCursor nothing;
  const auto read = read_blocks(process, nothing, {});
  if (read) return {};
  const std::string scope = read_attribute("/proc/sys/kernel/yama/ptrace_scope").value_or("0");
  return fail(Code::unavailable, "{} ({})", read.error().message,
              scope != "0" ? "kernel.yama.ptrace_scope is " + scope : "a container may need CAP_SYS_PTRACE");
}

Welcome choose_method(const Process& process, const Identity& identity, Method most_direct) {
  if (most_direct == Method::shared_memory) return {Method::shared_memory, "it is switched off"};
  if (most_direct == Method::same_process && identity.pid == getpid()) return {Method::same_process};
  const Status attached = try_attaching(process, identity);
  return attached ? Welcome{Method::cross_memory_attach} : Welcome{Method::shared_memory, attached.error().message};
}

}  // namespace

ChannelAcceptor::ChannelAcceptor(bool by_path) : invitation_{random_id()}, listener_(invitation_.address, by_path) {
  fill_random(invitation_.token);
}

Result<Invitation> ChannelAcceptor::invite() {
  RY_TRY(listener_.open());
  return invitation_;
}

Result<AcceptedSender> ChannelAcceptor::admit(Method most_direct) const {
  while (true) {
    RY_ASSIGN(Fd socket, listener_.accept());
    Hello hello;
    auto received = receive_message(socket, std::as_writable_bytes(std::span(&hello, 1)));
    if (!received && received.error().code == Code::limit) return received.error();
    if (!received || !*received || (*received)->bytes != sizeof hello || !same_secret(hello.token, invitation_.token)) {
      continue;
    }
    Identity identity = identify(socket);
    // gVisor before November 2025 gives each caller its own pid.
    if (identity.pid == getpid() && hello.process != process_mark()) identity.pid = 0;
    const Process process{identity.pid, hello.token_address, hello.token};
    RY_ASSIGN(SharedRing ring,
              SharedRing::open(SharedRing::Side::receiving, std::move(socket), std::move((*received)->descriptor)));
    return AcceptedSender{std::move(ring), process, choose_method(process, identity, most_direct)};
  }
}

}  // namespace railyard::transport::local
