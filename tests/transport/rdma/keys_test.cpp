// A sender that freezes with a window in hand, or ignores the protocol: the receiver's NIC itself must refuse it. The
// two ends of a channel are driven by hand, on each library that has a NIC here.
#include "doubles/efa/efa_shim.h"
#include "doubles/verbs/verbs_double.h"
#include "support/engines.h"
#include "transport/fabric/fabric.h"
#include "transport/rdma/ports.h"
#include "transport/verbs/verbs.h"

namespace railyard::transport::rdma {
namespace {

using test::must;

constexpr std::size_t kExposedBytes = 65536;

// What the engine does for both ends. It passes notes on only when it is told to.
struct ByHand final : ChunkSource, ChunkSink {
  struct Notes final {
    std::deque<std::string> waiting;
    void deliver(Channel& to) {
      for (; !waiting.empty(); waiting.pop_front()) must(to.take_note(waiting.front()));
    }
  };

  void send_note(std::string note) override { notes.waiting.push_back(std::move(note)); }
  void opened() override {}
  const Outgoing* next() override { return std::exchange(chunk, nullptr); }
  void sent() override {}
  void finished(wire::Verdict given) override { verdict = given; }
  void unreachable(std::string reason) override { ADD_FAILURE() << reason; }
  void alive() override {}
  Result<const Payload*> begin(const wire::ChunkHeader& /*header*/) override {
    return Error{Code::protocol, "a parcel came"};
  }
  void end(wire::Verdict /*failure*/) override {}
  std::optional<wire::Verdict> take_verdict() override { return {}; }
  void landed(std::uint64_t /*bytes*/) override {}

  Notes notes;
  const Outgoing* chunk = nullptr;
  std::optional<wire::Verdict> verdict;
};

class RdmaKeys : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "VerbsDouble") verbs_.emplace(test::VerbsDouble::Settings{.nics = 1});
    const bool on_libfabric = !GetParam().starts_with("Verbs");
    if (on_libfabric && test::libfabric_is_absent()) GTEST_SKIP() << test::kNoLibfabric;
    if (GetParam() == "EfaShim") efa_ = must(test::EfaShim::install({.nics = 1}));
    const auto survey = std::make_shared<Survey>(Survey::take({}, /*forced=*/true));
    if (GetParam() == "Verbs" && std::ranges::all_of(survey->ports, &SurveyedPort::is_efa)) {
      GTEST_SKIP() << survey->why_none(/*efa=*/false).message;
    }
    const Options options{.keys = keys, .chunk_bytes = kExposedBytes, .forced = true, .rdma = survey};
    for (auto& transport : transports_) transport = must(on_libfabric ? fabric::open(options) : verbs::open(options));
    for (const int side : {0, 1})
      rails_[side] = must(transports_[side]->pair({0, true, transports_[1 - side]->offer()})).front();
    reconnect();
  }

  void TearDown() override {
    if (!sender_) return;
    stop(sender_);
    stop(receiver_);
    for (const auto& grant : keys.remove_all()) transports_[1]->revoked(*grant);
  }

  template <class End>
  static void stop(std::unique_ptr<End>& end) {
    ASSERT_TRUE(!end || test::eventually([&] { return end->stop() == Stopping::fenced; }));
    end.reset();
  }

  void reconnect() {
    stop(sender_);
    stop(receiver_);
    source_.notes = sink_.notes = {};
    sender_ = must(transports_[0]->make_sender({rails_[0]}));
    receiver_ = must(transports_[1]->make_receiver({rails_[1]}));
  }

  std::shared_ptr<memory::Grant> region() {
    return std::make_shared<memory::Grant>(must(memory::Layout::make({{there_.data(), there_.size()}})),
                                           Access::read_write);
  }

  // The sender hears nothing of it, as if it were frozen. The receiver gives up on it, and its channel stops.
  void revoke_unheard(const memory::Key& key, memory::Grant& grant) {
    keys.remove(key);
    transports_[1]->revoked(grant);
    ASSERT_TRUE(test::eventually([&] { return !receiver_->pump(sink_, {.readable = true}); }));
    stop(receiver_);
    grant.wait_until_quiet();
    // EFA gives a closed endpoint's address to the next one, so the key that the sender knows must be dead too.
    EXPECT_FALSE(efa_ && efa_->registered(there_.data()));
    sink_.notes = {};
  }

  // It checks that the outcome and the memory agree. Without a receiver, it gives up after a while.
  bool write_lands(const memory::Key& key) {
    const std::string before = there_;
    test::pattern(kExposedBytes, ++writes_).copy(here_.data(), kExposedBytes);
    outgoing_ = {.header = {key, kExposedBytes, {{0, kExposedBytes}}},
                 .payload = {source_region_, {{reinterpret_cast<std::byte*>(here_.data()), kExposedBytes}}}};
    source_.chunk = &outgoing_;
    source_.verdict.reset();
    const Time start = Clock::now();
    EXPECT_TRUE(test::eventually([&] {
      sink_.notes.deliver(*sender_);
      if (!sender_->pump(source_, {})) return true;
      if (!receiver_) return Clock::now() - start > std::chrono::milliseconds(500);
      source_.notes.deliver(*receiver_);
      must(receiver_->pump(sink_, {}));
      return source_.verdict.has_value();
    }));
    const bool landed = source_.verdict && !*source_.verdict;
    EXPECT_EQ(source_.chunk, nullptr);
    EXPECT_TRUE(test::same_bytes(there_, landed ? here_ : before));
    return landed;
  }

  memory::KeyTable keys;

 private:
  std::optional<test::VerbsDouble> verbs_;
  std::shared_ptr<test::EfaShim> efa_;
  std::string here_ = std::string(kExposedBytes, '\0');
  std::string there_ = here_;
  std::shared_ptr<memory::Grant> source_region_ =
      std::make_shared<memory::Grant>(must(memory::Layout::make({{here_.data(), here_.size()}})), Access::none);
  std::array<std::unique_ptr<Transport>, 2> transports_;
  std::array<Rail, 2> rails_;
  ByHand source_;
  ByHand sink_;
  Outgoing outgoing_;
  std::unique_ptr<Sender> sender_;
  std::unique_ptr<Receiver> receiver_;
  int writes_ = 0;
};

