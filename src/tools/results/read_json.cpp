#include "tools/results/read_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "topology/read/labelled_log.h"

namespace railyard::bench {
namespace {

using Parsed = nlohmann::ordered_json;

/// Leaves the parser, which takes no other kind of refusal. It never leaves this file.
struct Refusal {
  Error error;
};

[[noreturn]] void refuse_field(const char* key, const char* expected) {
  throw Refusal{fail(Code::invalid_argument, "\"{}\" is not {}", key, expected)};
}

/// Null where it is absent: later releases may add fields, and a file may have been cut short.
const Parsed& field_at(const Parsed& object, const char* key) {
  static const Parsed absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_at(const Parsed& object, const char* key) {
  const Parsed& value = field_at(object, key);
  if (!value.is_null() && !value.is_string()) refuse_field(key, "a text");
  return value.is_null() ? "" : value.get<std::string>();
}

double amount_of(const Parsed& value, const char* key) {
  constexpr double kMost = 1e18;
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > kMost)
    refuse_field(key, "a number from 0 to 10^18");
  return value.get<double>();
}

double amount_at(const Parsed& object, const char* key) { return amount_of(field_at(object, key), key); }

std::uint64_t count_at(const Parsed& object, const char* key) {
  return field_at(object, key).is_null() ? 0 : static_cast<std::uint64_t>(amount_at(object, key));
}

std::optional<std::size_t> rank_at(const Parsed& object, const char* key) {
  return object.contains(key) ? std::optional(count_at(object, key)) : std::nullopt;
}

bool flag_at(const Parsed& object, const char* key) { return field_at(object, key) == true; }

const Parsed& list_at(const Parsed& object, const char* key) {
  const Parsed& value = field_at(object, key);
  if (!value.is_null() && !value.is_array()) refuse_field(key, "a list");
  return value;
}

template <class Pairs>
Pairs texts_at(const Parsed& object, const char* key) {
  Pairs pairs;
  const Parsed& members = field_at(object, key);
  if (!members.is_object()) return pairs;
  for (auto member = members.begin(); member != members.end(); ++member) {
    if (member->is_null()) continue;
    pairs.insert(pairs.end(), {member.key(), member->is_string() ? member->get<std::string>() : member->dump()});
  }
  return pairs;
}

Ending ending_of(const std::string& status) {
  for (const Ending ending : {Ending::ok, Ending::failed, Ending::hung, Ending::skipped}) {
    if (to_string(ending) == status) return ending;
  }
  refuse_field("status", "ok, failed, hung or skipped");
}

diagnose::Health health_of(const std::string& status) {
  using diagnose::Health;
  for (const Health health : {Health::ok, Health::info, Health::skipped, Health::warning, Health::failed}) {
    if (to_string(health) == status) return health;
  }
  refuse_field("status", "ok, info, skipped, warning or failed");
}

diagnose::Checks checks_at(const Parsed& object, const char* key) {
  diagnose::Checks checks;
  for (const Parsed& one : list_at(object, key)) {
    checks.push_back({text_at(one, "name"), text_at(one, "subject"), health_of(text_at(one, "status")),
                      text_at(one, "evidence"), text_at(one, "remedy")});
  }
  return checks;
}

Outcome read_figures(const Parsed& entry) {
  Outcome outcome{.transport = text_at(entry, "transport"), .gbytes_per_s = amount_at(entry, "gbytes_per_s")};
  outcome.measured = !entry.contains("measured") || flag_at(entry, "measured");
  if (entry.contains("seconds")) outcome.seconds = amount_at(entry, "seconds");
  if (flag_at(entry, "ping_pong")) outcome.latency_us = amount_at(field_at(entry, "latency_us"), "p50");
  for (const Parsed& check : list_at(entry, "checks")) {
    outcome.findings.push_back({text_at(check, "id"), flag_at(check, "warning"), text_at(check, "message")});
  }
  for (const Parsed& time : list_at(entry, "series_seconds"))
    outcome.series_seconds.push_back(amount_of(time, "series_seconds"));
  for (const Parsed& rail : list_at(entry, "rails")) {
    RailUse use{.name = text_at(rail, "name"),
                .remote = text_at(rail, "remote"),
                .transport = text_at(rail, "transport"),
                .state = text_at(rail, "state"),
                .bytes = count_at(rail, "bytes"),
                .bad_chunks = count_at(rail, "bad_chunks"),
                .reason = text_at(rail, "reason")};
    if (rail.contains("alive")) use.alive = flag_at(rail, "alive");
    if (use.transport.empty()) use.transport = outcome.transport;
    for (const Parsed& bytes : list_at(rail, "series"))
      use.series.push_back(static_cast<std::uint64_t>(amount_of(bytes, "series")));
    outcome.rails.push_back(std::move(use));
  }
  for (const Parsed& nic : list_at(entry, "unused_nics"))
    outcome.unused_nics.push_back({text_at(nic, "name"), text_at(nic, "reason"), flag_at(nic, "expected")});
  return outcome;
}

Outcome read_outcome(const Parsed& entry) {
  const Ending ending = ending_of(text_at(entry, "status"));
  Outcome outcome = ending == Ending::ok ? read_figures(entry) : Outcome{ending, text_at(entry, "error")};
  outcome.attempts = std::max<std::uint64_t>(count_at(entry, "attempts"), 1);
  for (const Parsed& path : list_at(entry, "paths")) {
    outcome.paths.push_back(
        {text_at(path, "name"), text_at(path, "remote"), count_at(path, "mtu"), count_at(path, "path_mtu")});
  }
  return outcome;
}

CaseResult read_case(const Parsed& entry) {
  return {text_at(entry, "name"),
          text_at(entry, "program"),
          texts_at<TextPairs>(entry, "varied"),
          texts_at<TextMap>(entry, "settings"),
          texts_at<TextMap>(entry, "variables"),
          text_at(entry, "command"),
          text_at(entry, "server_command"),
          read_outcome(entry),
          text_at(entry, "log")};
}

PairResult read_pair(const Parsed& entry) {
  return {count_at(entry, "from"), count_at(entry, "to"), read_outcome(entry), rank_at(entry, "lost")};
}

CaseResult read_bench_case(const Parsed& entry, bool by_placement) {
  CaseResult result{.name = "bench", .program = "railyard", .settings = texts_at<TextMap>(entry, "settings")};
  if (const Parsed& error = field_at(entry, "error"); error.is_object()) {
    const Code code = text_at(error, "code") == to_string(Code::unavailable) ? Code::unavailable : Code::system;
    result.outcome = outcome_of(Error{code, text_at(error, "message")});
    return result;
  }
  result.varied = {
      {"op", text_at(entry, "op")}, {"mem", text_at(entry, "mem")}, {"size", size_word(count_at(entry, "size_bytes"))}};
  if (const auto block = count_at(entry, "block_bytes"); block > 0)
    result.varied.emplace_back("block", size_word(block));
  if (by_placement) result.varied.emplace_back("affinity", result.settings["affinity"]);
  result.outcome = flag_at(entry, "verified") ? read_figures(entry)
                                              : Outcome{Ending::failed, "wrong data: " + text_at(entry, "mismatch")};
  return result;
}

/// Takes each result as the parser completes it, so that a large file is never held whole as a tree, and the end of
/// the input may come anywhere.
class RunReader {
 public:
  bool take(int depth, Parsed::parse_event_t event, Parsed& value) {
    using Event = Parsed::parse_event_t;
    if (depth > kMaxRunNesting) throw Refusal{fail(Code::limit, "it nests deeper than {} levels", kMaxRunNesting)};
    if (depth == 1 && event == Event::key) key_ = value.get<std::string>();
    if (event != Event::value && event != Event::object_end && event != Event::array_end) return true;
    if (depth == 0) closed_ = true;
    if (depth == 1) {
      head_[key_] = value;
      if (key_ == "version") check_version();
    }
    if (depth != 2 || (key_ != "cases" && key_ != "pairs")) return true;
    if (key_ == "cases") run_.cases.push_back(read_case(value));
    if (key_ == "pairs") run_.pairs.push_back(read_pair(value));
    return false;
  }

