// What an engine makes of its machine's RDMA ports.
#pragma once

#include <string>
#include <vector>

namespace railyard {

struct RdmaPortUse {
  struct Gpu {
    int ordinal = 0;
    bool direct = false;  ///< The port reaches the GPU's memory itself. If not, the bytes are staged through the host.
    bool near = false;   ///< This GPU's traffic takes the port. It takes the others for failover, or if that is faster.
    std::string reason;  ///< Why it is staged.
  };

  std::string name;  ///< "mlx5_0", or "mlx5_0:2" on a device with several ports.
  bool active = false;
  std::string transport = {};  ///< The one that uses it. Empty if none does.
  std::string reason = {};     ///< Why none does.
  bool by_design = false;      ///< It is left out on purpose, as a front-end NIC is, or by a setting.
  std::vector<Gpu> gpus = {};  ///< Those whose memory the engine has been given so far.
};

}  // namespace railyard
