#include "tools/cli/bench_options.h"

#include <algorithm>

#include "base/host_port.h"
#include "base/text.h"
#include "railyard/limits.h"

namespace railyard::cli {
namespace {

auto size_within(std::uint64_t least, std::uint64_t most) {
  return [=](std::string_view text) -> Result<std::uint64_t> {
    RY_ASSIGN(const std::uint64_t bytes, parse_size(text));
    if (bytes >= least && bytes <= most) return bytes;
    return fail(Code::invalid_argument, "'{}' is not a size from {} to {}", text, format_size(least),
                format_size(most));
  };
}

Result<std::string> parse_listen_address(std::string_view text) {
  RY_ASSIGN(const HostPort parsed, parse_host_port(text));
  if (parsed.port) return fail(Code::invalid_argument, "'{}' has a port; give that with --port", text);
  return parsed.host;
}

/// Adds `group` to `options`, so that giving any of them leaves its name in `given`.
void add_group(Options& options, const Options& group, std::optional<std::string>& given) {
  for (Option option : group.all()) {
    option.take = [take = option.take, name = option.name, &given](std::string_view value) {
      if (name != "--rails") given = name;  // a server may choose its own NICs too
      return take(value);
    };
    options.add(std::move(option));
  }
}

/// `given`, else the variable's value, else `fallback`.
template <class Parse>
Result<std::uint64_t> or_variable(std::optional<std::uint64_t> given, const char* variable, Parse parse,
                                  std::uint64_t fallback) {
  const auto text = env(variable);
  if (given || !text) return given.value_or(fallback);
  Result<std::uint64_t> parsed = parse(*text);
  return parsed ? parsed : with_context(variable, parsed.error());
}

}  // namespace

void declare_engine_options(Options& options, Config& config) {
  options.choice("--transport", bench::transport_choices(), config.transport, "What carries the bytes (auto)");
  options.text("--rails", "LIST", config.rails, "The NICs to use, as in NCCL_SOCKET_IFNAME (all)");
  options.count("--channels", config.channels, 1, limits::kChannels, "Channels on each rail (as many as help)");
  options.value("--chunk", "SIZE", config.chunk_bytes, size_within(limits::kMinChunkBytes, limits::kMaxChunkBytes),
                "The most that a channel carries at a time");
  options.count("--window", config.window, 1, limits::kWindow, "The most chunks in flight on a channel");
  options.choice("--policy", "adaptive|round-robin", config.policy, "How chunks are shared among rails (adaptive)");
  options.choice("--compress", "auto|on|off", config.compress,
                 "Lossless compression over TCP (auto: while it is faster)");
  options.add({Option::Kind::flag, "--encrypt", "", "Encrypt payloads too", [&config](std::string_view) {
                 config.encrypt = true;
                 return Status();
               }});
  const auto parse_timeout = [](std::string_view text) -> Result<Seconds> {
    RY_ASSIGN(const double seconds, parse_seconds(text));
    return Seconds(seconds);
  };
  options.value("--timeout", "SECONDS", config.peer_timeout, parse_timeout,
                "How long to wait for the other side, or without progress (10)");
}

void BenchOptions::declare(Options& options) {
  Options client;
  client.word("HOST", host, "A server, as HOST or HOST:PORT. Without one, bench starts a second process");
  client.value("--size", "SIZE", size_bytes_, size_within(0, bench::kMaxSizeBytes),
               "Bytes in a transfer (64MiB; 8 with --latency)");
  client.count("--iters", iters_, 1, bench::kMaxIters, "Transfers to time (20; 1000 with --latency)");
  client.value("--seconds", "SECONDS", params_.seconds, parse_seconds, "Run for this long, in place of --iters");
  client.count("--warmup", warmup_, 0, bench::kMaxIters, "Untimed transfers first (3; 100 with --latency)");
  client.value("--op", "write|read|send", params_.op, bench::parse_op, "The operation (write)");
  client.value("--mem", "host|cuda", params_.mem, bench::parse_mem,
               "The memory (host). cuda:host is this side's, then the server's");
  client.value("--data", "random|bf16", params_.data, bench::parse_data,
               "What the bytes are (random). bf16 is normally distributed, as weights are");
  client.value("--data-file", "FILE", file_, bench::read_data_file, "Send this file's contents, repeated as needed");
  client.value("--gpus", "LIST|all", params_.gpus, bench::parse_gpus,
               "GPUs to use at once (0). 0,1:2,3 is this side's, then the server's");
  client.flag("--both-ways", params_.both_ways, "The server does the same at the same time");
  client.value("--block", "SIZE", params_.block_bytes, size_within(1, bench::kMaxSizeBytes),
               "Scatter each transfer as shuffled blocks, on both sides");
  client.count("--inflight", params_.inflight, 1, bench::kMaxInflight, "Transfers at a time (1)");
  client.flag("--latency", params_.latency, "Ping-pong, and report half the round trip");
  client.flag("--sweep", sweep, "Run each size from 8 bytes up to --size");
  client.value("--probe", "SIZE", params_.probe_bytes, size_within(1, bench::kMaxProbeBytes),
               "Also time small writes of this size, beside the transfers");
  client.value("--idle", "SECONDS", params_.idle_seconds, parse_seconds,
               "Then stay connected for this long, and report the CPU used");
  client.choice("--affinity", "near|far|off|compare", params_.engine.affinity,
                "Where workers and staging memory go (near). compare runs all three");
  client.flag("--verbose", verbose, "Say why the path was chosen, and no faster one");
  declare_engine_options(client, params_.engine);
  add_group(options, client, client_option_);

  options.flag("--serve", serve,
               "Wait for clients, which choose all the above but its --rails. Without RAILYARD_KEY, it makes up a key");
  Options serving;
  serving.count("--port", server.port, 0, UINT16_MAX, "The server's port (7471; 0 takes any)");
  serving.value("--listen", "ADDRESS", server.host, parse_listen_address, "The server's address (all)");
  serving.flag("--open", open, "Admit anyone who reaches the port, with no key");
  serving.flag("--once", server.once, "Exit after one client");
  serving.value("--max-memory", "SIZE", server.max_bytes, parse_size,
                "The most that a client may make the server allocate (16GiB with --open)");
  add_group(options, serving, server_option_);
  options.flag("--quiet", quiet, "No progress or notes on standard error");
}

Status BenchOptions::check() const {
  if (serve && client_option_) {
    return fail(Code::invalid_argument, "{} is for the client, from which --serve takes its parameters",
                *client_option_);
  }
  if (!serve && server_option_) {
    return fail(Code::invalid_argument, "{} needs --serve{}", *server_option_,
                server_option_ == "--port" ? "; a client names the port as HOST:PORT" : "");
  }
  if (iters_ && params_.seconds) return fail(Code::invalid_argument, "give --iters or --seconds, not both");
  if (file_ && params_.data.kind != bench::Data::Kind::random)
    return fail(Code::invalid_argument, "give --data or --data-file, not both");
  if (sweep && compares_placements())
    return fail(Code::invalid_argument, "give --sweep or --affinity compare, not both");
  return {};
}

Result<bench::Params> BenchOptions::first_run() const {
  bench::Params params = params_;
  if (file_) params.data = *file_;
  const auto parse_iters = [](std::string_view text) { return parse_count(text, 1, bench::kMaxIters); };
  RY_ASSIGN(params.size_bytes, or_variable(size_bytes_, "UCCL_TCPX_PERF_SIZE", size_within(0, bench::kMaxSizeBytes),
                                           params.latency && !sweep ? 8 : params.size_bytes));
  RY_ASSIGN(const std::uint64_t iters, or_variable(iters_, "UCCL_TCPX_PERF_ITERS", parse_iters, 0));
  params.warmup = warmup_.value_or(params.latency && !sweep ? 100 : std::max(params.warmup, params.inflight));
  if (iters > 0) {
    params.iters = iters;
  } else if (sweep) {
    params.seconds = params.seconds.value_or(0.2);  // no one count suits both ends of a sweep
  } else if (params.latency) {
    params.iters = 1000;
  }
  return params;
}

Result<std::vector<bench::Params>> BenchOptions::runs() const {
  RY_ASSIGN(const bench::Params params, first_run());
  std::vector<bench::Params> runs;
  if (sweep) {
    for (const std::uint64_t size : bench::sweep_sizes(params.size_bytes)) runs.emplace_back(params).size_bytes = size;
  } else if (compares_placements()) {
    for (const char* affinity : {"near", "far", "off"}) runs.emplace_back(params).engine.affinity = affinity;
  } else {
    runs.push_back(params);
  }
  for (const bench::Params& run : runs) {
    RY_TRY(bench::check(run));
    RY_TRY(validate(run.engine));
  }
  return runs;
}

}  // namespace railyard::cli