  /// Whether the document has ended. In a log, more may follow it.
  bool closed() const { return closed_; }

  Result<Run> finish(bool whole) {
    run_.kind = text_at(head_, "kind");
    const bool versioned = head_.contains("version");
    if (versioned && (run_.kind == "suite" || run_.kind == "mesh")) return finish_run(whole);
    if (!whole) return fail(Code::invalid_argument, "it is cut short before its first result");
    if (versioned && (head_.contains("gbytes_per_s") || head_.contains("error"))) return finish_bench();
    return fail(Code::invalid_argument, "it is not the JSON of railyard suite, mesh or bench");
  }

 private:
  void check_version() const {
    const Parsed& version = field_at(head_, "version");
    if (version == kRunVersion) return;
    throw Refusal{fail(Code::invalid_argument, "its format is version {}, and this release reads version {}",
                       version.dump(), kRunVersion)};
  }

  std::string machine_at(const char* key) const {
    return field_at(head_, key).is_object() ? field_at(head_, key).dump() : "";
  }

  Result<Run> finish_run(bool whole) {
    run_.name = text_at(head_, "name");
    run_.started = text_at(head_, "started");
    run_.host = text_at(head_, "host");
    run_.peer = text_at(head_, "peer");
    run_.command = text_at(head_, "command");
    run_.variables = texts_at<TextMap>(head_, "variables");
    run_.versions = texts_at<TextMap>(head_, "versions");
    run_.topology = machine_at("topology");
    run_.peer_topology = machine_at("peer_topology");
    run_.peer_variables = texts_at<TextMap>(head_, "peer_variables");
    run_.doctor = checks_at(head_, "doctor");
    run_.peer_doctor = checks_at(head_, "peer_doctor");
    run_.complete = whole && flag_at(head_, "complete");
    run_.judged = run_.complete && head_.contains("verdict");
    run_.size_bytes = count_at(head_, "size_bytes");
    for (const Parsed& node : list_at(head_, "nodes")) {
      run_.nodes.push_back(
          {text_at(node, "name"), text_at(node, "address"), count_at(node, "gpus"), text_at(node, "expected")});
    }
    if (run_.nodes.size() > kMaxNodes) return fail(Code::limit, "it has more than {} nodes", kMaxNodes);
    for (const PairResult& pair : run_.pairs) {
      if (std::max({pair.from, pair.to, pair.lost.value_or(0)}) < run_.nodes.size()) continue;
      return fail(Code::invalid_argument, "it has {} nodes, and a result from {} to {}", run_.nodes.size(), pair.from,
                  pair.to);
    }
    for (const Parsed& one : list_at(head_, "verdicts")) {
      run_.verdicts.push_back({text_at(one, "kind"), flag_at(one, "fault"), text_at(one, "message"),
                               rank_at(one, "node"), text_at(one, "rail")});
      for (const Parsed& rank : list_at(one, "nodes")) {
        run_.verdicts.back().nodes.push_back(static_cast<std::size_t>(amount_of(rank, "nodes")));
      }
    }
    return std::move(run_);
  }

