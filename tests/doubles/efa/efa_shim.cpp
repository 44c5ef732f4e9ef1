// The library's entry points, the fabric and the domain.
#include <gtest/gtest.h>
#include <rdma/fi_errno.h>

#include <cstring>

#include "base/error.h"
#include "base/scoped_environment.h"
#include "doubles/efa/state.h"

namespace railyard::test {
namespace efa {
namespace {

constexpr int kEfaRegistrationModes = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

std::unique_ptr<State> g_efa_state;

struct ShimFabric : fid_fabric {
  fid_fabric* real;
};

void rename(char*& name, const std::string& to) {
  std::free(name);
  name = strdup(to.c_str());
}

fi_info* describe_nic(int nic, const char* fabric, bool gpu) {
  fi_info* const info = state().real.dupinfo(state().real_info);
  rename(info->fabric_attr->name, fabric);
  rename(info->fabric_attr->prov_name, "efa");
  rename(info->domain_attr->name, fmt::format("efa{}-rdm", nic));
  info->caps = FI_MSG | FI_RMA | (gpu ? FI_HMEM : 0);
  info->mode = FI_CONTEXT2;
  info->addr_format = FI_ADDR_EFA;
  info->domain_attr->mr_mode = kEfaRegistrationModes | (gpu ? FI_MR_HMEM : 0);
  info->domain_attr->cq_data_size = 4;
  info->domain_attr->ep_cnt = 256;
  info->ep_attr->max_msg_size = state().settings.max_operation_bytes;
  info->tx_attr->size = state().settings.queue_depth;
  return info;
}

int get_info(std::uint32_t, const char*, const char*, std::uint64_t, const fi_info* hints, fi_info** found) {
  const bool gpu = (hints->caps & FI_HMEM) != 0;
  if (std::strcmp(hints->fabric_attr->prov_name, "efa") != 0 || (hints->mode & FI_CONTEXT2) == 0 ||
      (hints->domain_attr->mr_mode & kEfaRegistrationModes) != kEfaRegistrationModes ||
      hints->domain_attr->cq_data_size > 4 || hints->tx_attr->msg_order != 0 ||
      (gpu && state().settings.gpu == EfaShim::Gpu::absent)) {
    return -FI_ENODATA;
  }
  for (const char* fabric : {"efa-direct", "efa"}) {
    for (int nic = 0; nic < state().settings.nics; nic++, found = &(*found)->next)
      *found = describe_nic(nic, fabric, gpu);
  }
  return 0;
}

int open_addresses(fid_domain* domain, fi_av_attr* request, fid_av** made, void* context) {
  return fi_av_open(static_cast<ShimDomain*>(domain)->real, request, made, context);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** made, void* context) {
  static fi_ops base{.close = close_wrapper<ShimDomain>};
  static fi_ops_domain calls{.av_open = open_addresses, .cq_open = open_completions, .endpoint = open_endpoint};
  static fi_ops_mr memory{.regattr = register_memory};
  fid_domain* real = nullptr;
  if (const int error = fi_domain(static_cast<ShimFabric*>(fabric)->real, state().real_info, &real, context))
    return error;
  *made = new ShimDomain{{{.ops = &base}, &calls, &memory}, real, info->domain_attr->name[3] - '0'};
  return 0;
}

int open_fabric(fi_fabric_attr* request, fid_fabric** made, void* context) {
  static fi_ops base{.close = close_wrapper<ShimFabric>};
  static fi_ops_fabric calls{.domain = open_domain};
  if (std::strcmp(request->name, "efa") != 0) return violation("efa-direct was chosen, which has no RMA on p4d");
  fid_fabric* real = nullptr;
  if (const int error = state().real.fabric(state().real_info->fabric_attr, &real, context)) return error;
  *made = new ShimFabric{{{.ops = &base}, &calls}, real};
  return 0;
}

Status find_loopback(State& self) {
  const transport::fabric::Info hints(self.real.dupinfo(nullptr));
  hints->caps = FI_MSG | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->fabric_attr->prov_name = strdup("tcp");
  if (self.real.getinfo(self.real.version, "127.0.0.1", nullptr, FI_SOURCE, hints.get(), &self.real_info) == 0)
    return {};
  return fail(Code::unavailable, "libfabric has no tcp provider");
}

}  // namespace

State& state() { return *g_efa_state; }

int violation(const char* what) {
  ADD_FAILURE() << "EFA forbids this: " << what;
  return -FI_EINVAL;
}

}  // namespace efa

bool libfabric_is_absent() {
  // No test shares libfabric with another library, and these make its tcp provider four times as quick to test.
  ScopedEnvironment while_it_starts;
  while_it_starts.set("FI_UNIVERSE_SIZE", "16");
  while_it_starts.set("FI_OFI_RXM_BUFFER_SIZE", "256");
  while_it_starts.set("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000");
  const Status loaded = transport::fabric::load_library();
  return !loaded && loaded.error().message.find("(libfabric.so.1: cannot open shared object") != std::string::npos;
}

Result<std::shared_ptr<EfaShim>> EfaShim::install(const Settings& settings) {
  RY_TRY(transport::fabric::load_library());
  auto state = std::make_unique<efa::State>();
  state->settings = settings;
  state->faults.resize(settings.nics);
  state->shim = state->real = transport::fabric::library();
  RY_TRY(efa::find_loopback(*state));
  state->shim.getinfo = efa::get_info;
  state->shim.fabric = efa::open_fabric;
  state->shim.version = FI_VERSION(1, 20);
  transport::fabric::replace_library(&state->shim);
  efa::g_efa_state = std::move(state);
  return std::make_shared<EfaShim>();
}

EfaShim::~EfaShim() {
  EXPECT_TRUE(efa::state().regions.empty()) << "memory is still registered";
  transport::fabric::replace_library(nullptr);
  efa::state().real.freeinfo(efa::state().real_info);
  efa::g_efa_state.reset();
}

const EfaShim::Counters& EfaShim::counters() const { return efa::state().counters; }

void EfaShim::set_fault(int nic, Fault fault) const {
  const std::lock_guard lock(efa::state().mutex);
  efa::state().faults.at(nic) = fault;
  efa::state().faults_changed.notify_all();
}

}  // namespace railyard::test
