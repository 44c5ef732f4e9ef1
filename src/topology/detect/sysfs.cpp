#include "topology/detect/sysfs.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "topology/devices.h"

namespace railyard::topology {
namespace {

// A link runs at the lesser of what its two ends can do. The current speed is no guide: an idle GPU lowers it.
void read_link(const std::string& folder, Location& location) {
  for (const std::string& end : {folder, folder + "/.."}) {
    const int width = to_index(attribute(end + "/max_link_width"));
    const double gbits = pcie_gbits_per_s(attribute(end + "/max_link_speed"), width);
    if (gbits == 0) return;
    const int lanes = location.link_width > 0 ? std::min(location.link_width, width) : width;
    double per_lane = gbits / width;
    if (location.link_width > 0) per_lane = std::min(per_lane, location.link_gbits_per_s / location.link_width);
    location.link_width = lanes;
    location.link_gbits_per_s = per_lane * lanes;
  }
}

}  // namespace

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    if (std::string name = entry->path().filename(); !name.starts_with('.')) names.push_back(std::move(name));
  }
  std::sort(names.begin(), names.end(), id_before);
  return names;
}

std::vector<std::string> list_devices(const std::string& path, Machine& machine) {
  if (::access((path + "/.").c_str(), R_OK) != 0 && errno != ENOENT) {
    machine.warnings.push_back(fmt::format("cannot read {} ({}), so devices may be missing", path, errno_text(errno)));
  }
  return list_folder(path);
}

std::string attribute(const std::string& path) { return read_attribute(path).value_or(""); }

std::string link_name(const std::string& path) {
  std::error_code error;
  return std::filesystem::read_symlink(path, error).filename();
}

bool may_open(const std::string& path) { return ::access(path.c_str(), R_OK | W_OK) == 0; }

PciFunction locate_device(const std::string& device_link) {
  PciFunction function;
  const std::string path = resolve_path(device_link);
  if (path.empty()) return function;

  Location& location = function.location;
  for (const std::string_view part : split(path, '/')) {
    if (const auto address = pci_address(part)) {
      if (!location.address.empty()) location.bridges.push_back(location.address);
      location.address = *address;
      function.folder = path.substr(0, static_cast<std::size_t>(part.data() - path.data()) + part.size());
    } else if (location.address.empty() && part.starts_with("pci") && part.find(':') != std::string_view::npos) {
      location.host_bridge = part.substr(3);
    }
  }
  location.numa = to_index(attribute((function.folder.empty() ? device_link : function.folder) + "/numa_node"));
  if (function.folder.empty()) {
    location.host_bridge.clear();
    return function;
  }
  // A sandbox may list functions with nothing above them. Each bus then stands for its host bridge.
  const std::string& topmost = location.bridges.empty() ? location.address : location.bridges.front();
  if (location.host_bridge.empty()) location.host_bridge = topmost.substr(0, topmost.rfind(':'));
  location.pci_class = parse_hex(attribute(function.folder + "/class")).value_or(0);
  read_link(function.folder, location);
  return function;
}

}  // namespace railyard::topology
