// A thread that moves data: it runs its tasks in turn, spins briefly when they have nothing to do, then sleeps.
//
// Handing a small job to a worker and back costs more than the job. So any thread may take a turn at a task while its
// worker is not running one: a thread that starts a small transfer sends it, and one that waits for it reads the
// answer.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/locking.h"
#include "base/poller.h"
#include "memory/copier.h"
#include "transport/channel.h"

namespace railyard::engine {

class Worker;

/// Runs on one worker, from Worker::adopt() until it has finished.
class Task : public std::enable_shared_from_this<Task> {
 public:
  enum class Role : std::uint8_t { receiving, sending, other };

  virtual ~Task() = default;

  /// Any thread may call these two.
  void wake();
  void request_stop();

  /// Runs the task on the calling thread, if its worker is free and the work is light. The worker is woken for whatever
  /// is left. False if it did not run.
  bool try_turn();

  /// While one lives, the task's descriptor wakes no worker, and the thread that made it keeps calling try_turn().
  class Muted {
   public:
    explicit Muted(std::shared_ptr<Task> task);
    Muted(const Muted&) = delete;
    ~Muted();

   private:
    std::shared_ptr<Task> task_;  // null if its descriptor could not be muted
  };

 protected:
  /// For try_turn(). True if only an incoming edge of the descriptor is left to wait for.
  virtual bool run_light() { return false; }
  /// Whether the task has nothing to write, and expects no bulk.
  virtual bool only_awaits_answers() const { return false; }
  /// Whether more work is likely to come so soon that the worker had better spin than sleep.
  virtual bool worth_spinning_for() const { return true; }
  /// Nothing once it has finished.
  virtual std::optional<transport::Activity> run(transport::Readiness readiness) = 0;

  bool stop_requested() const { return stop_requested_; }
  Worker& worker() const { return *worker_; }
  /// Edges of `fd` run the task, until it is called with -1.
  Status watch(int fd);
  bool watching() const { return fd_ >= 0; }

 private:
  friend class Worker;

  void set_events(std::uint32_t events);

  std::shared_ptr<Worker> worker_;
  Role role_ = Role::other;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> stop_requested_ = false;
  // Of whichever thread has the worker's turn.
  int fd_ = -1;
  std::uint32_t events_ = 0;
  // The worker's own.
  transport::Readiness readiness_;
  bool runnable_ = false;
  bool waiting_ = false;
  bool finished_ = false;
};

class Worker : public std::enable_shared_from_this<Worker> {
 public:
  /// `cpus` as for CpuClaim.
  static Result<std::shared_ptr<Worker>> start(std::vector<int> cpus, Duration spin);
  Worker(Poller poller, Duration spin) : poller_(std::move(poller)), spin_(spin) {}
  ~Worker() { stop(); }

  /// Any thread may call these three.
  void adopt(const std::shared_ptr<Task>& task, Task::Role role);
  /// Its channels' ends of one direction.
  std::size_t load(bool sending) const { return loads_[sending ? 1 : 0]; }
  /// Asks every task to stop, and waits until they have. None may be adopted afterwards.
  void stop();

  /// For its tasks: the copiers that they share, by GPU.
  std::map<int, std::shared_ptr<memory::Copier>> copiers;
  /// For its tasks, within one call.
  std::vector<std::byte> scratch;

 private:
  friend class Task;

  void enqueue(std::shared_ptr<Task> task);
  void run(const std::vector<int>& cpus);
  void collect(std::optional<Duration> limit);
  void make_runnable(Task& task);
  /// True if any made progress.
  bool run_tasks();
  bool over() const { return stopping_ && loads_[0] + loads_[1] + loads_[2] == 0; }
  std::optional<Duration> pause(Duration idle_for, Time now) const;

  Poller poller_;
  Duration spin_;
  std::thread thread_;
  std::array<std::atomic<std::size_t>, 3> loads_{};  // by role
  std::atomic<bool> stopping_ = false;

  BriefMutex turn_;  // held by whichever thread runs one of the tasks
  BriefMutex mutex_;
  bool stopped_ = false;
  std::vector<std::shared_ptr<Task>> woken_;
  std::atomic<bool> any_woken_ = false;
  std::atomic<bool> asleep_ = false;

  // The thread's own.
  std::unordered_map<Task*, std::shared_ptr<Task>> tasks_;
  std::vector<Task*> runnable_;
  std::vector<Task*> running_;
  Time recall_waiting_at_ = kNever;
  bool spins_ = true;  // as the tasks that last made progress would have it
};

}  // namespace railyard::engine