  Run finish_bench() const {
    Run run{.kind = "bench", .name = "bench", .peer = text_at(field_at(head_, "server"), "name"), .complete = true};
    for (const Parsed& entry : list_at(head_, "sweep")) run.cases.push_back(read_bench_case(entry, false));
    for (const Parsed& entry : list_at(head_, "placements")) run.cases.push_back(read_bench_case(entry, true));
    if (run.cases.empty()) run.cases.push_back(read_bench_case(head_, false));
    return run;
  }

  Run run_;
  Parsed head_ = Parsed::object();
  std::string key_;
  bool closed_ = false;
};

/// Gives the reader all that comes before the end of `text`, and says whether that was a whole document.
Result<bool> feed(RunReader& reader, std::string_view text) {
  try {
    std::ignore =
        Parsed::parse(text, [&](int depth, auto event, Parsed& value) { return reader.take(depth, event, value); });
    return true;
  } catch (const Parsed::parse_error& error) {
    if (reader.closed() && text.find("{\"version\"", error.byte - 1) == std::string_view::npos) return true;
    if (reader.closed()) return fail(Code::invalid_argument, "it holds a second document: keep one in each file");
    if (error.byte > text.size()) return false;
    const std::string_view before = text.substr(0, error.byte - 1);
    return fail(Code::invalid_argument, "line {}: this is not JSON",
                std::count(before.begin(), before.end(), '\n') + 1);
  } catch (const Parsed::out_of_range&) {
    return fail(Code::invalid_argument, "it holds a number that is too large");
  }
}

Result<Run> read_document(std::string text) {
  // A machine that loses power can leave zeros where a file's last blocks were. Ctrl-Z ends some Windows files.
  text.erase(text.find_last_not_of(std::string_view("\0\x1a \t\r\n", 6)) + 1);
  if (text.empty()) return fail(Code::invalid_argument, "it is empty");
  try {
    RunReader reader;
    RY_ASSIGN(const bool whole, feed(reader, text));
    return reader.finish(whole);
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

/// Without what a terminal or a web page adds to a log: colour codes, no-break spaces and line ends of CR alone.
std::string plain_log(std::string_view log) {
  const bool ends_with_cr = log.find('\n') == std::string_view::npos;
  std::string plain;
  for (std::size_t at = 0; at < log.size(); ++at) {
    if (log.substr(at).starts_with("\x1b[")) {
      at = std::min(log.find_first_not_of("0123456789;", at + 2), log.size());
    } else if (log.substr(at).starts_with("\xc2\xa0")) {
      plain += ' ';
      ++at;
    } else {
      plain += ends_with_cr && log[at] == '\r' ? '\n' : log[at];
    }
  }
  return plain;
}

/// A log has progress and a table before the document, and may have a label or the time before each line.
Result<Run> read_log(std::string_view log, std::size_t start) {
  const std::string_view prefix = topology::prefix_before(log, start);
  const std::string_view before = log.substr(0, log.rfind('\n', start) + 1);
  // The lines before it stay, though empty, so that the numbers of later ones hold.
  std::string text(std::count(before.begin(), before.end(), '\n'), '\n');
  std::string own = topology::lines_with_prefix(log.substr(before.size()), prefix);
  for (const std::string_view line : split(own, '\n')) {
    // The command's standard error may have overtaken part of its output.
    if (!line.starts_with("wrote ") && !line.starts_with("railyard: ")) text += line;
    text += '\n';
  }
  Result<Run> run = read_document(text);
  if (run || prefix.empty()) return run;
  // A launcher that labels lines also breaks long ones, even inside a word. JSON needs no line breaks at all.
  std::erase_if(own, [](char letter) { return letter == '\n' || letter == '\r'; });
  Result<Run> joined = read_document(std::move(own));
  return joined ? joined : run;
}

}  // namespace

Result<Run> parse_run(std::string_view contents) {
  std::string text = decode_text(contents);
  const std::string_view start = trim(text);
  // An object whose keys have been sorted has other braces before its version.
  const bool starts_as_json = start.starts_with('{') && trim(start.substr(1)).starts_with('"');
  if (starts_as_json) return read_document(std::move(text));
  text = plain_log(text);
  const std::size_t key = text.find("\"version\"");
  const std::size_t brace = key == std::string::npos ? key : text.rfind('{', key);
  return brace == std::string::npos ? read_document(std::move(text)) : read_log(text, brace);
}

Result<Run> load_run(const std::string& path) {
  RY_ASSIGN(const std::string contents, read_file(path, kMaxRunBytes));
  Result<Run> run = parse_run(contents);
  if (!run) return with_context(path, run.error());
  return run;
}

Result<diagnose::Checks> parse_checks(std::string_view document) {
  try {
    const auto shallow = [](int depth, Parsed::parse_event_t, Parsed&) { return depth <= kMaxRunNesting; };
    diagnose::Checks checks = checks_at(Parsed::parse(document, shallow, false), "checks");
    if (checks.empty()) return fail(Code::protocol, "doctor printed no findings");
    return checks;
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

Result<PairResult> parse_pair(std::string_view line) {
  try {
    return read_pair(Parsed::parse(line, nullptr, false));
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

}  // namespace railyard::bench
