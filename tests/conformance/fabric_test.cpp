// "Fabric" runs on the best provider that libfabric has here. tests/system runs it again on another version.
#include "conformance/conformance.h"
#include "doubles/efa/efa_shim.h"

namespace railyard::test {
namespace {

using Prepared = Result<std::shared_ptr<void>>;

Prepared need_libfabric() {
  if (libfabric_is_absent()) return Error{Code::unavailable, kNoLibfabric};
  return std::shared_ptr<void>();
}

std::vector<Way> ways_on_efa() {
  const auto behind = [](EfaShim::Settings settings) {
    return [settings]() -> Prepared {
      return libfabric_is_absent() ? need_libfabric() : Prepared(must(EfaShim::install(settings)));
    };
  };
  const Config plain{.transport = "fabric"};
  const Config narrow{.transport = "fabric", .channels = 2, .chunk_bytes = 20000, .window = 2};
  return {{"Host", plain, behind({})},
          {"NarrowHost", narrow, behind({.nics = 1, .queue_depth = 3})},
          {"StagedFake", plain, behind({}), GpuKind::fake, 0, 0},
          {"DirectFake", plain, behind({.gpu = EfaShim::Gpu::direct}), GpuKind::fake, 0, 0}};
}

}  // namespace

RY_CONFORMS(Fabric, on_each_memory({"", {.transport = "fabric"}, need_libfabric}));
RY_CONFORMS(EfaShim, ways_on_efa());

}  // namespace railyard::test
