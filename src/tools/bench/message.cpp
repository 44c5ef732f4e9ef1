#include "tools/bench/message.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace railyard::bench {
namespace {

using WireJson = nlohmann::json;

constexpr int kMessageVersion = 1;
/// The whole of a ping, so that a ping-pong does not time a parser.
constexpr std::string_view kPing = "p";
/// Anything nested deeper is dropped: copying it could overflow the stack.
constexpr int kMaxDepth = 4;

/// Calls `visit(name, field)` for each field that travels.
template <class AnyMessage, class Visit>
void visit_fields(AnyMessage& message, Visit visit) {
  auto& params = message.params;
  visit("kind", message.kind);
  visit("token", message.token);
  visit("more", message.more);
  visit("numbers", message.numbers);
  visit("elapsed", message.seconds);
  visit("cpu_seconds", message.usage.cpu_seconds);
  visit("peak_rss_bytes", message.usage.peak_rss_bytes);
  visit("pinned_bytes", message.usage.pinned_bytes);
  visit("idle_cpu_seconds", message.usage.idle_cpu_seconds);
  visit("code", message.code);
  visit("text", message.text);
  visit("size_bytes", params.size_bytes);
  visit("iters", params.iters);
  visit("seconds", params.seconds);
  visit("warmup", params.warmup);
  visit("op", params.op);
  visit("client_cuda", params.mem.client_cuda);
  visit("server_cuda", params.mem.server_cuda);
  visit("client_gpus", params.gpus.client);
  visit("server_gpus", params.gpus.server);
  visit("both_ways", params.both_ways);
  visit("block_bytes", params.block_bytes);
  visit("inflight", params.inflight);
  visit("latency", params.latency);
  visit("probe_bytes", params.probe_bytes);
  visit("idle_seconds", params.idle_seconds);
  visit("soak", params.soak);
  visit("data", params.data.kind);
  visit("file_bytes", params.data.file_bytes);
  // Nothing that names a file, a library or an address of the server.
  visit("transport", params.engine.transport);
  visit("rails", params.engine.rails);
  visit("channels", params.engine.channels);
  visit("chunk_bytes", params.engine.chunk_bytes);
  visit("window", params.engine.window);
  visit("policy", params.engine.policy);
  visit("affinity", params.engine.affinity);
  visit("peer_timeout", params.engine.peer_timeout);
  visit("compress", params.engine.compress);
  visit("encrypt", params.engine.encrypt);
}

template <class T>
WireJson to_wire(const T& value) {
  return value;
}
WireJson to_wire(const Seconds& value) { return value.count(); }
template <class T>
WireJson to_wire(const std::optional<T>& value) {
  return value ? to_wire(*value) : WireJson();
}

template <class T>
void from_wire(const WireJson& json, T& value) {
  json.get_to(value);
}
void from_wire(const WireJson& json, Seconds& value) { value = Seconds(json.get<double>()); }
template <class T>
void from_wire(const WireJson& json, std::optional<T>& value) {
  if (!json.is_null()) from_wire(json, value.emplace());
}

Result<Message> read_message(const WireJson& json) {
  if (const int version = json.at("version"); version != kMessageVersion) {
    return fail(Code::version, "one side's bench speaks version {}, and the other's version {}: use the same release",
                version, kMessageVersion);
  }
  Message message;
  visit_fields(message, [&](const char* name, auto& field) {
    if (json.contains(name)) from_wire(json.at(name), field);
  });
  for (const WireJson& descriptor : json.at("descriptors")) {
    const auto bytes = descriptor.get<std::vector<std::uint8_t>>();
    message.descriptors.emplace_back(bytes.begin(), bytes.end());
  }
  if (message.params.op > Op::send) return fail(Code::protocol, "a message of bench names an unknown operation");
  if (message.params.data.kind > Data::Kind::file) return fail(Code::protocol, "a message of bench names unknown data");
  // A client cannot turn off what the server's own variable asks for.
  if (message.params.engine.encrypt == false) message.params.engine.encrypt.reset();
  return message;
}

}  // namespace

std::string encode(const Message& message) {
  if (message.kind == Message::Kind::ping) return std::string(kPing);
  WireJson json = {{"version", kMessageVersion}, {"descriptors", WireJson::array()}};
  visit_fields(message, [&](const char* name, const auto& field) { json[name] = to_wire(field); });
  for (const std::string& descriptor : message.descriptors) {
    json["descriptors"].push_back(std::vector<std::uint8_t>(descriptor.begin(), descriptor.end()));
  }
  return json.dump(-1, ' ', false, WireJson::error_handler_t::replace);
}

Result<Message> decode(std::string_view bytes) {
  if (bytes == kPing) return Message{.kind = Message::Kind::ping};
  try {
    const auto shallow = [](int depth, WireJson::parse_event_t, WireJson&) { return depth <= kMaxDepth; };
    return read_message(WireJson::parse(bytes, shallow));
  } catch (const WireJson::exception&) {
    return fail(Code::protocol, "the peer sent something that is no message of railyard bench");
  }
}

}  // namespace railyard::bench