TEST_P(RdmaKeys, AFrozenSendersWriteAfterRevokeIsRefusedWhileTheRegionStaysOpen) {
  const auto whole = region();
  const auto lease = std::make_shared<memory::Grant>(whole, Access::write);
  const memory::Key of_region = keys.add(whole);
  const memory::Key of_lease = keys.add(lease);
  ASSERT_TRUE(write_lands(of_lease));
  revoke_unheard(of_lease, *lease);
  EXPECT_FALSE(write_lands(of_lease));
  reconnect();
  EXPECT_FALSE(write_lands(of_lease));
  EXPECT_TRUE(write_lands(of_region));
}

TEST_P(RdmaKeys, AFrozenSendersWriteAfterCloseIsRefusedEvenIfTheMemoryIsRegisteredAgain) {
  const auto closed = region();
  const memory::Key old = keys.add(closed);
  ASSERT_TRUE(write_lands(old));
  revoke_unheard(old, *closed);
  const memory::Key again = keys.add(region());
  EXPECT_FALSE(write_lands(old));
  reconnect();
  EXPECT_TRUE(write_lands(again));
  EXPECT_FALSE(write_lands(old));
}

TEST_P(RdmaKeys, ALeaseForReadingGetsNoWindowForWritingThoughItsRegionHasOne) {
  const auto whole = region();
  ASSERT_TRUE(write_lands(keys.add(whole)));
  EXPECT_FALSE(write_lands(keys.add(std::make_shared<memory::Grant>(whole, Access::read))));
}

INSTANTIATE_TEST_SUITE_P(, RdmaKeys, ::testing::Values("Verbs", "VerbsDouble", "Fabric", "EfaShim"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace railyard::transport::rdma
