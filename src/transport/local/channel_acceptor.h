// The receiver's half of a channel's handshake.
#pragma once

#include "transport/local/blocks.h"
#include "transport/local/ends.h"

namespace railyard::transport::local {

struct AcceptedSender {
  SharedRing ring;
  Process process;
  Welcome welcome;
};

/// Belongs to the channel's thread.
class ChannelAcceptor {
 public:
  explicit ChannelAcceptor(bool by_path);

  /// Starts to listen.
  Result<Invitation> invite();
  /// Call it once the sender says that it has connected. Tries what the kernel allows between the two.
  Result<AcceptedSender> admit(Method most_direct) const;

 private:
  Invitation invitation_;
  Listener listener_;
};

}  // namespace railyard::transport::local
