// "Verbs" runs on this machine's InfiniBand or RoCE ports, and in tests/rdma on soft-RoCE.
#include "conformance/conformance.h"
#include "doubles/fake_devices.h"
#include "doubles/verbs/verbs_double.h"
#include "transport/rdma/ports.h"

namespace railyard::test {
namespace {

Result<std::shared_ptr<void>> need_verbs_ports() {
  const auto survey = transport::rdma::Survey::take({}, /*forced=*/true);
  if (std::ranges::any_of(survey.ports, [](const auto& port) { return !port.is_efa(); }))
    return std::shared_ptr<void>();
  return survey.why_none(/*efa=*/false);
}

std::vector<Way> ways_on_the_verbs_double() {
  const auto behind = [](VerbsDouble::Settings settings) {
    return [settings]() -> Result<std::shared_ptr<void>> {
      if (settings.holds_gpu_writes) dynamic_cast<FakeDevices&>(memory::devices()).need_rdma_flush();
      return std::shared_ptr<void>(std::make_shared<VerbsDouble>(settings));
    };
  };
  const Config plain{.transport = "verbs"};
  const Config narrow{.transport = "verbs", .channels = 2, .chunk_bytes = 20000, .window = 2};
  return {{"Host", plain, behind({.roce = true})},
          {"NarrowHost", narrow, behind({.nics = 1, .queue_depth = 4})},
          {"StagedFake", plain, behind({.gpu = VerbsDouble::Gpu::not_at_all}), GpuKind::fake, 0, 0},
          {"DirectFake", plain, behind({}), GpuKind::fake, 0, 0},
          {"FlushedFake", plain, behind({.holds_gpu_writes = true}), GpuKind::fake, 0, 0},
          {"DirectFakeToHost", plain, behind({}), GpuKind::fake, 0, kHost},
          {"StagedCuda", plain, behind({.gpu = VerbsDouble::Gpu::not_at_all, .real_gpu = true}), GpuKind::cuda, 0, 0},
          {"DirectCuda", plain, behind({.real_gpu = true}), GpuKind::cuda, 0, 0}};
}

}  // namespace

RY_CONFORMS(Verbs, on_each_memory({"", {.transport = "verbs"}, need_verbs_ports}));
RY_CONFORMS(VerbsDouble, ways_on_the_verbs_double());

}  // namespace railyard::test
