// Whether NCCL has something better than TCP on this machine, so that the plugin must stand aside.
#pragma once

#include <optional>
#include <string>

#include "base/process.h"
#include "railyard/machine.h"

namespace railyard::nccl {

struct Deferral {
  std::string path;         ///< "InfiniBand on mlx5_0"
  std::string plugin_name;  ///< The machine's own net plugin, which is to drive that path. Empty for NCCL's verbs.
  void* plugin = nullptr;   ///< The same, as dlopen returned it.
};

/// Whether RAILYARD_ENCRYPT says anything but no. NCCL must then be left no other network, since none encrypts.
bool must_encrypt(const Variables& variables);

/// Whether NCCL_NET names railyard, which makes the plugin serve on any machine.
bool is_forced(const Variables& variables);

/// No value if railyard is to serve. On the live machine a path counts only if the library that drives it loads.
/// A `sysroot` has no libraries, so there its devices alone decide.
std::optional<Deferral> find_deferral(const Machine& machine, const Variables& variables,
                                      const std::string& sysroot = {});

/// The answer for this process, which is found and logged once.
const std::optional<Deferral>& deferral_of_this_process();

/// One sentence on what NCCL uses instead of railyard, and how to overrule that.
std::string describe(const Deferral& deferral);

}  // namespace railyard::nccl
