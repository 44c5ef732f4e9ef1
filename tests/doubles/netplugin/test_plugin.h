// The test plugin, inside a test's own process. The test's program must depend on the target test_plugins.
#pragma once

#include <string>
#include <vector>

#include "doubles/netplugin/control.h"

namespace railyard::test {

/// Where the build has put libnccl-net-`name`.so.
std::string built_plugin(const std::string& name);

/// A copy of the test plugin with a state of its own, since each starts only once and is never unloaded. It uses this
/// process's memory::devices(), and by default loopback and a short wait in `accept`.
class TestPlugin {
 public:
  explicit TestPlugin(int version = 7, plugin::Settings settings = {});

  /// For Config::net_plugin.
  const std::string& path() const { return path_; }
  plugin::Control* operator->() const { return control_; }
  std::vector<std::string> violations() const;
  /// Whether nothing is open any more.
  bool is_closed() const { return control_->open_objects == 0; }

 private:
  std::string path_;
  plugin::Control* control_;
};

}  // namespace railyard::test
