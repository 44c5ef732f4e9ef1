#include "base/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

namespace railyard::trace {
namespace {

struct TracedSpan {
  const char* name;
  Time began;
  Time ended;
  std::uint64_t bytes;
  std::uint64_t channel;
  pid_t thread;
};

struct Timeline {
  std::mutex mutex;
  Fd file;
  std::vector<TracedSpan> spans;
  std::uint64_t dropped = 0;
  std::uint64_t written = 0;
};

// Never destroyed, since threads use it until the process ends. A forked child gets a new one, whose lock is free.
Timeline& timeline() {
  static std::array<std::atomic<Timeline*>, 16> by_generation{};
  std::atomic<Timeline*>& slot = by_generation[fork_generation() % by_generation.size()];
  if (Timeline* none = nullptr; slot.load() == nullptr) {
    auto made = std::make_unique<Timeline>();
    if (slot.compare_exchange_strong(none, made.get())) return *made.release();
  }
  return *slot.load();
}

std::atomic<bool> tracing = false;

double microseconds(Time time) { return to_seconds(time.time_since_epoch()) * 1e6; }

}  // namespace

Status start() {
  const auto path = env("RAILYARD_TRACE");
  if (!path && !tracing) return {};
  flush();
  Timeline& all = timeline();
  const std::lock_guard lock(all.mutex);
  all.file = Fd(path ? open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1);
  tracing = static_cast<bool>(all.file);
  if (!path || all.file) return {};
  return fail(Code::invalid_argument, "RAILYARD_TRACE={}: cannot write there: {}", printable(*path), errno_text(errno));
}

bool enabled() { return tracing.load(std::memory_order_relaxed); }

Time span(const char* name, Time began, std::uint64_t bytes, std::uint64_t channel) {
  if (!enabled() || began == Time()) return now();
  const Time ended = Clock::now();
  thread_local const auto thread = static_cast<pid_t>(::syscall(SYS_gettid));  // glibc 2.28 has no gettid()
  Timeline& all = timeline();
  const std::lock_guard lock(all.mutex);
  if (all.spans.size() < kMostSpans) {
    all.spans.push_back({name, began, ended, bytes, channel, thread});
  } else {
    all.dropped++;
  }
  return ended;
}

void flush() {
  if (!enabled()) return;
  Timeline& all = timeline();
  const std::lock_guard lock(all.mutex);
  if (all.spans.empty()) return;
  flock(all.file.get(), LOCK_EX);
  std::string text = lseek(all.file.get(), 0, SEEK_END) <= 0 ? "[\n" : "";
  const pid_t process = getpid();
  for (const TracedSpan& one : std::exchange(all.spans, {})) {
    // Asynchronous events, since the spans of one thread overlap without nesting.
    const std::string common =
        fmt::format(R"("name":"{}","cat":"railyard","pid":{},"tid":{},"id2":{{"local":"{:#x}"}})", one.name, process,
                    one.thread, ++all.written);
    text += fmt::format(R"({{"ph":"b",{},"ts":{:.3f},"args":{{"bytes":{},"channel":{}}}}},)"
                        "\n",
                        common, microseconds(one.began), one.bytes, one.channel);
    text += fmt::format(R"({{"ph":"e",{},"ts":{:.3f}}},)"
                        "\n",
                        common, microseconds(one.ended));
  }
  if (write(all.file.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size())) {
    log(LogLevel::warning, "the trace could not be written whole: {}", errno_text(errno));
  }
  flock(all.file.get(), LOCK_UN);
  if (const std::uint64_t dropped = std::exchange(all.dropped, 0); dropped > 0) {
    log(LogLevel::warning, "the trace holds the first {} spans, and leaves out {}", kMostSpans, dropped);
  }
}

}  // namespace railyard::trace
