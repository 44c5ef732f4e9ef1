// Queue pairs and completion queues, and carrying out work requests.
#include <cstring>

#include "doubles/verbs/state.h"
#include "memory/device.h"
#include "support/results.h"

namespace railyard::test::verbs {
namespace {

using Fault = VerbsDouble::Fault;

constexpr std::uint32_t kLeastPayloadBytes = 1025;

QueuePair* find_pair(std::uint32_t number) {
  const auto found = state().pairs.find(number);
  return found != state().pairs.end() ? found->second : nullptr;
}

// Null unless the key is of the pair's protection domain, covers the range and has the rights.
const MemoryRegion* find_region(const QueuePair& pair, std::uint32_t key, std::uint64_t address, std::uint32_t bytes,
                                unsigned access) {
  const auto found = state().regions.find(key);
  if (found == state().regions.end()) return nullptr;
  const MemoryRegion& region = *found->second;
  const bool covers = address >= region.start && address + bytes <= region.start + region.length;
  return region.pd == pair.pd && covers && (region.access & access) == access ? &region : nullptr;
}

void push(ibv_cq* queue, CompletionQueue::Entry entry) {
  auto& entries = static_cast<CompletionQueue*>(queue)->entries;
  if (std::ssize(entries) == queue->cqe) misuse("a completion queue overflows");
  entries.push_back(entry);
}

void complete(QueuePair* pair, const ibv_send_wr& request, ibv_wc_status status) {
  if (pair == nullptr) return;
  pair->unsignalled++;
  if (status != IBV_WC_SUCCESS) pair->state = IBV_QPS_ERR;
  if (status == IBV_WC_SUCCESS && (request.send_flags & IBV_SEND_SIGNALED) == 0) return;
  push(pair->send_cq,
       {{.wr_id = request.wr_id, .status = status, .qp_num = pair->qp_num}, std::exchange(pair->unsignalled, 0)});
}

const std::byte* fetch(const MemoryRegion& region, std::uint64_t address, std::uint32_t bytes) {
  const int nic = static_cast<Context*>(region.context)->nic;
  if (region.on_gpu) {
    state().counts.nics[nic].from_gpu_bytes += bytes >= kLeastPayloadBytes ? bytes : 0;
    for (const auto& [to, data] : std::exchange(state().nics[nic].unflushed, {}))
      std::memcpy(to, data.data(), data.size());
  }
  return region.view + (address - region.start);
}

void store(const MemoryRegion& region, std::uint64_t address, const void* data, std::uint32_t bytes) {
  const int nic = static_cast<Context*>(region.context)->nic;
  std::byte* const to = region.view + (address - region.start);
  const bool is_payload = bytes >= kLeastPayloadBytes;
  if (is_payload && region.on_gpu) state().counts.nics[nic].to_gpu_bytes += bytes;
  if (is_payload && (region.access & IBV_ACCESS_RELAXED_ORDERING) == 0) state().counts.strictly_ordered_bytes += bytes;
  if (region.on_gpu && state().settings.holds_gpu_writes) {
    state().nics[nic].unflushed.emplace_back(to, std::string(static_cast<const char*>(data), bytes));
  } else if (state().settings.real_gpu) {
    must(must(memory::devices().open(0))->copy(to, data, bytes));
  } else if (!is_payload || state().settings.moves_payloads) {
    std::memcpy(to, data, bytes);
  }
}

ibv_wc_status carry_out(const Packet& packet, QueuePair* from) {
  QueuePair* const to = find_pair(packet.to_pair);
  const bool listens = to != nullptr && (to->state == IBV_QPS_RTR || to->state == IBV_QPS_RTS);
  if (!listens || to->remote_pair != packet.from_pair || to->receive_psn != packet.psn) return IBV_WC_RETRY_EXC_ERR;
  const auto& [address, key] = packet.request.wr.rdma;
  const auto& [local_address, bytes, local_key] = packet.local;
  const bool read = packet.request.opcode == IBV_WR_RDMA_READ;
  const MemoryRegion* const there =
      find_region(*to, key, address, bytes, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
  if (there == nullptr) return IBV_WC_REM_ACCESS_ERR;
  const MemoryRegion* const here =
      from != nullptr ? find_region(*from, local_key, local_address, bytes, read ? IBV_ACCESS_LOCAL_WRITE : 0)
                      : nullptr;
  if (read && here != nullptr) store(*here, local_address, fetch(*there, address, bytes), bytes);
  if (read) return IBV_WC_SUCCESS;

  store(*there, address,
        packet.held_bytes.empty() ? fetch(*here, local_address, bytes)
                                  : static_cast<const void*>(packet.held_bytes.data()),
        bytes);
  if (packet.request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return IBV_WC_SUCCESS;
  if (to->receives.empty()) {
    misuse("immediate data comes with no receive posted");
    return IBV_WC_RNR_RETRY_EXC_ERR;
  }
  ibv_wc arrival{.wr_id = to->receives.front(), .opcode = IBV_WC_RECV_RDMA_WITH_IMM};
  arrival.imm_data = packet.request.imm_data;
  to->receives.pop_front();
  push(to->recv_cq, {arrival});
  return IBV_WC_SUCCESS;
}

int post_one(QueuePair& pair, const ibv_send_wr& request) {
  if (++pair.unreaped > pair.capacity.max_send_wr) return misuse("a send queue overflows");
  if (request.num_sge != 1 || (request.send_flags & IBV_SEND_INLINE) != 0)
    return misuse("a request is inline, or in parts");
  Packet packet{pair.qp_num, pair.remote_pair, pair.send_psn, request, *request.sg_list};
  const bool read = request.opcode == IBV_WR_RDMA_READ;
  const auto& [address, bytes, key] = packet.local;
  const MemoryRegion* const here = find_region(pair, key, address, bytes, read ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (here == nullptr) return misuse("a request's own memory is not registered for it");

  const int nic = pair.owner().nic;
  if (bytes >= kLeastPayloadBytes) {
    VerbsDouble::Counts& counts = state().counts;
    counts.work_requests++;
    counts.completions += (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    counts.queue_pairs_used += std::exchange(pair.used, true) ? 0 : 1;
    (read ? counts.nics[nic].read_bytes : counts.nics[nic].written_bytes) += bytes;
  }
  if (state().settings.isolated && pair.remote_nic != nic) return 0;
  const int faulty = state().nics[nic].fault != Fault::none ? nic : pair.remote_nic;
  const Fault fault = state().nics[faulty].fault;
  if (pair.state == IBV_QPS_ERR || fault == Fault::failing) {
    complete(&pair, request, pair.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
  } else if (fault == Fault::none) {
    complete(&pair, request, carry_out(packet, &pair));
  } else {
    if (!read) packet.held_bytes.assign(reinterpret_cast<const char*>(fetch(*here, address, bytes)), bytes);
    state().nics[faulty].held.push_back(std::move(packet));
  }
  return 0;
}

}  // namespace

void deliver(const Packet& packet) {
  QueuePair* from = find_pair(packet.from_pair);
  if (from != nullptr && from->state == IBV_QPS_ERR) from = nullptr;
  complete(from, packet.request, carry_out(packet, from));
}

ibv_cq* create_cq(ibv_context* context, int entries, void* /*user*/, ibv_comp_channel* /*channel*/, int /*vector*/) {
  auto* const queue = new CompletionQueue();
  queue->context = context;
  queue->cqe = entries;
  return queue;
}

int destroy_cq(ibv_cq* queue) {
  const std::lock_guard lock(state().mutex);
  for (const auto& [number, pair] : state().pairs) {
    if (pair->send_cq == queue) return misuse("a completion queue is destroyed before its queue pair");
  }
  delete static_cast<CompletionQueue*>(queue);
  return 0;
}

ibv_qp* create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const std::lock_guard lock(state().mutex);
  const Context& context = *static_cast<Context*>(domain->context);
  int& in_use = state().nics[context.nic].queue_pairs[context.machine];
  if (in_use == state().settings.queue_pairs) {
    errno = ENOMEM;
    return nullptr;
  }
  in_use++;
  int& most = state().counts.nics[context.nic].most_queue_pairs;
  if (context.machine == 0) most = std::max(most, in_use);
  state().counts.queue_pairs_made++;
  auto* const pair = new QueuePair();
  pair->context = domain->context;
  pair->pd = domain;
  pair->send_cq = wanted->send_cq;
  pair->recv_cq = wanted->recv_cq;
  pair->capacity = wanted->cap;
  pair->qp_num = ++state().last_number;
  return state().pairs[pair->qp_num] = pair;
}

int modify_qp(ibv_qp* pair, ibv_qp_attr* change, int /*mask*/) {
  const std::lock_guard lock(state().mutex);
  auto& own = *static_cast<QueuePair*>(pair);
  if (state().nics[own.owner().nic].fault == Fault::removed) return EIO;
  if (change->qp_state != IBV_QPS_ERR && change->qp_state != own.state + 1) return misuse("a queue pair skips a state");
  own.state = change->qp_state;
  if (own.state == IBV_QPS_INIT) state().path.partition_index = change->pkey_index;
  if (own.state == IBV_QPS_RTS) own.send_psn = change->sq_psn;
  if (own.state != IBV_QPS_RTR) return 0;
  const ibv_ah_attr& path = change->ah_attr;
  if (state().settings.roce && path.is_global == 0) return misuse("a path on RoCE has no GIDs");
  own.remote_nic = (state().settings.roce ? path.grh.dgid.raw[15] : path.dlid) - 1;
  own.remote_pair = change->dest_qp_num;
  own.receive_psn = change->rq_psn;
  state().path = {path.is_global != 0 ? path.grh.sgid_index : -1, path.grh.traffic_class, path.sl,
                  state().path.partition_index};
  return 0;
}

int destroy_qp(ibv_qp* pair) {
  const std::lock_guard lock(state().mutex);
  const std::unique_ptr<QueuePair> own(static_cast<QueuePair*>(pair));
  Nic& nic = state().nics[own->owner().nic];
  nic.queue_pairs[own->owner().machine]--;
  state().pairs.erase(pair->qp_num);
  // Destroying a queue pair takes a round trip to the NIC, which its earlier writes do not outlast.
  for (const auto& [to, data] : std::exchange(nic.unflushed, {})) std::memcpy(to, data.data(), data.size());
  return nic.fault == Fault::removed ? EIO : 0;
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** /*refused*/) {
  const std::lock_guard lock(state().mutex);
  if (pair->state != IBV_QPS_RTS && pair->state != IBV_QPS_ERR) return misuse("a queue pair sends before it is ready");
  const std::uint64_t before = state().counts.work_requests;
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
    if (const int error = post_one(*static_cast<QueuePair*>(pair), *request)) return error;
  }
  state().counts.posts += state().counts.work_requests > before ? 1 : 0;
  return 0;
}

int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** /*refused*/) {
  const std::lock_guard lock(state().mutex);
  auto& own = *static_cast<QueuePair*>(pair);
  for (const ibv_recv_wr* request = first; request != nullptr; request = request->next)
    own.receives.push_back(request->wr_id);
  return own.state == IBV_QPS_RESET || own.receives.size() > own.capacity.max_recv_wr ? misuse("a receive has no room")
                                                                                      : 0;
}

int poll_cq(ibv_cq* queue, int most, ibv_wc* completions) {
  const std::lock_guard lock(state().mutex);
  auto& entries = static_cast<CompletionQueue*>(queue)->entries;
  int count = 0;
  for (; count < most && !entries.empty(); entries.pop_front()) {
    completions[count++] = entries.front().completion;
    if (QueuePair* const pair = find_pair(entries.front().completion.qp_num)) pair->unreaped -= entries.front().frees;
  }
  return count;
}

}  // namespace railyard::test::verbs
