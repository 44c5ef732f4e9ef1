// Suite files.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "tools/bench/toml_file.h"
#include "tools/doctor/remote/tuning.h"
#include "tools/suite/keys.h"
#include "tools/suite/matrix.h"

namespace railyard::bench {
namespace {

constexpr std::pair<std::string_view, std::string_view> kBuiltInSuites[] = {
#include "built_in_suites.inc"
};

std::vector<std::string> case_key_names() {
  std::vector<std::string> names = {"name", "needs", "env"};
  for (const SuiteKey& key : suite_keys()) names.emplace_back(key.name);
  return names;
}

Result<Axis> make_axis(const std::string& key, std::vector<std::string> values, bool is_variable) {
  const SuiteKey* known = find_suite_key(key);
  if (!is_variable && known == nullptr) return unknown_key(key, case_key_names());
  if (key == "repeat" && values.size() > 1) return fail(Code::invalid_argument, "repeat takes one number");
  for (std::string& value : values) {
    if (is_variable) {
      RY_TRY(check_tuning(key, value == kRailCountMark ? "1" : value));
      continue;
    }
    Result<std::string> normal = known->normal_form(value);
    if (!normal) return with_context(key, normal.error());
    value = *std::move(normal);
  }
  return Axis{key, std::move(values), is_variable};
}

/// `iters` in a nearer place ends a `seconds` from a farther one, which would otherwise win.
void apply_axes(Matrix& matrix, std::vector<Axis> axes) {
  if (std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.key == "iters"; })) {
    std::erase_if(matrix.axes, [](const Axis& axis) { return axis.key == "seconds"; });
  }
  for (Axis& axis : axes) matrix.set(std::move(axis));
}

Result<std::vector<Axis>> read_overrides(const std::vector<std::string>& overrides) {
  std::vector<Axis> axes;
  for (const std::string& text : overrides) {
    const std::size_t sign = text.find('=');
    if (sign == std::string::npos) return fail(Code::invalid_argument, "--set: '{}' is not KEY=VALUE", text);
    const std::string key = text.substr(0, sign);
    if (key == "name" || key == "needs" || key == "env")
      return fail(Code::invalid_argument, "--set cannot change '{}'", key);
    Result<Axis> axis = make_axis(key, {text.substr(sign + 1)}, key != lower(key));
    if (!axis) return with_context("--set", axis.error());
    axes.push_back(*std::move(axis));
  }
  return axes;
}

class SuiteReader {
 public:
  SuiteReader(const TomlFile& file, std::vector<Axis> overrides) : file_(file), overrides_(std::move(overrides)) {}

  Result<Suite> read() const {
    const toml::table& file = file_.root();
    Suite suite{std::filesystem::path(file_.source()).stem()};
    Matrix defaults;
    for (const auto& [key, node] : TomlFile::in_file_order(file)) RY_TRY(read_top(key, *node, suite, defaults));

    const toml::array* tables = file["case"].as_array();
    if (tables == nullptr) return fail(Code::invalid_argument, "{}: it has no [[case]]", file_.source());
    std::set<std::string> names;
    for (const toml::node& table : *tables) {
      Matrix matrix = defaults;
      matrix.name = fmt::format("case {}", names.size() + 1);
      RY_TRY(read_table(*table.as_table(), matrix));
      if (!names.insert(matrix.name).second) {
        return file_.at(table, fail(Code::invalid_argument, "another case is called '{}' too", matrix.name));
      }
      apply_axes(matrix, overrides_);
      if (const Status expanded = expand(matrix, suite.cases); !expanded) return file_.at(table, expanded.error());
    }
    return suite;
  }

 private:
  Status read_top(const std::string& key, const toml::node& node, Suite& suite, Matrix& defaults) const {
    if (key == "version") return {};
    if (key == "name") return file_.read_text(key, node, suite.name);
    if (key == "description") return file_.read_text(key, node, suite.description);
    if (key == "case") return node.is_array_of_tables() ? Status() : file_.misshapen(key, node, "written [[case]]");
    if (key == "defaults")
      return node.is_table() ? read_table(*node.as_table(), defaults)
                             : file_.misshapen(key, node, "written [defaults]");
    if (key == "recommend" || key == "bug_report") {
      (key == "recommend" ? suite.recommend : suite.bug_report) = node.value_or(false);
      return node.is_boolean() ? Status() : file_.misshapen(key, node, "true or false");
    }
    if (find_suite_key(key) != nullptr || key == "env" || key == "needs")
      return file_.misshapen(key, node, "under [defaults] or a [[case]]");
    return file_.at(
        node, unknown_key(key, {"version", "name", "description", "recommend", "bug_report", "defaults", "case"}));
  }

