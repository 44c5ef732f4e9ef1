// A request goes whole to one queue pair, which keeps its order. So its operations are posted as one chain, only the
// last asks for a completion, and that one also carries the signal, as immediate data.
#include "transport/verbs/queue_pairs.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/error.h"
#include "base/random.h"
#include "transport/rdma/locked_memory.h"
#include "transport/rdma/protocol.h"

namespace railyard::transport::verbs {
namespace {

constexpr std::uint32_t kSendDepth = 1024;
// A signal uses up a receive. Each chunk in flight causes at most two each way.
constexpr std::uint32_t kReceiveDepth = 2 * rdma::kWindowChunks;
// It marks a receive's number. The rest of the number is the queue pair's index.
constexpr std::uint64_t kReceive = std::uint64_t{1} << 32;
constexpr std::uint32_t kPacketNumbers = 1U << 24;
// A packet is sent again after 4.096 µs * 2^16, which is 0.27 s, and seven times. A silent rail so fails in about 2 s.
constexpr std::uint8_t kTimeoutExponent = 16;
constexpr std::uint8_t kRetries = 7;
constexpr std::uint8_t kRetryForEver = 7;  // if the peer has no receive posted
constexpr std::uint8_t kPauseOf80Microseconds = 6;

struct WireAddress {
  std::uint16_t lid = 0;
  std::array<std::uint8_t, sizeof(ibv_gid)> gid{};
  bool needs_gids = false;
  std::uint8_t mtu = 0;
  std::uint8_t reads_served = 0;  // at a time, by each queue pair
  std::uint32_t first_packet = 0;
  std::vector<std::uint32_t> queue_pairs;
  RY_FIELDS(lid, gid, needs_gids, mtu, reads_served, first_packet, queue_pairs)
};

std::uint8_t as_byte(int count) { return static_cast<std::uint8_t>(std::clamp(count, 1, 16)); }

class QueuePairs final : public rdma::Endpoint {
 public:
  explicit QueuePairs(const Port& port) : port_(port), outages_(port.device().outages(port.number())) {}

  Status open(std::size_t count) {
    RY_ASSIGN(own_, port_.address());
    const ibv_device_attr& limits = port_.device().limits();
    depth_ = std::min<std::uint32_t>(kSendDepth, limits.max_qp_wr);
    const auto entries = static_cast<int>(count * (depth_ + kReceiveDepth));
    completions_.reset(library().create_cq(port_.device().context(), entries, nullptr, nullptr, 0));
    if (!completions_) return rdma::with_locked_memory_advice(fail_errno("cannot make a completion queue"));

    WireAddress own{.lid = own_.lid,
                    .needs_gids = own_.needs_gids,
                    .mtu = static_cast<std::uint8_t>(own_.mtu),
                    .reads_served = as_byte(limits.max_qp_rd_atom),
                    .first_packet = first_packet_};
    std::memcpy(own.gid.data(), own_.gid.raw, own.gid.size());
    for (std::size_t i = 0; i < count; i++) {
      RY_TRY(add_queue());
      own.queue_pairs.push_back(queues_.back().pair->qp_num);
    }
    address_ = wire::encode(own);
    return {};
  }

  const std::string& address() const override { return address_; }
  std::size_t max_operation_bytes() const override { return own_.max_message_bytes; }

  Status connect(std::string_view address) override {
    const auto peer = wire::decode<WireAddress>(address);
    if (!peer || peer->queue_pairs.empty() || peer->mtu < IBV_MTU_256 || peer->mtu > IBV_MTU_4096) {
      return fail(Code::protocol, "the address of the peer's NIC is malformed");
    }
    // The side with more queue pairs does without its last ones.
    queues_.resize(std::min(queues_.size(), peer->queue_pairs.size()));
    for (std::size_t i = 0; i < queues_.size(); i++) {
      const Status connected = connect_queue(queues_[i].pair.get(), *peer, peer->queue_pairs[i]);
      if (!connected)
        return fail(Code::unreachable, "{} cannot reach the peer's NIC: {}", port_.name(), connected.error().message);
    }
    return {};
  }

  void submit(rdma::Request request) override {
    queues_[turn_++ % queues_.size()].waiting.push_back(std::move(request));
  }

