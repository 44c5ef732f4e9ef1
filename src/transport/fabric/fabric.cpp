#include "transport/fabric/fabric.h"

#include "base/error.h"
#include "transport/fabric/domain.h"
#include "transport/rdma/locked_memory.h"
#include "transport/rdma/rdma.h"
#include "transport/verbs/verbs.h"

namespace railyard::transport::fabric {
namespace {

bool has_usable_port(const rdma::Survey& survey, bool efa) {
  return std::ranges::any_of(survey.ports, [&](const rdma::SurveyedPort& port) {
    return port.is_efa() == efa && port.active() && (port.left_out.empty() || !port.by_design);
  });
}

// In the order of the survey, which is the same on every machine of one kind. A port that the survey has chosen and
// libfabric does not list is a candidate that fails.
std::vector<rdma::Candidate> candidates_among(std::vector<FoundNic>& found, const Provider& provider,
                                              const rdma::Survey& survey) {
  const auto opener = [&provider](FoundNic& nic) { return [&] { return Domain::open(provider, std::move(nic)); }; };
  const auto unlisted = []() -> Result<std::unique_ptr<rdma::Domain>> {
    return fail(Code::system, "libfabric's efa provider does not offer it: see fi_info");
  };
  std::vector<rdma::Candidate> candidates;
  for (const rdma::SurveyedPort& port : survey.ports) {
    if (!provider.hardware || !port.is_efa() || !port.left_out.empty()) continue;
    const auto nic = std::ranges::find(found, port.name, &FoundNic::name);
    nic != found.end() ? candidates.push_back({port.name, opener(*nic)}) : candidates.push_back({port.name, unlisted});
  }
  for (FoundNic& nic : found) {
    if (!provider.hardware || survey.find(nic.name) == nullptr) candidates.push_back({nic.name, opener(nic)});
  }
  return candidates;
}

}  // namespace

Result<std::unique_ptr<Transport>> open(const Options& options) {
  const rdma::Survey& survey = *options.rdma;
  const bool on_efa = has_usable_port(survey, /*efa=*/true);
  // Loading libfabric takes tenths of a second.
  if (!options.forced && !on_efa) return survey.why_none(/*efa=*/true);
  // Whoever asks for a fabric on InfiniBand or RoCE does not mean libfabric's sockets.
  if (!on_efa && has_usable_port(survey, /*efa=*/false) && !env("FI_PROVIDER")) return verbs::open(options);
  if (const Status loaded = load_library(); !loaded) {
    // With the devices at hand, a missing library deserves a warning.
    return Error{options.forced ? Code::unavailable : Code::system, loaded.error().message};
  }
  if (on_efa) RY_TRY(rdma::check_locked_memory());
  for (const Provider& provider : providers()) {
    if (!provider.hardware && on_efa && !(options.forced && env("FI_PROVIDER"))) continue;
    std::vector<FoundNic> found = find_nics(provider, options.rails);
    if (found.empty()) continue;
    std::string name = fmt::format("libfabric's {} provider", found.front().info->fabric_attr->prov_name);
    const std::vector<rdma::Candidate> candidates = candidates_among(found, provider, survey);
    if (!candidates.empty()) return rdma::open(options, std::move(name), candidates);
  }
  if (const Error why = survey.why_none(/*efa=*/true); why.code != Code::unavailable) return why;
  return fail(on_efa ? Code::system : Code::unavailable,
              "libfabric offers none of the chosen NICs through its {} provider: see fi_info",
              on_efa ? "efa" : "efa or tcp");
}

}  // namespace railyard::transport::fabric
