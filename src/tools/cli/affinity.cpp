#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/table.h"
#include "tools/cli/topology/arguments.h"
#include "topology/write/tree.h"
#include "topology/write/writers.h"

namespace railyard::cli {
namespace {

using topology::Setting;

std::string affinity_text(const std::vector<std::string>& files, const std::vector<Setting>& settings) {
  Table table;
  for (const Setting& setting : settings) {
    if (setting.set) table.add({setting.name, {setting.value, Style::good}});
    if (!setting.set) table.add({setting.name, {"not set: " + setting.reason, Style::dim}});
  }
  std::string text = table.render() + "\n";
  for (const std::string& file : files) text += "wrote " + printable(file) + "\n";
  return text;
}

class AffinityCommand : public Command {
 public:
  About about() const override {
    return {"affinity", "Write NCCL's settings, each GPU's NICs and NCCL's topology file",
            "railyard affinity --out nccl && . nccl/nccl-env.sh\nrailyard affinity --out nccl --subnet 10.2.0.0/16"};
  }

  void declare(Options& options) override {
    options.text("--out", "DIR", out_, "Where to write nccl-env.sh, gpu-nic-affinity.txt and nccl-topology.xml");
    source_.declare(options);
    declare_nccl_options(options, nccl_);
    options.flag("--topo-file", nccl_.use_topology_file, "Set NCCL_TOPO_FILE to the file written");
  }

  Result<Exit> run(Format format) override {
    if (out_.empty()) return fail(Code::invalid_argument, "say where to write, with --out DIR");
    RY_ASSIGN(const PlannedMachine planned, source_.load());
    const auto& [machine, plan] = planned;

    std::error_code error;
    const std::filesystem::path folder = out_;
    const std::string xml_path = folder / "nccl-topology.xml";
    const topology::NcclTopology tree = topology::write_nccl_topology(machine, plan);
    if (tree.has_devices) nccl_.topology_file = std::filesystem::absolute(xml_path, error);
    RY_ASSIGN(const std::vector<Setting> settings, topology::nccl_settings(machine, plan, nccl_));

    std::filesystem::create_directories(folder, error);
    if (error) return fail(Code::invalid_argument, "cannot make the folder {}: {}", out_, error.message());
    // The script goes last, so that it never names a file that is not there.
    const std::vector<std::string> files = {xml_path, folder / "gpu-nic-affinity.txt", folder / "nccl-env.sh"};
    RY_TRY(write_file_atomically(files[0], tree.xml));
    RY_TRY(write_file_atomically(files[1], topology::write_affinity_table(machine, plan)));
    RY_TRY(write_file_atomically(files[2], topology::write_env_script(settings)));

    std::vector<std::string> warnings = warnings_of(planned);
    warnings.insert(warnings.end(), tree.warnings.begin(), tree.warnings.end());
    print(format == Format::json ? affinity_json(files, settings, warnings)
                                 : styled(Style::bold, topology::machine_summary(machine, plan)) + "\n\n" +
                                       affinity_text(files, settings));
    for (const std::string& warning : warnings) print_warning(warning);
    return Exit::fine;
  }

 private:
  std::string out_;
  MachineArguments source_;
  topology::NcclOptions nccl_;
};

}  // namespace

std::unique_ptr<Command> make_affinity() { return std::make_unique<AffinityCommand>(); }

}  // namespace railyard::cli
