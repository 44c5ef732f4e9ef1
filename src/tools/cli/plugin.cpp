#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/nccl_plugin.h"
#include "tools/cli/output.h"

namespace railyard::cli {
namespace {

class PluginCommand : public Command {
 public:
  About about() const override {
    return {"plugin", "Print the path of the plugin that puts NCCL's traffic on railyard",
            "NCCL_NET_PLUGIN=$(railyard plugin nccl) NCCL_NET_PLUGIN_REF_COUNT=1 torchrun ... train.py"};
  }

  void declare(Options& options) override { options.word("NAME", name_, "The library that is to load it: nccl"); }

  Result<Exit> run(Format format) override {
    if (!name_) return fail(Code::invalid_argument, "name the plugin: railyard plugin nccl");
    if (name_ != "nccl") return fail(Code::invalid_argument, "there is no plugin for '{}', only for nccl", *name_);
    RY_ASSIGN(const std::string path, find_nccl_plugin());
    print(format == Format::json ? plugin_json(path) : path + "\n");
    return Exit::fine;
  }

 private:
  std::optional<std::string> name_;
};

}  // namespace

std::unique_ptr<Command> make_plugin() { return std::make_unique<PluginCommand>(); }

}  // namespace railyard::cli
