#include "tools/doctor/remote/tuning.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "tools/diagnose/spelling.h"
#include "tools/diagnose/ucx.h"

namespace railyard::bench {
namespace {

// A list of what may pass, since both programs gain variables that name files faster than a list of those could follow.
constexpr const char* kTuningNames = R"(
  RAILYARD_RAILS RAILYARD_TRANSPORT RAILYARD_CHANNELS RAILYARD_CHUNK_BYTES RAILYARD_WINDOW RAILYARD_TX_BINDINGS
  RAILYARD_RX_BINDINGS RAILYARD_PEER_TIMEOUT RAILYARD_LOG UCCL_TCPX_NUM_CHANNELS UCCL_TCPX_CHUNK_BYTES
  UCCL_TCPX_WINDOW_SIZE NCCL_P2P_NET_CHUNKSIZE NCCL_DYNAMIC_CHUNK_SIZE NCCL_NSOCKS_PERTHREAD NCCL_SOCKET_NTHREADS
  NCCL_GPUDIRECTTCPX_TX_BINDINGS NCCL_GPUDIRECTTCPX_RX_BINDINGS FI_EFA_USE_DEVICE_RDMA FI_EFA_ENABLE_SHM_TRANSFER
  FI_HMEM_CUDA_USE_DMABUF RAILYARD_COMPRESS RAILYARD_ENCRYPT NCCL_IB_HCA NCCL_IB_GID_INDEX NCCL_IB_TC NCCL_IB_SL
  UCX_TLS UCX_NET_DEVICES UCX_MAX_RMA_RAILS UCX_MAX_RNDV_RAILS UCX_MAX_EAGER_RAILS UCX_RNDV_SCHEME UCX_RNDV_THRESH
  UCX_RNDV_FRAG_SIZE UCX_ZCOPY_THRESH UCX_BCOPY_THRESH UCX_RMA_PPLN_ENABLE UCX_MEMTYPE_CACHE UCX_PROTO_ENABLE
  UCX_PROTO_INFO UCX_LOG_LEVEL UCX_WARN_UNUSED_ENV_VARS UCX_CUDA_IPC_ENABLE_MNNVL
  UCX_IB_NUM_PATHS UCX_IB_GID_INDEX UCX_IB_SL UCX_IB_TRAFFIC_CLASS UCX_IB_GPU_DIRECT_RDMA UCX_IB_PCI_RELAXED_ORDERING
  UCX_IB_TX_QUEUE_LEN UCX_IB_RX_QUEUE_LEN UCX_IB_SEG_SIZE UCX_RC_TX_QUEUE_LEN UCX_RC_RX_QUEUE_LEN UCX_RC_TIMEOUT
  UCX_SRD_NUM_PATHS UCX_SRD_TX_QUEUE_LEN UCX_SRD_RX_QUEUE_LEN UCX_SRD_MAX_NUM_EPS UCX_SRD_SEG_SIZE
  UCX_TCP_TX_SEG_SIZE UCX_TCP_RX_SEG_SIZE UCX_TCP_SNDBUF UCX_TCP_RCVBUF UCX_TCP_NODELAY UCX_TCP_PORT_RANGE
  UCX_TCP_USER_TIMEOUT)";

constexpr std::size_t kMaxTuningBytes = 2048;

}  // namespace

Status check_tuning(const std::string& name, std::string_view value) {
  static const std::vector<std::string> names = words_of(kTuningNames);
  if (std::find(names.begin(), names.end(), name) == names.end()) {
    return fail(Code::invalid_argument, "{} is not a tuning variable that a suite may set; the nearest is {}", name,
                diagnose::nearest_name(name, names));
  }
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_.,:;^=+-").find(letter) != std::string_view::npos;
  };
  if (value.size() > kMaxTuningBytes || !std::all_of(value.begin(), value.end(), is_plain)) {
    return fail(Code::invalid_argument, "{} takes at most {} letters, digits and _.,:;^=+-", name, kMaxTuningBytes);
  }
  return diagnose::check_ucx_value(name, value);
}

}  // namespace railyard::bench
