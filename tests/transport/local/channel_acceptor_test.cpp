// How a receiver decides whose memory it may read.
#include "transport/local/channel_acceptor.h"

#include "support/results.h"

namespace railyard::transport::local {
namespace {

// The kernel gives this process's own pid for the sender, as older gVisor does for any.
Method method_for_sender(std::uint64_t process) {
  ChannelAcceptor acceptor(false);
  const Invitation invitation = test::must(acceptor.invite());
  const Fd socket = test::must(connect_to(invitation.address, false));
  Hello hello{.token = invitation.token, .process = process};
  hello.token_address = reinterpret_cast<std::uintptr_t>(hello.token.data());
  test::must(send_message(socket, std::as_bytes(std::span(&hello, 1)), test::must(SharedRing::make_memory()).get()));
  return test::must(acceptor.admit(Method::same_process)).welcome.method;
}

}  // namespace

TEST(LocalChannelAcceptor, AnEqualPidAloneDoesNotMakeTheSenderThisProcess) {
  EXPECT_EQ(method_for_sender(process_mark()), Method::same_process);
  EXPECT_EQ(method_for_sender(process_mark() + 1), Method::shared_memory);
}

}  // namespace railyard::transport::local
