// What the parts of the shim share.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "doubles/efa/efa_shim.h"
#include "transport/fabric/library.h"

namespace railyard::test::efa {

struct ShimDomain : fid_domain {
  fid_domain* real;
  int nic;
};

struct ShimRegion : fid_mr {
  fid_mr* real;
  const ShimDomain* domain;
  std::uintptr_t start;
  std::uint64_t bytes;
  std::byte* host_view;
  std::uint64_t access;
  bool on_gpu;

  bool covers(std::uintptr_t address, std::uint64_t count) const {
    return address >= start && address - start <= bytes && count <= bytes - (address - start);
  }
};

/// Every entry point holds the mutex throughout.
struct State {
  EfaShim::Settings settings;
  transport::fabric::Library real;
  transport::fabric::Library shim;
  fi_info* real_info = nullptr;
  EfaShim::Counters counters;

  std::mutex mutex;
  std::minstd_rand random{1};
  std::vector<EfaShim::Fault> faults;
  std::condition_variable faults_changed;
  std::map<std::uint64_t, ShimRegion*> regions;  // by key
  std::uint64_t last_key = 0;
};

State& state();

/// Fails the test, and gives -FI_EINVAL.
int violation(const char* what);

int register_memory(fid* domain, const fi_mr_attr* request, std::uint64_t flags, fid_mr** made);
int open_completions(fid_domain* domain, fi_cq_attr* request, fid_cq** made, void* context);
int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** made, void* context);

/// Each of libfabric's objects begins with its `fid`.
template <class T>
T* shim_of(fid* object) {
  return reinterpret_cast<T*>(object);
}

template <class T>
int close_wrapper(fid* object) {
  const std::unique_ptr<T> self(shim_of<T>(object));
  const std::lock_guard lock(state().mutex);
  return fi_close(&self->real->fid) == 0 ? 0 : violation("an object was closed before those that it made");
}

}  // namespace railyard::test::efa
