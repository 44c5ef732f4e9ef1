// The two ends of one channel, with the test carrying their notes.
#include <filesystem>

#include "base/error.h"
#include "doubles/fake_devices.h"
#include "doubles/netplugin/test_plugin.h"
#include "memory/queue_support.h"
#include "transport/netplugin/netplugin.h"
#include "transport/netplugin/notes.h"

namespace railyard::transport::netplugin {
namespace {

using test::comes_true;
using test::fails;
using test::must;

// Sends nothing, and refuses all that comes.
struct NoteKeeper final : ChunkSource, ChunkSink {
  void send_note(std::string note) override { notes.push_back(std::move(note)); }
  void opened() override { is_open = true; }
  const Outgoing* next() override { return nullptr; }
  void sent() override {}
  void finished(wire::Verdict /*verdict*/) override {}
  void unreachable(std::string /*reason*/) override {}
  void alive() override {}
  Result<const Payload*> begin(const wire::ChunkHeader& /*header*/) override { return &refused; }
  void end(wire::Verdict /*failure*/) override {}
  std::optional<wire::Verdict> take_verdict() override { return {}; }
  void landed(std::uint64_t /*bytes*/) override {}

  std::vector<std::string> notes;
  bool is_open = false;
  const Payload refused{};
};

class PluginChannelTest : public ::testing::Test {
 protected:
  explicit PluginChannelTest(Duration setup = std::chrono::seconds(30), test::plugin::Settings settings = {})
      : setup_limit(setup), library(7, std::move(settings)) {}

  Status step() {
    RY_TRY(sender->pump(near, {}));
    RY_TRY(receiver->pump(far, {}));
    for (const std::string& note : std::exchange(near.notes, {})) RY_TRY(receiver->take_note(note));
    for (const std::string& note : std::exchange(far.notes, {})) RY_TRY(sender->take_note(note));
    return {};
  }

  void open_channel() {
    ASSERT_TRUE(comes_true([&] { return must(step()), near.is_open; }));
  }

  Status first_failure() {
    Status status;
    comes_true([&] { return !(status = step()); });
    return status;
  }

  Status announce(std::size_t chunks, std::uint32_t bytes) {
    return receiver->take_note(wire::encode(SenderNote(Headers{std::vector(chunks, wire::ChunkHeader{{}, bytes})})));
  }

  const Duration setup_limit;
  test::FakeDevices gpus;
  test::TestPlugin library;
  memory::KeyTable keys;
  const std::unique_ptr<Transport> transport =
      must(open_with({.keys = keys, .chunk_bytes = 4096, .net_plugin = library.path(), .forced = true},
                     {.setup = setup_limit, .request = std::chrono::milliseconds(50)}));
  const Rail rail = must(transport->pair({.same_network = true, .offer = transport->offer()})).at(0);
  NoteKeeper near;
  NoteKeeper far;
  std::unique_ptr<Sender> sender = must(transport->make_sender({rail}));
  std::unique_ptr<Receiver> receiver = must(transport->make_receiver({rail}));
};

TEST_F(PluginChannelTest, AReceiveWhoseBytesNeverComeHasADeadline) {
  open_channel();
  must(announce(1, 100));
  EXPECT_TRUE(fails(first_failure(), Code::unreachable, "not finished after 0.05 s"));
}

class ImpatientPluginChannelTest : public PluginChannelTest {
 protected:
  ImpatientPluginChannelTest() : PluginChannelTest(std::chrono::milliseconds(100)) {}
};

TEST_F(ImpatientPluginChannelTest, SettingUpHasADeadline) {
  library->silent_nics = 1;
  EXPECT_TRUE(fails(first_failure(), Code::unreachable, "waited 0.1 s for the net plugin to"));
}

std::size_t open_sockets() {
  std::size_t sockets = 0;
  std::error_code closed_meanwhile;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    sockets += entry.is_socket(closed_meanwhile) ? 1 : 0;
  return sockets;
}

// The accept takes its socket and then waits for ever, as TCPX's does when only its control network works.
class StuckPluginChannelTest : public PluginChannelTest {
 protected:
  StuckPluginChannelTest()
      : PluginChannelTest(std::chrono::milliseconds(100), {.accept_delay = std::chrono::hours(1)}) {}

  void give_up() {
    EXPECT_TRUE(fails(first_failure(), Code::unreachable, "waited 0.1 s"));
    sender.reset();
    receiver.reset();
    near.notes.clear();
    far.notes.clear();
    EXPECT_TRUE(comes_true([&] { return library.is_closed(); }));
    EXPECT_EQ(library->accepts_under_way, 0);
  }
};

TEST_F(StuckPluginChannelTest, ASetUpThatIsGivenUpLeavesNoThreadAndNoSocket) {
  give_up();
  const std::size_t before = open_sockets();
  for (const std::uint32_t silent : {0, 1, 0, 1}) {
    library->silent_nics = silent;
    sender = must(transport->make_sender({rail}));
    receiver = must(transport->make_receiver({rail}));
    give_up();
  }
  EXPECT_TRUE(comes_true([&] { return open_sockets() <= before; }));
  EXPECT_TRUE(library.violations().empty());
}

TEST(PluginChunks, StayFarBelowTheFragmentsAtWhichTcpxEndsTheProcess) {
  const test::FakeDevices gpus;
  const test::TestPlugin library;
  const memory::KeyTable keys;
  const auto transport = must(open({.keys = keys,
                                    .chunk_bytes = 4 << 20,
                                    .net_plugin = library.path(),
                                    .net_plugin_chunk_bytes = 4 << 20,
                                    .forced = true}));
  const Rail rail = must(transport->pair({.same_network = true, .offer = transport->offer()})).at(0);
  EXPECT_EQ(rail.capabilities.chunk_bytes, 2048U * 256);
}

TEST_F(PluginChannelTest, NotesOutOfTurnAreRefused) {
  EXPECT_TRUE(fails(announce(1, 100), Code::protocol, "out of turn"));
  EXPECT_TRUE(fails(sender->take_note(wire::encode(ReceiverNote(Accepted{}))), Code::protocol));
  open_channel();
  EXPECT_TRUE(fails(receiver->take_note(wire::encode(SenderNote(Dialled{}))), Code::protocol));
  EXPECT_TRUE(fails(sender->take_note(wire::encode(ReceiverNote(Listening{}))), Code::protocol));
  EXPECT_TRUE(fails(sender->take_note(wire::encode(ReceiverNote(Verdicts{std::string(1, '\0')}))), Code::protocol));
  for (const char* garbage : {"", "\x09", "\x01\x7f"}) {
    EXPECT_TRUE(fails(sender->take_note(garbage), Code::protocol));
    EXPECT_TRUE(fails(receiver->take_note(garbage), Code::protocol));
  }
  EXPECT_TRUE(fails(transport->pair({.offer = "\x7f"}), Code::protocol));
}

TEST_F(PluginChannelTest, APeerCannotOverrunASlotOrTheWindow) {
  open_channel();
  EXPECT_TRUE(fails(announce(1, 4097), Code::protocol, "4097 bytes"));
  EXPECT_TRUE(fails(announce(1, 0), Code::protocol, "0 bytes"));
  EXPECT_TRUE(fails(receiver->take_note(wire::encode(SenderNote(Headers{.checksums = {1}}))), Code::protocol,
                    "has not announced"));
  EXPECT_TRUE(announce(16, 4096));
  EXPECT_TRUE(fails(announce(1, 1), Code::protocol, "overran its window"));
}

}  // namespace
}  // namespace railyard::transport::netplugin
