// A TCP channel's receiving end and the stage above it, fed in pieces. Only the blocks of a view into its region may
// change.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>

#include <deque>

#include "base/error.h"
#include "base/units.h"
#include "codec/codec.h"
#include "datapath/stage.h"
#include "transport/tcp/ends.h"

namespace railyard {
namespace {

constexpr memory::Extent kView{64, 100, 8, 200};

class Sink final : public transport::ChunkSink {
 public:
  explicit Sink(wire::Sealer sealer) : sealer_(std::move(sealer)) {}

  Result<const transport::Payload*> begin(const wire::ChunkHeader& header) override {
    const auto bytes = view_->checked_size(header.extents);
    if (header.bytes == 0 || header.bytes > transport::tcp::kMaxBlocks || (bytes && *bytes != header.bytes)) {
      return Error{Code::protocol, "out of bounds"};
    }
    RY_TRY(engine::Unpacking::check(header, sealer_, true));
    payload_ = {bytes ? view_ : nullptr};
    if (bytes) view_->resolve(header.extents, payload_.runs);
    if (bytes && header.seal) {
      slot_ = std::vector<std::byte>(header.bytes);  // no larger, so that the sanitizer sees an overrun
      const transport::Payload staged{view_, {{slot_.data(), header.wire_bytes()}}};
      unpacking_.emplace(std::exchange(payload_, staged), slot_, header, begun_);
    }
    begun_++;
    return &payload_;
  }
  void end(wire::Verdict failure) override {
    static engine::Worker worker(*Poller::make(), {});
    static engine::Staging staging(kMiB, {}, 0);
    if (unpacking_ && !failure) {
      const Result<bool> done = unpacking_->advance(sealer_, worker, staging);
      RY_ASSERT(!done || *done);
      if (!done) failure = done.error().code;
    }
    unpacking_.reset();
    verdicts_.push_back(payload_.grant ? failure : Code::out_of_range);
  }
  std::optional<wire::Verdict> take_verdict() override {
    if (verdicts_.empty()) return std::nullopt;
    const wire::Verdict verdict = verdicts_.front();
    verdicts_.pop_front();
    return std::make_optional(verdict);
  }
  void landed(std::uint64_t /*bytes*/) override {}
  void send_note(std::string /*note*/) override {}

  void check() {
    for (std::uint64_t i = 0; i < kView.count; i++)
      std::memset(&memory_[kView.offset + i * kView.stride], 0, kView.bytes);
    RY_ASSERT(memory_ == std::string(memory_.size(), '\0'));
  }

 private:
  std::string memory_ = std::string(2048, '\0');
  std::shared_ptr<memory::Grant> view_ = std::make_shared<memory::Grant>(
      std::make_shared<memory::Grant>(*memory::Layout::make({{memory_.data(), 700}, {&memory_[700], 1348}}),
                                      Access::write),
      Access::write, std::vector{kView});
  transport::Payload payload_;
  wire::Sealer sealer_;
  std::vector<std::byte> slot_;
  std::optional<engine::Unpacking> unpacking_;
  std::uint64_t begun_ = 0;
  std::deque<wire::Verdict> verdicts_;
};

// A true encoding with some bytes changed, sealed as a faulty peer would seal it.
std::string sealed_payload(FuzzedDataProvider& input, wire::Sealer& sealer, wire::ChunkHeader& header) {
  std::string plain = input.ConsumeRandomLengthString(header.bytes);
  plain.resize(header.bytes, 'x');
  const memory::Run whole{reinterpret_cast<std::byte*>(plain.data()), plain.size()};
  std::string payload = plain;
  header.encoded_bytes = codec::encode({&whole, 1}, std::as_writable_bytes(std::span(payload))).value_or(0);
  if (input.ConsumeBool()) header.encoded_bytes = input.ConsumeIntegralInRange(0U, header.bytes + 1);
  payload.resize(header.wire_bytes());
  while (!payload.empty() && input.ConsumeBool())
    payload[input.ConsumeIntegralInRange<std::size_t>(0, payload.size() - 1)] = input.ConsumeIntegral<char>();
  header.seal = sealer.seal(std::as_writable_bytes(std::span(payload)));
  return payload;
}

std::string well_formed_chunk(FuzzedDataProvider& input, wire::Cipher& cipher, wire::Sealer& sealer) {
  wire::ChunkHeader header;
  header.extents.resize(input.ConsumeIntegralInRange(1, 20));
  for (memory::Extent& extent : header.extents) {
    extent = {input.ConsumeIntegralInRange(0U, 900U), input.ConsumeIntegralInRange(0U, 255U),
              input.ConsumeIntegralInRange(0U, 4U), input.ConsumeIntegralInRange(0U, 255U)};
    header.bytes += extent.bytes * extent.count;
  }
  const std::string payload = input.ConsumeBool() ? sealed_payload(input, sealer, header)
                                                  : std::string(header.bytes + sizeof(std::uint64_t), 'x');
  std::string frame;
  transport::tcp::append_chunk_frame(cipher, header, frame);
  return frame + payload;
}

}  // namespace
}  // namespace railyard

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace railyard;
  FuzzedDataProvider input(data, size);
  std::array<int, 2> ends{};
  RY_ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Fd sender(ends[0]);
  constexpr auto kKind = wire::Cipher::Kind::chacha20_poly1305;
  wire::Cipher cipher(kKind, {1});
  const auto receiver = transport::tcp::make_receiver(
      {Fd(ends[1]), std::make_unique<wire::Ciphers>(kKind, wire::Secret{2}, wire::Secret{1})});
  const bool encrypt = input.ConsumeBool();
  const auto make_sealer = [&] { return encrypt ? *wire::Sealer::encrypting(cipher) : wire::Sealer(); };
  wire::Sealer sealer = make_sealer();
  Sink sink(make_sealer());
  std::string unsent;
  for (Result activity = transport::Activity::idle; activity && input.remaining_bytes() > 0;) {
    if (unsent.empty())
      unsent = input.ConsumeBool() ? well_formed_chunk(input, cipher, sealer) : input.ConsumeRandomLengthString();
    const std::size_t piece =
        input.ConsumeBool() ? unsent.size() : input.ConsumeIntegralInRange<std::size_t>(0, unsent.size());
    unsent.erase(0, std::max<ssize_t>(send(sender.get(), unsent.data(), piece, 0), 0));
    do {
      activity = receiver->pump(sink, {.readable = true});
    } while (activity && *activity == transport::Activity::progress);
  }
  sink.check();
  return 0;
}