  Result<const Events*> poll() override {
    if (port_.device().outages(port_.number()) != outages_) {
      return fail(Code::unreachable, "{} has {}", port_.name(), port_.device().failed() ? "failed" : "lost its link");
    }
    events_.clear();
    for (std::size_t i = 0; i < queues_.size(); i++) {
      if (!queues_[i].waiting.empty()) RY_TRY(post(i));
    }
    std::array<ibv_wc, 32> done;
    const int count = ibv_poll_cq(completions_.get(), done.size(), done.data());
    if (count < 0) return fail(Code::unreachable, "{} cannot read its completions", port_.name());
    for (const ibv_wc& completion : std::span(done).first(count)) RY_TRY(complete(completion));
    for (std::size_t i = 0; i < queues_.size() && count > 0; i++) {
      if (queues_[i].receives <= kReceiveDepth * 3 / 4) RY_TRY(post_receives(i));
    }
    return &events_;
  }

  // The error state stops the queue pair at once. The kernel has stopped those of a device that it has removed.
  bool close() override {
    bool closed = true;
    for (Queue& queue : queues_) {
      ibv_qp_attr change{.qp_state = IBV_QPS_ERR};
      const bool stopped = library().modify_qp(queue.pair.get(), &change, IBV_QP_STATE) == 0;
      const int result = library().destroy_qp(queue.pair.release());
      closed = closed && (stopped || result == 0 || result == EIO);
    }
    queues_.clear();
    return closed;
  }

 private:
  // Operations that were posted together, up to one that asks for a completion.
  struct Chain {
    std::uint32_t operations = 0;
    std::optional<std::uint64_t> completes = {};  // the tag, if it ends a request
  };
  struct Queue {
    Object<ibv_qp> pair;
    std::deque<rdma::Request> waiting = {};
    std::size_t posted_of_first = 0;
    std::deque<Chain> chains = {};
    std::uint32_t in_flight = 0;
    std::uint32_t receives = 0;
  };

