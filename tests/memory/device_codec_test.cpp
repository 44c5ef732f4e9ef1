#include "memory/device_codec.h"

#include <gmock/gmock.h>

#include <deque>
#include <future>

#include "base/units.h"
#include "doubles/fake_devices.h"
#include "memory/driver_gate.h"
#include "memory/queue_support.h"
#include "support/codec_cases.h"

namespace railyard::memory {
namespace {

using test::Contents;
using test::must;

CodecState outcome_of(CodecJob& job) {
  CodecState state = CodecState::running;
  test::comes_true([&] { return (state = must(job.poll())) != CodecState::running; });
  return state;
}

/// A message's place on the GPU, and a slot that is followed by bytes that must stay as they are.
class CodecTrial {
 public:
  CodecTrial(Device& device, test::Bytes contents, test::Scattering scattering)
      : message(std::move(contents)),
        layout(std::move(scattering)),
        device_(device),
        arena_(must(device.allocate(std::max<std::size_t>(layout.arena_bytes(), 1)))),
        slot_(must(device.allocate_pinned(codec::max_encoded_bytes(message.size()) + kGuardBytes, -1))) {}

  void start_encoding(std::size_t room) {
    upload(layout.arena_with(message));
    std::memset(slot_.get() + room, 0xee, kGuardBytes);
    room_ = room;
    job = device_.codec().encode(layout.runs(arena_.get()), {slot_.get(), room});
  }
  void start_encoding() { start_encoding(codec::max_encoded_bytes(message.size())); }

  void start_decoding(const test::Bytes& encoded) {
    upload(layout.blank_arena());
    std::ranges::copy(encoded, slot_.get());
    job = device_.codec().decode({slot_.get(), encoded.size()}, layout.runs(arena_.get()));
  }

  test::Bytes encoding() const { return {slot_.get(), slot_.get() + job->encoded_bytes()}; }
  test::Bytes arena() const { return test::download(device_, arena_.get(), layout.arena_bytes()); }
  bool kept_to_its_room() const {
    return std::count(slot_.get() + room_, slot_.get() + room_ + kGuardBytes, std::byte{0xee}) == kGuardBytes;
  }

  const test::Bytes message;
  const test::Scattering layout;

 private:
  static constexpr std::ptrdiff_t kGuardBytes = codec::kTileBytes;

  void upload(const test::Bytes& arena) { must(device_.copy(arena_.get(), arena.data(), arena.size())); }

  Device& device_;
  Allocation arena_;
  Allocation slot_;
  std::size_t room_ = 0;

 public:
  std::unique_ptr<CodecJob> job;  // last, so that it ends before its memory
};

class DeviceCodecTest : public test::GpuTest {
 protected:
  void TearDown() override {
    if (!IsSkipped()) device().codec().configure(CopyPath::automatic);
  }

  std::vector<CopyPath> paths() const {
    if (GetParam() == test::GpuKind::fake) return {CopyPath::automatic};
    return {CopyPath::kernel, CopyPath::copy_engines};
  }

  CodecTrial weights(std::size_t bytes) { return {device(), test::normal_bf16(bytes, bytes), {bytes, 0}}; }

  /// All the jobs of a direction are queued before the first is polled, so launches hold several.
  static void compare_with_host(std::deque<CodecTrial>& trials) {
    for (CodecTrial& trial : trials) trial.start_encoding();
    std::vector<test::Bytes> encodings;
    for (CodecTrial& trial : trials) {
      const std::size_t bytes = trial.message.size();
      ASSERT_EQ(outcome_of(*trial.job), CodecState::done) << bytes;
      encodings.push_back(trial.encoding());
      const test::Bytes by_host = test::encode_on_host(trial.message);
      ASSERT_EQ(encodings.back().size(), by_host.size()) << bytes;
      ASSERT_TRUE(test::tiles_of(encodings.back(), bytes) == test::tiles_of(by_host, bytes)) << bytes;
      ASSERT_TRUE(trial.kept_to_its_room());
    }
    for (std::size_t i = 0; i < trials.size(); i++) trials[i].start_decoding(encodings[i]);
    for (CodecTrial& trial : trials) {
      ASSERT_EQ(outcome_of(*trial.job), CodecState::done) << trial.message.size();
      ASSERT_TRUE(trial.arena() == trial.layout.arena_with(trial.message)) << trial.message.size();
    }
  }

