#include "transport/verbs/port.h"

#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "topology/detect/sysfs.h"
#include "topology/devices.h"
#include "transport/verbs/queue_pairs.h"

namespace railyard::transport::verbs {
namespace {

// Ethernet switches spread traffic by its UDP port, of which each queue pair has its own. On InfiniBand a second pair
// only keeps the NIC busy while the first waits for an acknowledgement.
constexpr std::size_t kRoceQueuePairs = 4;
constexpr std::size_t kInfiniBandQueuePairs = 2;

// A GID has no prefix length, but the interface with the same address has. Link-local addresses say nothing of cabling.
std::string subnet_of(const Gid& gid, const Machine& machine) {
  const auto own = topology::Subnet::parse(gid.address);
  if (!own || own->is_link_local()) return {};
  for (const Nic& nic : machine.nics) {
    for (const NetInterface& interface : nic.interfaces) {
      for (const std::string& address : interface.addresses) {
        if (address.starts_with(own->address() + "/")) return address;
      }
    }
  }
  return own->network();
}

}  // namespace

Result<std::unique_ptr<rdma::Domain>> Port::open(const std::shared_ptr<Device>& device, const rdma::Survey& survey,
                                                 const rdma::SurveyedPort& port, const Settings& settings) {
  const bool is_roce = port.port.link_layer == topology::kEthernet;
  rdma::DomainTraits traits{.name = port.name,
                            .takes_gpu_memory = true,
                            .takes_dmabufs = true,
                            .least_block_bytes = 4 * kKiB,
                            .device_queue_pairs = static_cast<std::size_t>(device->limits().max_qp),
                            .endpoint_queue_pairs = is_roce ? kRoceQueuePairs : kInfiniBandQueuePairs};
  if (is_roce && port.active()) {
    RY_ASSIGN(const Gid gid, choose_gid(port.port.gids, settings));
    traits.subnet = subnet_of(gid, survey.machine);
  }
  if (settings.partition_index > 0 && settings.partition_index >= device->limits().max_pkeys) {
    return fail(Code::invalid_argument, "NCCL_IB_PKEY={} is no index into its table of {} partition keys",
                settings.partition_index, device->limits().max_pkeys);
  }
  const auto number = static_cast<std::uint8_t>(std::max(port.port.number, 1));
  return std::unique_ptr<rdma::Domain>(std::make_unique<Port>(
      std::move(traits), device, number,
      fmt::format("{}/sys/class/infiniband/{}/ports/{}", survey.sysroot, port.port.device, number), settings));
}

Port::Port(rdma::DomainTraits traits, std::shared_ptr<Device> device, std::uint8_t number, std::string sysfs_folder,
           const Settings& settings)
    : Domain(std::move(traits)),
      device_(std::move(device)),
      number_(number),
      sysfs_folder_(std::move(sysfs_folder)),
      settings_(settings) {}

// Only sysfs hides the GIDs of other pods.
Result<int> Port::roce_gid_index() const {
  const std::lock_guard lock(mutex_);
  const std::uint32_t changes = device_->gid_changes();
  if (std::exchange(gid_changes_seen_, changes) != changes) gid_index_.reset();
  if (!gid_index_) {
    RY_ASSIGN(const Gid gid, choose_gid(topology::read_gids(sysfs_folder_), settings_));
    gid_index_ = gid.index;
  }
  return *gid_index_;
}

Result<Port::Address> Port::address() const {
  if (device_->failed()) return fail(Code::unreachable, "the device has failed");
  RY_ASSIGN(const ibv_port_attr state, device_->query_port(number_));
  if (state.state != IBV_PORT_ACTIVE) return fail(Code::unreachable, "the port is down");
  Address own{.lid = state.lid,
              .mtu = state.active_mtu,
              .is_roce = state.link_layer == IBV_LINK_LAYER_ETHERNET,
              .max_message_bytes = state.max_msg_sz};
  own.needs_gids = own.is_roce || (state.flags & IBV_QPF_GRH_REQUIRED) != 0;
  if (own.is_roce) {
    RY_ASSIGN(own.gid_index, roce_gid_index());
  }
  RY_TRY(check(library().query_gid(device_->context(), number_, own.gid_index, &own.gid), "cannot read its GID"));
  return own;
}

Result<rdma::Registration> Port::register_memory(const rdma::MemoryRange& range, rdma::Rights rights) const {
  unsigned access = 0;
  if (rights.local_write || rights.remote_write) access |= IBV_ACCESS_LOCAL_WRITE;
  if (rights.remote_write) access |= IBV_ACCESS_REMOTE_WRITE;
  if (rights.remote_read) access |= IBV_ACCESS_REMOTE_READ;
  // A kernel or a device that lacks it ignores it.
  if (rights.relaxed_ordering && settings_.relaxed_ordering) access |= IBV_ACCESS_RELAXED_ORDERING;
  const auto address = reinterpret_cast<std::uintptr_t>(range.data);
  ibv_pd* const domain = device_->protection_domain();
  ibv_mr* const region = range.dmabuf < 0 ? library().reg_mr_iova2(domain, range.data, range.bytes, address, access)
                                          : library().reg_dmabuf_mr(domain, address % getpagesize(), range.bytes,
                                                                    address, range.dmabuf, static_cast<int>(access));
  if (region == nullptr) return fail_errno(range.dmabuf < 0 ? "ibv_reg_mr" : "ibv_reg_dmabuf_mr");
  return rdma::Registration{Object<ibv_mr>(region), region, region->rkey, address};
}

Result<std::unique_ptr<rdma::Endpoint>> Port::open_endpoint(std::size_t queue_pairs) const {
  auto endpoint = open_queue_pairs(*this, queue_pairs);
  if (!endpoint) return with_context(name(), endpoint.error());
  return endpoint;
}

}  // namespace railyard::transport::verbs
