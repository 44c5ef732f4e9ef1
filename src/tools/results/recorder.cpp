#include "tools/results/recorder.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "railyard/machine.h"
#include "tools/diagnose/child.h"
#include "tools/diagnose/secrets.h"
#include "tools/diagnose/sysfs.h"
#include "tools/results/csv.h"
#include "tools/results/write_json.h"
#include "topology/json.h"

namespace railyard::bench {
namespace {

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", ::gmtime_r(&now, &parts));
  return text.data();
}

std::string own_command() {
  const std::string line = read_attribute("/proc/self/cmdline").value_or("");
  std::vector<std::string> words;
  for (const auto word : split(line, '\0')) words.emplace_back(word);
  if (!words.empty() && words.back().empty()) words.pop_back();
  return diagnose::shell_line(words);
}

std::string file_stem(const Run& run) {
  std::string name = run.name.substr(0, 64);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = '_';
  }
  std::string time = run.started;
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  return name + "-" + time;
}

}  // namespace

std::string own_topology() {
  const Result<Machine> machine = Machine::detect();
  const Result<Plan> plan = machine ? machine->plan() : machine.error();
  return plan ? topology::write_json(*machine, *plan) : "";
}

TextMap own_versions() {
  TextMap versions = {{"railyard", std::string(version())}};
  for (const auto& [part, file] :
       {std::pair("linux", "/proc/sys/kernel/osrelease"), std::pair("nvidia", "/sys/module/nvidia/version"),
        std::pair("efa", "/sys/module/efa/version"), std::pair("mlx5", "/sys/module/mlx5_core/version")}) {
    if (const auto release = read_attribute(file)) versions[part] = *release;
  }
  for (const std::string& device : diagnose::list_folder("/sys/class/infiniband")) {
    const std::string firmware = read_attribute("/sys/class/infiniband/" + device + "/fw_ver").value_or("");
    if (!firmware.empty()) versions[device + " firmware"] = firmware;
  }
  return versions;
}

Run start_run(std::string kind, std::string name) {
  return {.kind = std::move(kind),
          .name = std::move(name),
          .started = utc_now(),
          .host = host_name(),
          .command = own_command(),
          .variables = diagnose::variables_to_record(all_variables()),
          .versions = own_versions(),
          .topology = own_topology()};
}

Result<Recorder> Recorder::create(const std::string& folder, Run run, bool with_log) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return fail(Code::invalid_argument, "cannot make the folder {}: {}", folder, error.message());
  const std::string base = std::filesystem::path(folder) / file_stem(run);
  for (int attempt = 1;; ++attempt) {
    const std::string stem = attempt == 1 ? base : fmt::format("{}_{}", base, attempt);
    Fd results(::open((stem + ".json").c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!results && errno == EEXIST) continue;
    const bool logs = results && with_log;
    Fd log(logs ? ::open((stem + ".log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1);
    if (!results || (with_log && !log))
      return fail(Code::invalid_argument, "cannot write in {}: {}; choose another with --out", folder,
                  errno_text(errno));
    Recorder recorder(std::move(run), stem, std::move(results), std::move(log));
    RY_TRY(recorder.append(format_head(recorder.run_)));
    recorder.log(recorder.run_.command);
    return recorder;
  }
}

Status Recorder::replace_run(Run run) {
  RY_ASSERT(run_.cases.empty() && run_.pairs.empty());
  run_ = std::move(run);
  tail_at_ = 0;
  return append(format_head(run_));
}

Status Recorder::set_nodes(std::vector<Node> nodes) {
  run_.nodes = std::move(nodes);
  return replace_run(run_);
}

Status Recorder::add(CaseResult result) {
  return append_entry(format_entry(run_.cases.emplace_back(std::move(result))));
}

Status Recorder::add(PairResult result) {
  return append_entry(format_entry(run_.pairs.emplace_back(std::move(result))));
}

Status Recorder::amend(std::vector<PairResult> pairs) {
  run_.pairs = std::move(pairs);
  const std::string text = format_run(run_);
  RY_TRY(write_file_atomically(path(".json"), text));
  results_ = Fd(::open(path(".json").c_str(), O_WRONLY | O_CLOEXEC));
  tail_at_ = text.size() - format_tail(run_).size();
  return results_ ? Status() : fail_errno("cannot write " + path(".json"));
}

Status Recorder::finish(std::vector<Verdict> verdicts) {
  run_.verdicts = std::move(verdicts);
  run_.complete = run_.judged = true;
  for (const Verdict& verdict : run_.verdicts) log(verdict.message);
  log(run_.passed() ? "PASS" : "FAIL");
  return append("");
}

Status Recorder::write_csv() const { return write_file_atomically(path(".csv"), format_csv({&run_, 1})); }

void Recorder::log(std::string_view text) const {
  if (!log_) return;
  std::string lines;
  for (const auto line : split(trim(text), '\n')) lines += fmt::format("{} {}\n", utc_now(), printable(line));
  std::ignore = ::write(log_.get(), lines.data(), lines.size());  // a full disk shows in the result file
}

Status Recorder::append_entry(const std::string& entry) {
  return append((run_.cases.size() + run_.pairs.size() > 1 ? ",\n" : "\n") + entry);
}

// The old tail goes first, so that a crash can only leave the file short, and never with a mixture of the two.
Status Recorder::append(const std::string& text) {
  const std::string all = text + format_tail(run_);
  bool fine = ::ftruncate(results_.get(), static_cast<off_t>(tail_at_)) == 0;
  for (std::size_t done = 0; fine && done < all.size();) {
    const ssize_t written =
        ::pwrite(results_.get(), all.data() + done, all.size() - done, static_cast<off_t>(tail_at_ + done));
    fine = written > 0;
    done += static_cast<std::size_t>(written);
  }
  if (!fine) return fail_errno("cannot write " + path(".json"));
  tail_at_ += text.size();
  return {};
}

}  // namespace railyard::bench
