#include "tools/mesh/mesh.h"

#include "base/process.h"
#include "tools/cli/bench_options.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/qualify/acceptance.h"
#include "tools/cli/qualify/run_output.h"
#include "tools/diagnose/child.h"
#include "tools/mesh/analysis.h"

namespace railyard::cli {
namespace {

class MeshCommand final : public Command {
 public:
  About about() const override {
    return {"mesh", "Check a job's nodes, measure every pair, and name the bad node or rail", R"(
      srun --nodes 16 --ntasks-per-node 1 railyard mesh
      mpirun --map-by ppr:1:node --bind-to none railyard mesh --leader node0
      torchrun --nnodes 16 --rdzv-backend c10d --rdzv-endpoint node0 --no-python railyard mesh
      railyard mesh --rank 1 --nodes 2 --leader node0)"};
  }

  void declare(Options& options) override {
    bench::Params& params = mesh_.params;
    options.value("--leader", "HOST[:PORT]", job_.leader, parse_host_port,
                  "Rank 0's host (the launcher's), and its port (7472)");
    options.count("--rank", job_.rank, 0, bench::kMaxNodes - 1, "This node's number (the launcher's)");
    options.count("--nodes", job_.nodes, 2, bench::kMaxNodes, "How many there are (the launcher's)");
    options.text("--name", "NAME", job_.name, "What the scheduler calls this node (Slurm's name, or the host name)");
    options.value("--wait", "SECONDS", wait_seconds_, parse_seconds, "How long to wait for every node to join (60)");
    options.value("--seconds", "SECONDS", params.seconds, parse_seconds, "How long to measure each pair, each way (1)");
    options.value("--size", "SIZE", params.size_bytes, parse_size, "Bytes in a transfer (64MiB)");
    options.choice("--mem", "auto|host|cuda", mem_, "The memory. auto is every GPU, where a node has any");
    declare_engine_options(options, params.engine);
    options.flag("--strict", mesh_.strict, "Fail on doctor's warnings, and on a node that differs, too");
    acceptance_.declare_expect(options);
    acceptance_.declare_write(options);
    output_.declare(options);
  }

  Result<Exit> run(Format format) override {
    RY_TRY(settle_options());
    if (mesh_.job.rank != 0) {
      RY_TRY(follow_mesh(mesh_));
      return Exit::fine;
    }
    bench::Run run = bench::start_run("mesh", "mesh");
    run.size_bytes = mesh_.params.size_bytes;
    RY_ASSIGN(bench::Recorder recorder, output_.open(std::move(run)));
    Exit exit = Exit::failed;
    RY_TRY(lead_mesh(mesh_, recorder, [&] {
      exit = output_.conclude(recorder, format);
      if (acceptance_.writes() && !write_spec(recorder.run())) exit = Exit::failed;
    }));
    return exit;
  }

 private:
  /// Rank 0's hardware stands for all: every node has just been compared with the others.
  bool write_spec(const bench::Run& run) const {
    Variables variables = all_variables();
    if (mesh_.params.engine.rails) variables["RAILYARD_RAILS"] = *mesh_.params.engine.rails;
    const auto system = diagnose::SystemInfo::collect("", std::move(variables));
    return acceptance_.write(system && run.passed(), system ? spec_from(*system, usual_rates(run)) : bench::Spec());
  }

  Status settle_options() {
    RY_ASSIGN(mesh_.job, bench::find_job(job_, all_variables()));
    bench::Params& params = mesh_.params;
    params.seconds = params.seconds.value_or(1);
    params.warmup = 1;
    if (mesh_.job.rank == 0) {
      RY_ASSIGN(const std::optional<bench::Spec> spec, acceptance_.load());
      mesh_.spec = spec.value_or(bench::Spec());
      mesh_.rates_each_rail = mesh_.spec.has_rates() || acceptance_.writes();
      if (!params.engine.rails) params.engine.rails = mesh_.spec.rails;
    }
    params.mem = {mem_ == "cuda", mem_ == "cuda"};
    if (params.size_bytes == 0) return fail(Code::invalid_argument, "--size: a rate takes at least one byte");
    RY_TRY(bench::check(params));
    RY_TRY(validate(params.engine));
    mesh_.automatic_memory = mem_ == "auto";
    mesh_.wait = Seconds(wait_seconds_);
    mesh_.on_note = print_note;
    mesh_.on_progress = [](std::string_view line, double fraction) {
      if (!show_progress(line, fraction)) print_note(line);
    };
    return {};
  }

  bench::JobOptions job_;
  bench::MeshOptions mesh_;
  double wait_seconds_ = 60;
  std::string mem_ = "auto";
  Acceptance acceptance_;
  RunOutput output_;
};

}  // namespace

std::unique_ptr<Command> make_mesh() { return std::make_unique<MeshCommand>(); }

}  // namespace railyard::cli
