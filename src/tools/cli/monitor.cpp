#include <csignal>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/qualify/traffic_text.h"
#include "tools/diagnose/prometheus.h"
#include "topology/name_filter.h"

namespace railyard::cli {
namespace {

using diagnose::NicTraffic;

volatile std::sig_atomic_t monitor_interrupted = 0;

/// False if it was interrupted.
bool monitor_sleep_until(Time wake) {
  while (monitor_interrupted == 0 && Clock::now() < wake) {
    std::this_thread::sleep_until(std::min(wake, Clock::now() + std::chrono::milliseconds(50)));
  }
  return monitor_interrupted == 0;
}

class MonitorCommand final : public Command {
 public:
  About about() const override {
    return {"monitor", "Show each NIC's live traffic, errors, drops and congestion",
            "railyard monitor\nrailyard monitor --rails mlx5 --interval 5 --count 12 --json\n"
            "railyard monitor --prometheus /var/lib/node_exporter/railyard.prom --interval 15"};
  }

  void declare(Options& options) override {
    options.count("--count", count_, 1, UINT32_MAX, "Stop after this many samples (at Ctrl-C)");
    options.value("--interval", "SECONDS", interval_, parse_seconds, "The time between samples (1)");
    options.value("--rails", "LIST", filter_, topology::NameFilter::parse,
                  "The NICs to show, as in NCCL_SOCKET_IFNAME");
    options.flag("--prometheus", prometheus_,
                 "Print the totals once for Prometheus, or keep FILE up to date with them");
    options.word("FILE", prometheus_file_, "Where --prometheus writes");
    options.text("--sysroot", "DIR", sysroot_, "Read DIR/sys and DIR/proc in place of the live ones");
  }

  Result<Exit> run(Format format) override {
    if (prometheus_file_ && !prometheus_) return fail(Code::invalid_argument, "FILE needs --prometheus");
    if (prometheus_ && format == Format::json)
      return fail(Code::invalid_argument, "give --json or --prometheus, not both");
    diagnose::Snapshot last = diagnose::read_counters({sysroot_});
    RY_TRY(check_some_shown(last));
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { monitor_interrupted = 1; });
    if (prometheus_) return publish(std::move(last));

    if (format == Format::json) print("{\"version\": 1, \"samples\": [");
    std::size_t lines = 0;
    for (std::uint64_t taken = 0; taken != count_ && std::ferror(stdout) == 0; ++taken) {
      if (!monitor_sleep_until(last.time + to_duration(Seconds(interval_)))) break;
      diagnose::Snapshot next = diagnose::read_counters({sysroot_});
      const diagnose::Traffic traffic = shown_of(diagnose::traffic_between(last, next));
      last = std::move(next);
      if (format == Format::json) {
        print((taken == 0 ? "\n" : ",\n") + traffic_json(traffic));
        continue;
      }
      const std::string text = traffic_text(traffic);
      print((taken == 0 ? "" : on_terminal() ? fmt::format("\033[{}A\033[J", lines) : "\n") + text);
      lines = std::count(text.begin(), text.end(), '\n');
    }
    if (format == Format::json) print("\n]}\n");
    return Exit::fine;
  }

 private:
  Result<Exit> publish(diagnose::Snapshot snapshot) const {
    for (std::uint64_t taken = 1;; ++taken) {
      std::erase_if(snapshot.nics, [&](const auto& reading) { return filter_ && !filter_->matches(reading.nic.name); });
      if (prometheus_file_.value_or("-") == "-") {
        print(format_prometheus(snapshot));
        return Exit::fine;
      }
      RY_TRY(write_file_atomically(prometheus_file_.value_or(""), format_prometheus(snapshot)));
      if (taken == count_ || !monitor_sleep_until(snapshot.time + to_duration(Seconds(interval_)))) return Exit::fine;
      snapshot = diagnose::read_counters({sysroot_});
    }
  }

  Status check_some_shown(const diagnose::Snapshot& snapshot) const {
    if (snapshot.nics.empty()) {
      return fail(sysroot_.empty() ? Code::unavailable : Code::invalid_argument,
                  "there is no NIC in {0}/sys/class or {0}/proc/net/dev", sysroot_);
    }
    std::vector<std::string> names;
    for (const auto& reading : snapshot.nics) {
      if (!filter_ || filter_->matches(reading.nic.name)) return {};
      names.push_back(reading.nic.name);
    }
    return fail(Code::invalid_argument, "--rails matches none of {}", join(names, ", "));
  }

  /// A Kubernetes node has a software interface for each pod, so where there are real NICs, only busy ones show.
  diagnose::Traffic shown_of(diagnose::Traffic traffic) const {
    const auto is_real = [](const NicTraffic& one) { return one.nic.kind >= diagnose::Nic::Kind::hardware; };
    const bool has_real = std::any_of(traffic.nics.begin(), traffic.nics.end(), is_real);
    std::erase_if(traffic.nics, [&](const NicTraffic& one) {
      if (filter_) return !filter_->matches(one.nic.name);
      const bool busy =
          static_cast<double>(one.tx_bytes.value_or(0) + one.rx_bytes.value_or(0)) > 1e6 * traffic.seconds;
      return has_real && !is_real(one) && !busy;
    });
    return traffic;
  }

  std::optional<std::uint64_t> count_;
  double interval_ = 1;
  bool prometheus_ = false;
  std::optional<std::string> prometheus_file_;
  std::optional<topology::NameFilter> filter_;
  std::string sysroot_;
};

}  // namespace

std::unique_ptr<Command> make_monitor() { return std::make_unique<MonitorCommand>(); }

}  // namespace railyard::cli