  Status add_queue() {
    ibv_qp_init_attr wanted{
        .send_cq = completions_.get(),
        .recv_cq = completions_.get(),
        .cap = {.max_send_wr = depth_, .max_recv_wr = kReceiveDepth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    Object<ibv_qp> pair(library().create_qp(port_.device().protection_domain(), &wanted));
    if (!pair) {
      const Code code = errno == ENOMEM || errno == EAGAIN || errno == ENOSPC ? Code::limit : Code::system;
      return rdma::with_locked_memory_advice({code, fail_errno("cannot make a queue pair").message});
    }
    ibv_qp_attr change{.qp_state = IBV_QPS_INIT,
                       .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                       .pkey_index = port_.settings().partition_index,
                       .port_num = port_.number()};
    RY_TRY(check(
        library().modify_qp(pair.get(), &change, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "cannot give a queue pair its port and partition"));
    queues_.push_back({std::move(pair)});
    return post_receives(queues_.size() - 1);
  }

  ibv_ah_attr path_to(const WireAddress& peer) const {
    ibv_ah_attr path{.dlid = peer.lid, .sl = port_.settings().service_level, .port_num = port_.number()};
    const bool same_subnet = std::memcmp(own_.gid.raw, peer.gid.data(), sizeof own_.gid.global.subnet_prefix) == 0;
    if (!own_.needs_gids && !peer.needs_gids && same_subnet) return path;
    path.is_global = 1;
    path.grh = {.sgid_index = own_.gid_index, .hop_limit = UINT8_MAX, .traffic_class = port_.settings().traffic_class};
    std::memcpy(path.grh.dgid.raw, peer.gid.data(), peer.gid.size());
    return path;
  }

  Status connect_queue(ibv_qp* pair, const WireAddress& peer, std::uint32_t remote_pair) const {
    const ibv_device_attr& limits = port_.device().limits();
    ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR,
                          .path_mtu = std::min(own_.mtu, static_cast<ibv_mtu>(peer.mtu)),
                          .rq_psn = peer.first_packet % kPacketNumbers,
                          .dest_qp_num = remote_pair,
                          .ah_attr = path_to(peer),
                          .max_dest_rd_atomic = as_byte(limits.max_qp_rd_atom),
                          .min_rnr_timer = kPauseOf80Microseconds};
    RY_TRY(check(library().modify_qp(pair, &receiving,
                                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
                 "resolving its address"));
    ibv_qp_attr sending{.qp_state = IBV_QPS_RTS,
                        .sq_psn = first_packet_,
                        .max_rd_atomic = as_byte(std::min<int>(limits.max_qp_init_rd_atom, peer.reads_served)),
                        .timeout = kTimeoutExponent,
                        .retry_cnt = kRetries,
                        .rnr_retry = kRetryForEver};
    return check(library().modify_qp(pair, &sending,
                                     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
                 "starting a queue pair");
  }

  Status post_receives(std::size_t index) {
    Queue& queue = queues_[index];
    std::vector<ibv_recv_wr> receives(kReceiveDepth - queue.receives, {.wr_id = kReceive | index});
    for (std::size_t i = 1; i < receives.size(); i++) receives[i - 1].next = &receives[i];
    queue.receives = kReceiveDepth;
    ibv_recv_wr* refused = nullptr;
    return check(ibv_post_recv(queue.pair.get(), receives.data(), &refused), "cannot post receives");
  }

  // A request that fits half the queue waits until it fits whole, and so has one completion. A longer one is cut.
  Status post(std::size_t index) {
    Queue& queue = queues_[index];
    requests_.clear();
    parts_.clear();
    while (!queue.waiting.empty()) {
      const rdma::Request& request = queue.waiting.front();
      const std::span left = std::span(request.operations).subspan(queue.posted_of_first);
      const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(left.size(), depth_ / 2));
      if (count > depth_ - queue.in_flight) break;
      for (const rdma::Operation& operation : left.first(count)) describe(operation, request.read);
      const bool ends = count == left.size();
      ibv_send_wr& last = requests_.back();
      last.wr_id = index;
      last.send_flags = IBV_SEND_SIGNALED;
      if (ends && request.signal) {
        last.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        last.imm_data = htonl(*request.signal);
      }
      queue.in_flight += count;
      queue.chains.push_back({count, ends ? std::optional(request.tag) : std::nullopt});
      queue.posted_of_first = ends ? 0 : queue.posted_of_first + count;
      if (ends) queue.waiting.pop_front();
    }
    if (requests_.empty()) return {};
    for (std::size_t i = 0; i < requests_.size(); i++) {
      requests_[i].sg_list = &parts_[i];
      requests_[i].next = i + 1 < requests_.size() ? &requests_[i + 1] : nullptr;
    }
    events_.posted = true;
    ibv_send_wr* refused = nullptr;
    return check(ibv_post_send(queue.pair.get(), requests_.data(), &refused), "cannot post an operation");
  }

  // Nothing is sent inline: the CPU cannot read a GPU's memory, and a flush needs the NIC to read it.
  void describe(const rdma::Operation& operation, bool read) {
    parts_.push_back({reinterpret_cast<std::uintptr_t>(operation.local), static_cast<std::uint32_t>(operation.bytes),
                      static_cast<const ibv_mr*>(operation.descriptor)->lkey});
    ibv_send_wr& request = requests_.emplace_back();
    request.num_sge = 1;
    request.opcode = read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    request.wr.rdma = {operation.remote, static_cast<std::uint32_t>(operation.key)};
  }

  Status complete(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) {
      return fail(Code::unreachable, "an operation on {} failed: {} (the vendor's code is {})", port_.name(),
                  library().wc_status_str(completion.status), completion.vendor_err);
    }
    Queue& queue = queues_[completion.wr_id & ~kReceive];
    if ((completion.wr_id & kReceive) != 0) {
      queue.receives--;
      events_.signals.push_back(ntohl(completion.imm_data));
      return {};
    }
    const Chain chain = queue.chains.front();
    queue.chains.pop_front();
    queue.in_flight -= chain.operations;
    if (chain.completes) events_.completed.push_back(*chain.completes);
    events_.acknowledged = true;
    return {};
  }

  const Port& port_;
  const std::uint32_t outages_;
  // It is random, so that a late packet for an earlier queue pair of the same number is out of sequence.
  const std::uint32_t first_packet_ = random_id() % kPacketNumbers;
  Port::Address own_;
  std::uint32_t depth_ = 0;
  std::string address_;
  Object<ibv_cq> completions_;
  std::deque<Queue> queues_;
  std::size_t turn_ = 0;
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> parts_;
  Events events_;
};

}  // namespace

Result<std::unique_ptr<rdma::Endpoint>> open_queue_pairs(const Port& port, std::size_t count) {
  auto endpoint = std::make_unique<QueuePairs>(port);
  RY_TRY(endpoint->open(count));
  return std::unique_ptr<rdma::Endpoint>(std::move(endpoint));
}

}  // namespace railyard::transport::verbs
