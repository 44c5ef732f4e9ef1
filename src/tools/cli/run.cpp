#include <unistd.h>

#include <cerrno>

#include "base/process.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/nccl_plugin.h"
#include "tools/cli/table.h"
#include "tools/cli/topology/arguments.h"
#include "topology/devices.h"
#include "topology/launch/launch.h"

namespace railyard::cli {
namespace {

using topology::Launch;

std::string launch_text(const Launch& launch) {
  Table table;
  table.add({"Local rank", std::to_string(launch.rank)});
  table.add({"GPU", launch.gpu != nullptr ? launch.gpu->id : "none"});
  table.add({"CPUs", launch.cpus.empty() ? "not bound" : format_cpus(launch.cpus)});
  table.add({"Memory", launch.memory_node < 0 ? "not bound" : fmt::format("NUMA node {}", launch.memory_node)});
  for (const auto& [name, value] : launch.environment) {
    table.add({name, topology::contains(launch.kept, name) ? value + " (already set)" : value});
  }
  return table.render();
}

// A description with CPUs that do not exist here is of another machine, where this process's limits mean nothing.
bool has_foreign_cpus(const Machine& machine) {
  const long count = ::sysconf(_SC_NPROCESSORS_CONF);
  return std::any_of(machine.gpus.begin(), machine.gpus.end(),
                     [&](const Gpu& gpu) { return !gpu.location.cpus.empty() && gpu.location.cpus.back() >= count; });
}

Error replace_process(const std::vector<std::string>& command) {
  const std::vector<char*> words = c_strings(command);
  ::execvp(words.front(), words.data());
  return fail(Code::invalid_argument, "cannot run {}: {}", command.front(), errno_text(errno));
}

class RunCommand : public Command {
 public:
  About about() const override {
    return {"run", "Run one rank, bound to its GPU's CPUs, memory and NICs",
            "torchrun --nproc-per-node 8 --no-python railyard run -- python train.py\n"
            "torchrun --nproc-per-node 8 --no-python railyard run --nccl -- python train.py\n"
            "mpirun --bind-to none -n 8 railyard run -- ./app\n"
            "railyard run --gpu 3 --dry-run"};
  }

  void declare(Options& options) override {
    source_.declare(options);
    options.flag("--dry-run", dry_run_, "Show the binding and the variables, and run nothing");
    options.count("--gpu", launch_.device, 0, Machine::kMaxDevices, "The CUDA device, in place of the local rank");
    options.choice("--memory", "prefer|bind|off", memory_, "With bind, no other node serves once the GPU's is full");
    options.flag("--hca-per-rank", launch_.hca_per_rank, "Narrow NCCL_IB_HCA for each rank, which can break NCCL");
    options.flag("--nccl", nccl_, "Put NCCL's traffic between machines on railyard, through its net plugin");
    declare_nccl_options(options, launch_.nccl);
    options.trailing("CMD", command_, "The command and its arguments, after --");
  }

  Result<Exit> run(Format format) override {
    if (!dry_run_ && command_.empty()) return fail(Code::invalid_argument, "give the command to run, after --");
    if (!dry_run_ && format == Format::json) {
      return fail(Code::invalid_argument, "--json needs --dry-run: standard output belongs to the command");
    }
    RY_ASSIGN(const PlannedMachine planned, source_.load());
    if (!dry_run_ || source_.is_live() || !has_foreign_cpus(planned.machine)) launch_.allowed = allowed_cpus();
    RY_ASSIGN(Launch launch, topology::plan_launch(planned.machine, planned.plan, all_variables(), launch_));
    if (nccl_) RY_TRY(use_nccl_plugin(all_variables(), launch));
    if (memory_ == "off") launch.memory_node = -1;
    // One rank speaks for the machine.
    if (launch.rank == 0 || dry_run_) {
      for (const std::string& warning : warnings_of(planned)) launch.warnings.push_back(warning);
    }
    for (const std::string& warning : launch.warnings) print_warning(warning);
    if (dry_run_) {
      print(format == Format::json ? launch_json(launch) : launch_text(launch));
      return Exit::fine;
    }
    const auto policy = memory_ == "bind" ? topology::MemoryPolicy::bind : topology::MemoryPolicy::prefer;
    for (const std::string& warning : topology::apply_launch(launch, policy)) print_warning(warning);
    return replace_process(command_);
  }

 private:
  MachineArguments source_;
  topology::LaunchOptions launch_;
  bool dry_run_ = false;
  bool nccl_ = false;
  std::string memory_ = "prefer";
  std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<RunCommand>(); }

}  // namespace railyard::cli
