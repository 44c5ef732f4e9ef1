// Two connected engines in two processes.
#pragma once

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <deque>

#include "base/fd.h"
#include "doubles/test_gpu.h"
#include "support/engines.h"
#include "support/warnings.h"

namespace railyard::test {

/// One of the two processes.
class Party {
 public:
  Party(Fd line, bool first, int memory_device, const Config& config)
      : device(memory_device), engine(make_engine(first ? "a" : "b", config)), line_(std::move(line)) {
    const std::string address = swap(engine.address());
    peer_ = must(first ? engine.connect(address, kPatience) : engine.accept(kPatience));
    other_pid = std::stoi(swap(std::to_string(getpid())));
  }
  ~Party() { engine.close(); }

  const Peer& peer() const { return *peer_; }
  const Block& block(const std::string& contents) { return blocks_.emplace_back(device, contents); }
  Region region(const Buffer& buffer) { return must(engine.register_memory(buffer)); }

  /// Gives the other process `text`, and returns what that gives in turn.
  std::string swap(const std::string& text = "") const {
    std::string heard(4096, '\0');
    const bool sent = send(line_.get(), text.c_str(), text.size() + 1, MSG_NOSIGNAL) > 0;
    const ssize_t got = sent ? recv(line_.get(), heard.data(), heard.size(), 0) : 0;
    if (got <= 0) throw std::runtime_error("the other process has gone");
    // ThreadSanitizer does not see an order that passes through another process, but sees the peer's lock.
    if (peer_) std::ignore = peer_->stats();
    return heard.substr(0, got - 1);
  }

  const int device;
  Engine engine;
  pid_t other_pid = 0;

 private:
  Fd line_;
  std::deque<Block> blocks_;
  std::optional<Peer> peer_;
};

struct Apart {
  using Role = std::function<void(Party&)>;

  /// kHost, or 0 for CUDA's first GPU.
  int device = kHost;
  Config config = {.transport = "auto", .channels = 2};
  /// Runs in the second process before its engine is made.
  std::function<void()> prepare_second = {};
  bool second_is_killed = false;

  /// Runs each role in a child process. Their failures fail the test, and a missing GPU skips it.
  void run(const Role& first, const Role& second) const {
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    const pid_t children[] = {start(first, ends, 0), start(second, ends, 1)};
    for (const int end : ends) close(end);
    int statuses[2] = {};
    for (const int i : {0, 1}) {
      waitpid(children[i], &statuses[i], 0);
      kill(children[1], SIGCONT);
    }
    if (WEXITSTATUS(statuses[0]) == kSkipped) GTEST_SKIP() << "this machine has no GPU that CUDA can use";
    EXPECT_EQ(statuses[0], 0) << "the first process failed";
    EXPECT_EQ(statuses[1], second_is_killed ? SIGKILL : 0) << "the second process failed";
  }

 private:
  static constexpr int kSkipped = 77;

  pid_t start(const Role& role, const int (&ends)[2], int index) const {
    fflush(nullptr);
    if (const pid_t child = fork(); child != 0) return child;
    close(ends[1 - index]);
    if (device != kHost && !memory::devices().count()) _exit(kSkipped);
    alarm(150);
    try {
      if (index == 1 && prepare_second) prepare_second();
      Party party(Fd(ends[index]), index == 0, device, config);
      role(party);
      if (!second_is_killed) party.swap();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
};

}  // namespace railyard::test
