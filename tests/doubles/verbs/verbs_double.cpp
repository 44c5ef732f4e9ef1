// The machine, its devices and their registrations.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "doubles/fake_devices.h"
#include "doubles/verbs/state.h"
#include "support/results.h"
#include "transport/rdma/ports.h"

namespace railyard::test {
namespace verbs {
namespace {

using Fault = VerbsDouble::Fault;

constexpr int kRoutableGid = 3;

std::unique_ptr<State> g_verbs_state;

template <class T>
T* refuse(int error) {
  errno = error;
  return nullptr;
}

ibv_device** get_device_list(int* count) {
  *count = static_cast<int>(state().nics.size());
  auto* const list = new ibv_device*[*count + 1]();
  for (int i = 0; i < *count; i++) list[i] = &state().nics[i].device;
  return list;
}

ibv_context* open_device(ibv_device* device) {
  const std::lock_guard lock(state().mutex);
  auto* const context = new Context();
  context->nic = std::stoi(device->name + 3);
  context->machine = state().machine;
  context->bell = Fd(eventfd(0, EFD_CLOEXEC));
  context->async_fd = context->bell.get();
  context->ops.poll_cq = poll_cq;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  state().contexts.insert(context);
  return context;
}

int close_device(ibv_context* context) {
  const std::lock_guard lock(state().mutex);
  state().contexts.erase(static_cast<Context*>(context));
  delete static_cast<Context*>(context);
  return 0;
}

int get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::lock_guard lock(state().mutex);
  std::deque<ibv_event_type>& events = static_cast<Context*>(context)->events;
  if (events.empty()) return -1;
  event->event_type = events.front();
  event->element.port_num = 1;
  events.pop_front();
  return 0;
}

int query_device(ibv_context* /*context*/, ibv_device_attr* limits) {
  limits->max_qp = state().settings.queue_pairs;
  limits->max_qp_wr = state().settings.queue_depth;
  limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 16;
  limits->max_pkeys = 128;
  return 0;
}

int query_port(ibv_context* context, std::uint8_t /*port*/, _compat_ibv_port_attr* answer) {
  const std::lock_guard lock(state().mutex);
  const int nic = static_cast<Context*>(context)->nic;
  auto& port = *reinterpret_cast<ibv_port_attr*>(answer);
  port.state = state().nics[nic].fault == Fault::link_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  port.active_mtu = IBV_MTU_4096;
  port.max_msg_sz = 1 << 30;
  port.lid = state().settings.roce ? 0 : nic + 1;
  port.link_layer = state().settings.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int query_gid(ibv_context* context, std::uint8_t /*port*/, int /*index*/, ibv_gid* gid) {
  *gid = {};
  gid->raw[15] = static_cast<Context*>(context)->nic + 1;
  return 0;
}

ibv_mr* add_region(ibv_pd* domain, std::uint64_t address, std::size_t bytes, unsigned access, bool from_dmabuf) {
  auto* const data = reinterpret_cast<std::byte*>(address);
  auto* const gpus = dynamic_cast<FakeDevices*>(&memory::devices());
  std::byte* const view = gpus != nullptr ? gpus->host_view(data, bytes) : data;
  const bool real = state().settings.real_gpu;
  const bool on_gpu = real ? must(memory::devices().open(0))->check_range(data, bytes).ok() : view != data;
  const std::lock_guard lock(state().mutex);
  const auto way = from_dmabuf ? VerbsDouble::Gpu::as_dmabuf : VerbsDouble::Gpu::by_address;
  if (on_gpu && (real ? state().settings.gpu == VerbsDouble::Gpu::not_at_all : state().settings.gpu != way))
    return refuse<ibv_mr>(from_dmabuf ? EOPNOTSUPP : EFAULT);
  if (bytes > state().settings.lockable_bytes) return refuse<ibv_mr>(ENOMEM);
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return refuse<ibv_mr>(misuse("remote write access without local write access"));
  }
  const std::uint32_t key = ++state().last_number;
  state().counts.registrations++;
  state().counts.gpu_registrations += on_gpu ? 1 : 0;
  state().counts.dmabufs += from_dmabuf ? 1 : 0;
  return state().regions[key] =
             new MemoryRegion{{domain->context, domain, data, bytes, 0, key, key}, address, view, access, on_gpu};
}

ibv_mr* reg_mr_iova2(ibv_pd* domain, void* /*data*/, std::size_t bytes, std::uint64_t address, unsigned access) {
  return add_region(domain, address, bytes, access, false);
}

ibv_mr* reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t bytes, std::uint64_t address, int fd,
                      int access) {
  if (fcntl(fd, F_GETFD) < 0 || offset != address % getpagesize()) {
    return refuse<ibv_mr>(misuse("a dma-buf that is not open, or whose offset is not that of its address"));
  }
  return add_region(domain, address, bytes, access, true);
}

int dereg_mr(ibv_mr* region) {
  const std::lock_guard lock(state().mutex);
  state().regions.erase(region->rkey);
  delete static_cast<MemoryRegion*>(region);
  return 0;
}

transport::verbs::Library make_library() {
  return {.ack_async_event = [](ibv_async_event*) {},
          .alloc_pd = [](ibv_context* context) { return new ibv_pd{context}; },
          .close_device = close_device,
          .create_cq = create_cq,
          .create_qp = create_qp,
          .dealloc_pd =
              [](ibv_pd* domain) {
                delete domain;
                return 0;
              },
          .dereg_mr = dereg_mr,
          .destroy_cq = destroy_cq,
          .destroy_qp = destroy_qp,
          .free_device_list = [](ibv_device** list) { delete[] list; },
          .get_async_event = get_async_event,
          .get_device_list = get_device_list,
          .modify_qp = modify_qp,
          .open_device = open_device,
          .query_device = query_device,
          .query_gid = query_gid,
          .query_port = query_port,
          .reg_dmabuf_mr = reg_dmabuf_mr,
          .reg_mr_iova2 = reg_mr_iova2,
          .wc_status_str =
              [](ibv_wc_status status) {
                return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "access error";
              }};
}

// The ends of the two ways from a switch of its own. FakeDevices decides the GPU's address.
void add_slot(Sysroot& machine, const VerbsDouble::Settings& settings, int slot) {
  const int bus = 0x40 + 8 * slot;
  const auto below = [&](int port, int function_bus) {
    return fmt::format("pci0000:{0:02x}/0000:{0:02x}:01.0/0000:{1:02x}:00.0/0000:{2:02x}:{3:02x}.0/0000:{4:02x}:00.0",
                       bus, bus + 1, bus + 2, port, function_bus);
  };
  const std::string name = fmt::format("ibp{}", slot);
  const int node = 2 * slot / settings.nics;
  if (settings.placed) machine.add_gpu(below(0, 0x10 + slot), node);
  machine.add_hca(name, below(1, bus + 3), node, settings.roce ? "Ethernet" : "InfiniBand");
  if (!settings.roce) return;
  const std::string addresses[] = {fmt::format("fe80::{}", slot + 1), fmt::format("::ffff:10.7.0.{}", slot + 1)};
  for (int i = 0; i <= kRoutableGid; i++)
    machine.add_gid(name, i, addresses[i / 2], i % 2 == 0 ? "IB/RoCE v1" : "RoCE v2");
}

}  // namespace