  Result<std::string> read_scalar(const std::string& key, const toml::node& node) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
    if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
    if (const auto* flag = node.as_boolean()) return std::string(flag->get() ? "true" : "false");
    return file_.misshapen(key, node, "a text, a number, true or false, or a list of those");
  }

  Result<std::vector<std::string>> read_values(const std::string& key, const toml::node& node) const {
    std::vector<std::string> values;
    if (!node.is_array()) {
      RY_ASSIGN(values.emplace_back(), read_scalar(key, node));
      return values;
    }
    for (const toml::node& item : *node.as_array()) {
      RY_ASSIGN(values.emplace_back(), read_scalar(key, item));
    }
    if (values.empty() && key != "needs") return file_.misshapen(key, node, "given at least one value");
    return values;
  }

  Status add_axis(const std::string& key, const toml::node& node, bool is_variable, std::vector<Axis>& axes) const {
    if (!is_variable && find_suite_key(key) == nullptr) return file_.at(node, unknown_key(key, case_key_names()));
    RY_ASSIGN(auto values, read_values(key, node));
    Result<Axis> axis = make_axis(key, std::move(values), is_variable);
    if (!axis) return file_.at(node, axis.error());
    axes.push_back(*std::move(axis));
    return {};
  }

  Status read_needs(const toml::node& node, Matrix& matrix) const {
    RY_ASSIGN(matrix.needs, read_values("needs", node));
    for (std::string& need : matrix.needs) {
      const Result<std::string> known = one_of(need, "gpu|rdma|efa|transport");
      if (!known) return file_.at(node, with_context("needs", known.error()));
      need = *known;
    }
    return {};
  }

  Status read_table(const toml::table& table, Matrix& matrix) const {
    std::vector<Axis> axes;
    for (const auto& [key, node] : TomlFile::in_file_order(table)) {
      if (key == "name") {
        RY_TRY(file_.read_text(key, *node, matrix.name));
      } else if (key == "needs") {
        RY_TRY(read_needs(*node, matrix));
      } else if (key != "env") {
        RY_TRY(add_axis(key, *node, false, axes));
      } else if (!node->is_table()) {
        return file_.misshapen(key, *node, "a table, as in env = { UCX_TLS = \"tcp\" }");
      } else {
        for (const auto& [name, value] : TomlFile::in_file_order(*node->as_table()))
          RY_TRY(add_axis(name, *value, true, axes));
      }
    }
    apply_axes(matrix, std::move(axes));
    return {};
  }

  const TomlFile& file_;
  std::vector<Axis> overrides_;
};

}  // namespace

Result<Suite> parse_suite(std::string_view contents, const std::string& source,
                          const std::vector<std::string>& overrides) {
  RY_ASSIGN(auto axes, read_overrides(overrides));
  RY_ASSIGN(const TomlFile file, TomlFile::parse(contents, source, "suite files"));
  return SuiteReader(file, std::move(axes)).read();
}

Result<Suite> load_suite(const std::string& name_or_path, const std::vector<std::string>& overrides) {
  std::vector<std::string> names;
  for (const auto& [name, text] : kBuiltInSuites) {
    if (name == name_or_path) return parse_suite(text, name_or_path, overrides);
    names.emplace_back(name);
  }
  if (!path_exists(name_or_path)) {
    return fail(Code::invalid_argument, "'{}' is neither a file nor a built-in suite ({})", name_or_path,
                join(names, ", "));
  }
  RY_ASSIGN(const std::string contents, read_file(name_or_path, kMaxSuiteBytes));
  return parse_suite(contents, name_or_path, overrides);
}

}  // namespace railyard::bench
