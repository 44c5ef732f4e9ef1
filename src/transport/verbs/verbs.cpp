#include "transport/verbs/verbs.h"

#include "base/error.h"
#include "transport/rdma/locked_memory.h"
#include "transport/rdma/rdma.h"
#include "transport/verbs/port.h"

namespace railyard::transport::verbs {

Result<std::unique_ptr<Transport>> open(const Options& options) {
  const rdma::Survey& survey = *options.rdma;
  const auto chosen = [](const rdma::SurveyedPort& port) { return !port.is_efa() && port.left_out.empty(); };
  if (std::ranges::none_of(survey.ports, [&](const auto& port) { return chosen(port) && port.active(); })) {
    return survey.why_none(/*efa=*/false);
  }
  RY_TRY(load_library());
  RY_ASSIGN(const Settings settings, read_settings());
  if (survey.sysroot.empty()) RY_TRY(rdma::check_locked_memory());
  RY_ASSIGN(const auto events, EventThread::start());

  std::map<std::string, std::shared_ptr<Device>> devices;
  std::vector<rdma::Candidate> candidates;
  for (const rdma::SurveyedPort& port : survey.ports) {
    if (!chosen(port)) continue;
    candidates.push_back({port.name, [&]() -> Result<std::unique_ptr<rdma::Domain>> {
                            std::shared_ptr<Device>& device = devices[port.port.device];
                            if (!device) {
                              RY_ASSIGN(device, Device::open(port.port.device, events));
                            }
                            return Port::open(device, survey, port, settings);
                          }});
  }
  return rdma::open(options, "libibverbs", candidates);
}

}  // namespace railyard::transport::verbs
