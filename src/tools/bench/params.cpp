#include "tools/bench/params.h"

#include <algorithm>

#include "base/cpus.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "railyard/limits.h"

namespace railyard::bench {
namespace {

Result<std::vector<int>> parse_gpu_list(std::string_view text) {
  std::vector<int> gpus;
  for (const auto field : split(text, ',')) {
    const auto range = parse_cpus(field);  // the same syntax, but here the order matters
    if (!range || range->empty() || gpus.size() + range->size() > kMaxGpus) {
      return fail(Code::invalid_argument, "'{}' is not 'all' or a list of at most {} GPUs, such as 0,2-3", text,
                  kMaxGpus);
    }
    gpus.insert(gpus.end(), range->begin(), range->end());
  }
  return gpus;
}

Status check_within(std::string_view option, double value, double least, double most) {
  if (value >= least && value <= most) return {};
  return fail(Code::limit, "{} is {:.15g}, and must be from {:.15g} to {:.15g}", option, value, least, most);
}

Status check_ranges(const Params& params) {
  constexpr double kYear = 365 * 24 * 3600;
  RY_TRY(check_within("--size", params.size_bytes, 0, kMaxSizeBytes));
  RY_TRY(check_within("--block", params.block_bytes, 0, kMaxSizeBytes));
  RY_TRY(check_within("--iters", params.iters, 1, kMaxIters));
  RY_TRY(check_within("--warmup", params.warmup, 0, kMaxIters));
  RY_TRY(check_within("--seconds", params.seconds.value_or(0), 0, kYear));
  RY_TRY(check_within("--inflight", params.inflight, 1, params.soak ? kMaxSoakInflight : kMaxInflight));
  RY_TRY(check_within("--probe", params.probe_bytes, 0, kMaxProbeBytes));
  RY_TRY(check_within("--idle", params.idle_seconds, 0, 3600));
  if (params.data.kind == Data::Kind::file)
    RY_TRY(check_within("the size of --data-file", params.data.file_bytes, kMinFileBytes, kMaxFileBytes));
  if (params.soak && params.data.kind == Data::Kind::file) return fail(Code::invalid_argument, "a soak sends no file");
  return check_within("the length of --gpus", params.gpus.client.size(), 1, kMaxGpus);
}

Status check_blocks(const Params& params) {
  if (params.block_bytes == 0) return {};
  if (params.op == Op::send)
    return fail(Code::invalid_argument, "--block needs --op write or read: a send is one piece");
  const std::uint64_t blocks = (params.size_bytes + params.block_bytes - 1) / params.block_bytes;
  if (blocks > limits::kSpans) {
    return fail(Code::limit, "--block {} cuts {} into {} blocks, and a transfer holds at most {}", params.block_bytes,
                format_size(params.size_bytes), blocks, limits::kSpans);
  }
  if (blocks * params.inflight * params.gpus.client.size() > limits::kQueuedSpans) {
    return fail(Code::limit, "--block and --inflight make more than {} blocks at a time", limits::kQueuedSpans);
  }
  return {};
}

Status check_ping_pong(const Params& params) {
  const auto refuse = [](std::string_view other) {
    return fail(Code::invalid_argument, "--latency times one message at a time, and cannot go with {}", other);
  };
  if (params.both_ways) return refuse("--both-ways");
  if (params.inflight > 1) return refuse("--inflight");
  if (params.probe_bytes > 0) return refuse("--probe");
  if (params.gpus.all || params.gpus.client.size() > 1) return refuse("several --gpus");
  return {};
}

Status take_number(const char* variable, std::optional<std::size_t>& setting) {
  const auto text = env(variable);
  if (setting || !text) return {};
  const auto number = parse_size(*text);
  if (!number) return with_context(variable, number.error());
  setting = *number;
  return {};
}

}  // namespace

std::string_view to_string(Op op) {
  switch (op) {
    case Op::write: return "write";
    case Op::read: return "read";
    case Op::send: break;
  }
  return "send";
}

std::string_view to_string(Data::Kind kind) {
  return kind == Data::Kind::random ? "random" : kind == Data::Kind::bf16 ? "bf16" : "file";
}

std::string to_string(Mem mem) {
  const auto name = [](bool cuda) { return cuda ? "cuda" : "host"; };
  if (mem.client_cuda == mem.server_cuda) return name(mem.client_cuda);
  return fmt::format("{}:{}", name(mem.client_cuda), name(mem.server_cuda));
}

std::string transport_choices() {
  std::string choices = "auto";
  for (const std::string_view name : transports_by_speed()) choices += fmt::format("|{}", name);
  return choices;
}

Result<Op> parse_op(std::string_view text) {
  for (const Op op : {Op::write, Op::read, Op::send}) {
    if (text == to_string(op)) return op;
  }
  return fail(Code::invalid_argument, "'{}' is not one of write|read|send", text);
}

Result<Data> parse_data(std::string_view text) {
  for (const Data::Kind kind : {Data::Kind::random, Data::Kind::bf16}) {
    if (text == to_string(kind)) return Data{kind};
  }
  return fail(Code::invalid_argument, "'{}' is not one of random|bf16", text);
}

Result<Data> read_data_file(std::string_view path) {
  RY_ASSIGN(std::string contents, read_file(std::string(path), kMaxFileBytes));
  contents.resize(contents.size() / 8 * 8);  // so that its numbers stay aligned where it repeats
  return Data{Data::Kind::file, contents.size(), std::make_shared<const std::string>(std::move(contents))};
}

Result<Mem> parse_mem(std::string_view text) {
  const auto sides = split(text, ':');
  const auto known = [](std::string_view side) { return side == "host" || side == "cuda"; };
  if (sides.empty() || sides.size() > 2 || !std::all_of(sides.begin(), sides.end(), known)) {
    return fail(Code::invalid_argument, "'{}' is not host, cuda, cuda:host or host:cuda", text);
  }
  return Mem{sides.front() == "cuda", sides.back() == "cuda"};
}

Result<Gpus> parse_gpus(std::string_view text) {
  if (text == "all") return Gpus{.all = true};
  const std::size_t colon = text.find(':');
  Gpus gpus;
  RY_ASSIGN(gpus.client, parse_gpu_list(text.substr(0, colon)));
  RY_ASSIGN(gpus.server, parse_gpu_list(colon == std::string_view::npos ? text : text.substr(colon + 1)));
  if (gpus.client.empty() || gpus.client.size() != gpus.server.size()) {
    return fail(Code::invalid_argument, "'{}' does not name as many GPUs for each side, and at least one", text);
  }
  return gpus;
}

Status check(const Params& params) {
  RY_TRY(check_ranges(params));
  const Gpus& gpus = params.gpus;
  if (gpus.client.size() != gpus.server.size()) {
    return fail(Code::invalid_argument, "--gpus must name as many GPUs for each side");
  }
  const bool chosen = gpus.all || gpus.client != Gpus().client || gpus.server != Gpus().server;
  if (chosen && !params.mem.client_cuda && !params.mem.server_cuda) {
    return fail(Code::invalid_argument, "--gpus needs --mem cuda");
  }
  RY_TRY(check_blocks(params));
  return params.latency ? check_ping_pong(params) : Status();
}

bool fills_rails(const Params& params, std::size_t rails) {
  return !params.latency && params.size_bytes * params.inflight * params.gpus.client.size() >= rails * kMiB;
}

Result<Params> with_variables(Params params) {
  Config& engine = params.engine;
  RY_TRY(validate(engine));  // first, so that an error names the variable
  if (!engine.transport) engine.transport = env("RAILYARD_TRANSPORT");
  if (!engine.compress) engine.compress = env("RAILYARD_COMPRESS");
  RY_TRY(take_number("RAILYARD_CHANNELS", engine.channels));
  RY_TRY(take_number("RAILYARD_CHUNK_BYTES", engine.chunk_bytes));
  RY_TRY(take_number("UCCL_TCPX_CHUNK_BYTES", engine.chunk_bytes));
  RY_TRY(take_number("RAILYARD_WINDOW", engine.window));
  RY_TRY(take_number("UCCL_TCPX_WINDOW_SIZE", engine.window));
  const auto timeout = to_double(env("RAILYARD_PEER_TIMEOUT").value_or(""));
  if (!engine.peer_timeout && timeout) engine.peer_timeout = Seconds(*timeout);
  return params;
}

std::vector<std::uint64_t> sweep_sizes(std::uint64_t size_bytes) {
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = 8; size < std::min(size_bytes, kMaxSizeBytes); size *= 4) sizes.push_back(size);
  sizes.push_back(size_bytes);
  return sizes;
}

}  // namespace railyard::bench