State& state() { return *g_verbs_state; }

int misuse(const char* what) {
  ADD_FAILURE() << "verbs forbids this: " << what;
  return EINVAL;
}

}  // namespace verbs

VerbsDouble::VerbsDouble(const Settings& settings) {
  verbs::g_verbs_state = std::make_unique<verbs::State>();
  verbs::State& all = verbs::state();
  all.settings = settings;
  all.library = verbs::make_library();
  all.counts.nics.resize(settings.nics);
  for (int slot = 0; slot < settings.nics; slot++) {
    ibv_device& device = all.nics.emplace_back().device;
    device.transport_type = IBV_TRANSPORT_IB;
    fmt::format_to(device.name, "ibp{}", slot);
    verbs::add_slot(machine_, settings, slot);
  }
  transport::verbs::replace_library(&all.library);
  transport::rdma::replace_sysroot(machine_.path());
}

VerbsDouble::~VerbsDouble() {
  EXPECT_TRUE(verbs::state().regions.empty()) << "memory is still registered";
  EXPECT_TRUE(verbs::state().pairs.empty() && verbs::state().contexts.empty()) << "a device is still in use";
  transport::rdma::replace_sysroot({});
  transport::verbs::replace_library(nullptr);
  verbs::g_verbs_state.reset();
}

void VerbsDouble::next_machine() const {
  const std::lock_guard lock(verbs::state().mutex);
  verbs::state().machine++;
}

void VerbsDouble::hide_device(int nic) const { verbs::state().nics.at(nic).device.name[0] = '_'; }

void VerbsDouble::set_fault(int nic, Fault fault) const {
  verbs::State& all = verbs::state();
  const std::lock_guard lock(all.mutex);
  const Fault before = std::exchange(all.nics.at(nic).fault, fault);
  for (verbs::Context* context : all.contexts) {
    if (context->nic != nic) continue;
    if (before == Fault::link_down) context->events.push_back(IBV_EVENT_PORT_ACTIVE);
    if (fault == Fault::link_down) context->events.push_back(IBV_EVENT_PORT_ERR);
    if (fault == Fault::removed) context->events.push_back(IBV_EVENT_DEVICE_FATAL);
    eventfd_write(context->async_fd, 1);
  }
  if (fault != Fault::none) return;
  for (const verbs::Packet& packet : std::exchange(all.nics[nic].held, {})) verbs::deliver(packet);
}

VerbsDouble::Counts VerbsDouble::counts() const {
  const std::lock_guard lock(verbs::state().mutex);
  return verbs::state().counts;
}

VerbsDouble::Path VerbsDouble::latest_path() const {
  const std::lock_guard lock(verbs::state().mutex);
  return verbs::state().path;
}

int VerbsDouble::registrations_at(const void* address) const {
  const std::lock_guard lock(verbs::state().mutex);
  return static_cast<int>(std::ranges::count_if(verbs::state().regions, [&](const auto& entry) {
    return reinterpret_cast<std::uintptr_t>(address) - entry.second->start < entry.second->length;
  }));
}

}  // namespace railyard::test
