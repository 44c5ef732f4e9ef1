#include "tools/suite/commands.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "tools/suite/keys.h"

namespace railyard::bench {
namespace {

Result<std::string> ucx_test(const std::string& op, bool latency) {
  if (op == "write") return std::string(latency ? "ucp_put_lat" : "ucp_put_bw");
  if (op == "send") return std::string(latency ? "tag_lat" : "tag_bw");
  if (op == "revoke") return fail(Code::unavailable, "ucx_perftest has no test of revocation");
  if (!latency) return std::string("ucp_get");
  return fail(Code::unavailable, "ucx_perftest has no ping-pong of reads");
}

/// Never cuda_ipc or shared memory for a network: between two pods of one node, they would take the bytes unnoticed.
Result<std::string> ucx_transports(const std::string& transport, bool efa, bool cuda) {
  const std::string copy = cuda ? ",cuda_copy" : "";
  if (transport == "auto") return std::string();
  if (transport == "tcp") return "tcp" + copy;
  if (transport == "verbs") return "rc" + copy;
  if (transport == "fabric") return (efa ? "srd" : "rc") + copy;
  if (transport == "local") return std::string(cuda ? "sm,tcp,cuda_copy,cuda_ipc" : "sm,tcp");
  return fail(Code::unavailable, "UCX has no transport like {}", transport);
}

Status refuse_railyard_work(const Case& one) {
  for (const SuiteKey& key : suite_keys()) {
    if (key.use == SuiteKey::Use::railyard_work && one.setting(std::string(key.name), "false") != "false") {
      return fail(Code::unavailable, "{} has nothing like '{}'", one.program, key.name);
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> bench_arguments(const Case& one) {
  std::vector<std::string> words = {"--json", "--quiet"};
  for (const SuiteKey& key : suite_keys()) {
    const std::string value = one.setting(std::string(key.name), "false");
    if (key.use == SuiteKey::Use::suite || value == "false") continue;
    if (key.name == "iters" && one.settings.contains("seconds")) continue;
    words.push_back("--" + std::string(key.name));
    std::replace(words.back().begin(), words.back().end(), '_', '-');
    if (value != "true") words.push_back(value);
  }
  return words;
}

Result<Params> perftest_work(const Case& one) {
  RY_TRY(refuse_railyard_work(one));
  if (one.setting("op", "write") != "write" || one.setting("latency") == "true" || one.setting("mem", "host") != "host")
    return fail(Code::unavailable, "ib_write_bw is run only for the rate of writes to host memory");
  Params work;
  RY_ASSIGN(work.size_bytes, parse_size(one.setting("size", "64MiB")));
  work.iters = to_unsigned(one.setting("iters")).value_or(work.iters);
  work.seconds = to_double(one.setting("seconds"));
  work.inflight = to_unsigned(one.setting("inflight")).value_or(work.inflight);
  return work;
}

Result<UcxRun> ucx_run(const Case& one, bool efa) {
  RY_TRY(refuse_railyard_work(one));
  const bool latency = one.setting("latency") == "true";
  RY_ASSIGN(const std::string test, ucx_test(one.setting("op", "write"), latency));
  RY_ASSIGN(const std::uint64_t size, parse_size(one.setting("size", latency ? "8" : "64MiB")));
  // It cannot run for a time. At least 32, since ucp_put_bw may count n messages in the time of n + 1.
  const std::uint64_t iters =
      to_unsigned(one.setting("iters")).value_or(std::clamp<std::uint64_t>(2 * kGiB / size, 32, 20'000));
  const std::uint64_t warmup = to_unsigned(one.setting("warmup")).value_or(std::max<std::uint64_t>(iters / 20, 1));
  std::string mem = one.setting("mem", "host");
  std::replace(mem.begin(), mem.end(), ':', ',');

  UcxRun run{{"-t", test, "-m", mem, "-s", std::to_string(size), "-n", std::to_string(iters), "-w",
              std::to_string(warmup), "-f", "-v"},
             {},
             size * (iters + warmup)};
  if (one.settings.contains("inflight")) run.arguments.insert(run.arguments.end(), {"-O", one.setting("inflight")});
  RY_ASSIGN(run.transports, ucx_transports(one.setting("transport", "auto"), efa, mem != "host"));
  return run;
}

std::string ucx_device(const RailUse& rail) {
  const bool rdma = rail.transport == "verbs" || rail.transport == "fabric";
  if (!rdma || rail.name.find(':') != std::string::npos) return rail.name;
  return rail.name.substr(0, rail.name.rfind("-rdm")) + ":1";
}

Result<UcxFigures> parse_ucx_figures(std::string_view output) {
  constexpr std::size_t kColumns = 8;
  constexpr std::size_t kMedianLatency = 1;
  constexpr std::size_t kOverallBandwidth = 5;  // labelled MB/s, and in fact MiB/s
  const auto lines = split(output, '\n');
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    const auto cells = split(*line, ',');
    if (cells.size() != kColumns) continue;
    const auto latency = to_double(trim(cells[kMedianLatency]));
    const auto mebibytes = to_double(trim(cells[kOverallBandwidth]));
    if (latency && mebibytes && *latency >= 0 && *mebibytes >= 0) return UcxFigures{*mebibytes * kMiB / 1e9, *latency};
  }
  return fail(Code::protocol, "ucx_perftest printed no result: {}", ucx_complaint(output));
}

std::string ucx_complaint(std::string_view output) {
  constexpr std::string_view kMark = "ERROR ";
  const std::size_t error = output.find(kMark);
  if (error == std::string_view::npos) return std::string(trim(output).substr(trim(output).rfind('\n') + 1));
  const std::string_view rest = output.substr(error + kMark.size());
  return std::string(trim(rest.substr(0, rest.find('\n'))));
}

}  // namespace railyard::bench