  std::mt19937 random_{1};
};

TEST_P(DeviceCodecTest, AgreesWithTheHostAtAwkwardLengths) {
  std::deque<CodecTrial> trials;
  for (int kind = 0; kind < test::kKindsOfContents; kind++) {
    for (const std::size_t bytes : test::kAwkwardLengths) {
      trials.emplace_back(device(), test::make_contents(static_cast<Contents>(kind), bytes, bytes),
                          test::Scattering(bytes, bytes % 5));
    }
  }
  for (const CopyPath path : paths()) {
    device().codec().configure(path);
    compare_with_host(trials);
  }
}

TEST_P(DeviceCodecTest, AgreesWithTheHostOnScatteredMessages) {
  std::deque<CodecTrial> trials;
  for (int round = 0; round < 80; round++) {
    const std::size_t bytes = random_() % 60000;
    trials.emplace_back(device(),
                        test::make_contents(static_cast<Contents>(round % test::kKindsOfContents), bytes, round),
                        test::Scattering(bytes, random_));
  }
  for (const CopyPath path : paths()) {
    device().codec().configure(path);
    compare_with_host(trials);
  }
}

TEST_P(DeviceCodecTest, AgreesWithTheHostOnDamagedEncodings) {
  int refused = 0;
  for (int round = 0; round < 26; round++) {
    const std::size_t bytes = 1 + random_() % 20000;
    CodecTrial trial(device(), test::make_contents(static_cast<Contents>(round % test::kKindsOfContents), bytes, round),
                     {bytes, random_});
    const test::Bytes sound = test::encode_on_host(trial.message);
    for (std::size_t i = 0; i < 20; i++) {
      device().codec().configure(paths()[i % paths().size()]);
      const test::Bytes encoded = test::damage(sound, bytes, random_);
      test::Bytes by_host = trial.layout.blank_arena();
      const bool valid = codec::decode(encoded, trial.layout.runs(by_host.data())).ok();
      trial.start_decoding(encoded);
      ASSERT_EQ(outcome_of(*trial.job), valid ? CodecState::done : CodecState::malformed) << round << ", " << i;
      ASSERT_TRUE(!valid || trial.arena() == by_host) << round << ", " << i;
      refused += valid ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_P(DeviceCodecTest, SaysWhenTheEncodingDoesNotFitAndWritesNoFurther) {
  CodecTrial trial = weights(100'000);
  const std::size_t needed = test::encode_on_host(trial.message).size();
  for (const CopyPath path : paths()) {
    device().codec().configure(path);
    for (const std::size_t room : {std::size_t{0}, std::size_t{64}, needed / 2, needed - 1, needed}) {
      trial.start_encoding(room);
      EXPECT_EQ(outcome_of(*trial.job), room == needed ? CodecState::done : CodecState::too_large);
      EXPECT_TRUE(trial.kept_to_its_room());
    }
  }
}

TEST_P(DeviceCodecTest, DeclinesWhileAStreamIsHeld) {
  CodecTrial sending = weights(50'000);
  CodecTrial receiving = weights(50'000);
  sending.start_encoding();
  receiving.start_decoding(test::encode_on_host(receiving.message));
  {
    const auto hold = must(test::hold_on(device(), gpu().make_stream()));
    EXPECT_EQ(outcome_of(*sending.job), CodecState::declined);
    EXPECT_EQ(outcome_of(*receiving.job), CodecState::declined);
  }
  EXPECT_TRUE(receiving.arena() == receiving.layout.blank_arena());
  ASSERT_TRUE(test::comes_true([] { return DriverGate::instance().try_pass() != nullptr; }));
  sending.start_encoding();
  EXPECT_EQ(outcome_of(*sending.job), CodecState::done);
}

TEST_P(DeviceCodecTest, DestroyingAJobDropsItOrWaitsForIt) {
  CodecTrial trial = weights(300'000);
  const test::Bytes encoded = test::encode_on_host(trial.message);
  trial.start_decoding(encoded);
  trial.job.reset();
  EXPECT_TRUE(trial.arena() == trial.layout.blank_arena());
  trial.start_decoding(encoded);
  must(trial.job->poll());
  trial.job.reset();
  EXPECT_TRUE(trial.arena() == trial.message);
}

TEST_P(DeviceCodecTest, ThreadsShareIt) {
  std::vector<std::future<void>> threads;
  for (std::size_t thread = 0; thread < 3; thread++) {
    threads.push_back(std::async(std::launch::async, [this, thread] {
      const std::size_t bytes = 20'000 + 100'001 * thread;
      std::deque<CodecTrial> trials;
      for (int i = 0; i < 3; i++)
        trials.emplace_back(device(), test::normal_bf16(bytes, i), test::Scattering(bytes, i));
      for (int round = 0; round < 3; round++) compare_with_host(trials);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

RY_TEST_ON_EACH_GPU(DeviceCodecTest);

class CudaCodecTest : public DeviceCodecTest {};

TEST_P(CudaCodecTest, TakesMoreThanALaunchHolds) {
  std::deque<CodecTrial> trials;
  trials.emplace_back(device(), test::make_contents(Contents::random, codec::kMaxBytes, 1),
                      test::Scattering(codec::kMaxBytes, 0));
  for (const std::size_t bytes : {16 * kMiB - kMiB / 2 - 1, 9 * kMiB, 9 * kMiB}) {
    trials.emplace_back(device(), test::make_contents(Contents::outliers, bytes, 2), test::Scattering(bytes, 0));
  }
  compare_with_host(trials);
}

TEST_P(CudaCodecTest, DeclinesAMessageOfTooManyRuns) {
  constexpr std::size_t kRuns = 20000;
  const Allocation arena = must(device().allocate(4 * kRuns));
  const Allocation slot = must(device().allocate_pinned(4 * kRuns, -1));
  std::vector<StridedRun> runs;
  for (std::size_t i = 0; i < kRuns; i++) runs.push_back({arena.get() + 4 * i, 2});
  EXPECT_EQ(outcome_of(*device().codec().encode(runs, {slot.get(), 4 * kRuns})), CodecState::declined);
}

RY_TEST_ON_GPUS(CudaCodecTest, test::GpuKind::cuda);

TEST(FakeCodec, FailsOnASlotThatIsNotPinned) {
  test::FakeDevices gpus;
  Device& device = *must(gpus.open(0));
  const Allocation data = must(device.allocate(kKiB));
  test::Bytes slot(kKiB);
  const StridedRun run{data.get(), kKiB};
  const auto job = device.codec().encode({&run, 1}, slot);
  ASSERT_TRUE(test::comes_true([&] { return !job->poll().ok(); }));
  EXPECT_TRUE(test::fails(job->poll(), Code::device, "illegal memory access"));
  EXPECT_EQ(gpus.codec_jobs(), 1U);
}

}  // namespace
}  // namespace railyard::memory
