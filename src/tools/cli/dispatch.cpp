#include "tools/cli/dispatch.h"

#include <algorithm>
#include <cstdio>
#include <new>

#include "railyard/config.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/parse.h"
#include "tools/cli/table.h"

namespace railyard::cli {
namespace {

std::string overview() {
  Table table;
  for (const auto& command : make_commands()) {
    table.add({std::string(command->about().name), std::string(command->about().summary)});
  }
  return fmt::format(
      "railyard moves tensors between GPUs over every NIC at once.\n\n"
      "Usage: railyard COMMAND [OPTIONS]\n       railyard --version\n\nCommands:\n{}\n"
      "Every command has --help and --json.\n\nExample:\n  railyard bench --size 256MiB\n",
      table.render("  "));
}

Result<Exit> run_command(Command& command, std::vector<std::string> arguments) {
  bool json = false;
  Options options;
  command.declare(options);
  options.flag("--json", json, "Print one JSON document on standard output");
  RY_ASSIGN(const auto help, parse_arguments(command.about(), options, std::move(arguments)));
  if (!help) return command.run(json ? Format::json : Format::text);
  print(*help);
  return Exit::fine;
}

Result<Exit> route(const std::vector<std::string>& arguments, Format format) {
  const std::string& first = arguments.front();
  if (first == "--help" || first == "-h" || first == "help") {
    if (arguments.size() > 1 && !arguments[1].starts_with('-')) return route({arguments[1], "--help"}, format);
    print(overview());
    return Exit::fine;
  }
  if (first == "--version") {
    print(format == Format::json ? version_json() : fmt::format("railyard {}\n", version()));
    return Exit::fine;
  }
  for (const auto& command : make_commands()) {
    if (command->about().name == first) return run_command(*command, {arguments.begin() + 1, arguments.end()});
  }
  return fail(Code::invalid_argument, "'{}' is not a command (see railyard --help)", first);
}

Exit report_error(const Error& error, Format format) {
  print_error(error.message);
  if (format == Format::json) print(error_json(error));
  const bool usage =
      error.code == Code::invalid_argument || error.code == Code::out_of_range || error.code == Code::limit;
  return usage ? Exit::usage : Exit::failed;
}

/// Decided before parsing, so that a wrong option is reported as JSON too.
Format format_asked(const std::vector<std::string>& arguments) {
  const auto end = std::find(arguments.begin(), arguments.end(), "--");
  return std::find(arguments.begin(), end, "--json") != end ? Format::json : Format::text;
}

}  // namespace

Exit dispatch(const std::vector<std::string>& arguments) {
  if (arguments.empty()) {
    std::fputs(overview().c_str(), stderr);
    return Exit::usage;
  }
  const Format format = format_asked(arguments);
  try {
    const Result<Exit> outcome = route(arguments, format);
    if (!outcome) return report_error(outcome.error(), format);
    if (std::ferror(stdout) != 0) return report_error({Code::system, "cannot write to standard output"}, Format::text);
    return *outcome;
  } catch (const std::bad_alloc&) {
    return report_error({Code::system, "out of memory"}, format);
  }
}

}  // namespace railyard::cli
