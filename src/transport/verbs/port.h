// One port of a device: its address, and registering memory for it.
#pragma once

#include "transport/rdma/domain.h"
#include "transport/rdma/ports.h"
#include "transport/verbs/device.h"
#include "transport/verbs/settings.h"

namespace railyard::transport::verbs {

/// Any thread may call it.
class Port final : public rdma::Domain {
 public:
  /// How the port is reached now. Its LID and GIDs may change whenever its link does.
  struct Address {
    std::uint16_t lid = 0;
    ibv_gid gid{};
    std::uint8_t gid_index = 0;
    ibv_mtu mtu = IBV_MTU_1024;
    bool is_roce = false;
    /// Whether every packet must carry GIDs: on RoCE, and on InfiniBand's virtual functions.
    bool needs_gids = false;
    std::uint32_t max_message_bytes = 0;
  };

  /// A port that is down opens too.
  static Result<std::unique_ptr<rdma::Domain>> open(const std::shared_ptr<Device>& device, const rdma::Survey& survey,
                                                    const rdma::SurveyedPort& port, const Settings& settings);
  Port(rdma::DomainTraits traits, std::shared_ptr<Device> device, std::uint8_t number, std::string sysfs_folder,
       const Settings& settings);

  const Device& device() const { return *device_; }
  std::uint8_t number() const { return number_; }
  const Settings& settings() const { return settings_; }
  /// Fails while the port is down.
  Result<Address> address() const;

  Result<rdma::Registration> register_memory(const rdma::MemoryRange& range, rdma::Rights rights) const override;
  Result<std::unique_ptr<rdma::Endpoint>> open_endpoint(std::size_t queue_pairs) const override;

 private:
  Result<int> roce_gid_index() const;

  std::shared_ptr<Device> device_;
  std::uint8_t number_;
  std::string sysfs_folder_;
  Settings settings_;
  mutable std::mutex mutex_;
  mutable std::optional<int> gid_index_;
  mutable std::uint32_t gid_changes_seen_ = 0;
};

}  // namespace railyard::transport::verbs
