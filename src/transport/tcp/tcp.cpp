#include "transport/tcp/tcp.h"

#include "net/sockets.h"
#include "transport/tcp/ends.h"

namespace railyard::transport::tcp {
namespace {

class Tcp final : public Transport {
 public:
  bool reaches(const Rail& /*rail*/, const schedule::Path& path) const override { return !path.pull; }

  Result<std::unique_ptr<Sender>> make_sender(ChannelSetup setup) override {
    net::tune_for_bulk(setup.connection.socket, setup.rail.nic == "lo");
    return tcp::make_sender(std::move(setup.connection));
  }
  Result<std::unique_ptr<Receiver>> make_receiver(ChannelSetup setup) override {
    net::tune_for_bulk(setup.connection.socket, setup.rail.nic == "lo");
    return tcp::make_receiver(std::move(setup.connection));
  }
};

}  // namespace

Result<std::unique_ptr<Transport>> open(const Options& /*options*/) {
  return std::unique_ptr<Transport>(std::make_unique<Tcp>());
}

const Capabilities kCapabilities{.max_blocks = kMaxBlocks,
                                 .least_block_bytes = 1024,
                                 .least_zero_copy_bytes = 131072,
                                 .checksums_in_place = true,
                                 .carries_sealed_chunks = true,
                                 .carries_notifications = true,
                                 .callers_may_pump = true,
                                 .window_chunks = 256};

}  // namespace railyard::transport::tcp
