#include "tools/diagnose/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace railyard::diagnose {
namespace {

std::string shell_word(const std::string& word) {
  constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/=@%";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  return shell_quoted(word);
}

struct OutputPipe {
  Fd from;
  Fd into;
};

Result<OutputPipe> make_output_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot make a pipe");
  return OutputPipe{Fd(ends[0]), Fd(ends[1])};
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  const std::string folders = env("PATH").value_or("/usr/local/bin:/usr/bin:/bin");
  for (const std::string_view folder : split(folders, ':')) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (!folder.empty() && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::string own_program() {
  const std::string path = resolve_path("/proc/self/exe");
  return path.empty() ? "/proc/self/exe" : path;  // it has been replaced since it started
}

std::string shell_line(const std::vector<std::string>& command, const Variables& variables) {
  std::vector<std::string> words;
  words.reserve(variables.size() + command.size());
  for (const auto& [name, value] : variables) words.push_back(name + "=" + shell_word(value));
  for (const std::string& word : command) words.push_back(shell_word(word));
  return join(words, " ");
}

Result<std::unique_ptr<Child>> Child::start(const std::vector<std::string>& command, const Variables& environment,
                                            Errors errors) {
  std::vector<std::string> settings;
  settings.reserve(environment.size());
  for (const auto& [name, value] : environment) settings.push_back(fmt::format("{}={}", name, value));
  const auto arguments = c_strings(command);
  const auto variables = c_strings(settings);
  RY_ASSIGN(OutputPipe output, make_output_pipe());
  RY_ASSIGN(OutputPipe kept, errors == Errors::kept ? make_output_pipe() : OutputPipe());
  const Fd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));

  // vfork runs no fork handlers: a fabric library's may abort the process.
  const pid_t parent = ::getpid();
  const pid_t pid = ::vfork();
  if (pid == 0) {
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() != parent) ::_exit(127);
    ::dup2(nothing.get(), STDIN_FILENO);
    ::dup2(output.into.get(), STDOUT_FILENO);
    if (kept.into) ::dup2(kept.into.get(), STDERR_FILENO);
    ::execve(arguments[0], arguments.data(), variables.data());
    ::_exit(127);
  }
  if (pid < 0) return fail_errno("cannot start " + command.front());
  return std::make_unique<Child>(pid, std::move(output.from), std::move(kept.from));
}

Child::~Child() {
  if (status_) return;
  ::kill(pid_, SIGKILL);
  wait(Seconds(5));  // a process stuck in a driver may never end
}

bool Child::collect(int timeout_ms) {
  std::array<pollfd, 2> ready{{{pipes_[0].get(), POLLIN, 0}, {pipes_[1].get(), POLLIN, 0}}};
  if (::poll(ready.data(), ready.size(), timeout_ms) <= 0) return false;
  for (std::size_t i = 0; i < ready.size(); ++i) {
    if (ready[i].revents == 0) continue;
    std::array<char, 65536> block;
    const ssize_t got = ::read(pipes_[i].get(), block.data(), block.size());
    if (got <= 0) pipes_[i] = Fd();
    if (got > 0 && texts_[i].size() < kMaxOutputBytes) texts_[i].append(block.data(), static_cast<std::size_t>(got));
  }
  return true;
}

bool Child::wait(Seconds timeout) {
  const Time deadline = Clock::now() + to_duration(timeout);
  while (!status_) {
    collect(pipes_[0] || pipes_[1] ? 10 : 1);
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = status;
      // Bounded, since a process that it left behind may go on writing.
      for (int blocks = 0; blocks < 64 && collect(0);) ++blocks;
    } else if (Clock::now() >= deadline) {
      return false;
    }
  }
  return true;
}

std::string Child::describe_end() const {
  if (!status_) return "is still running";
  const int status = *status_;
  if (WIFSIGNALED(status)) return fmt::format("was killed by signal {}", WTERMSIG(status));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::optional<std::string> output_of(const std::vector<std::string>& command, const Variables& environment) {
  const auto child = Child::start(command, environment);
  if (!child || !(*child)->wait(Seconds(5)) || !(*child)->succeeded()) return {};
  return (*child)->output();
}

}  // namespace railyard::diagnose
