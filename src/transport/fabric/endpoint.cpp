#include "transport/fabric/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/error.h"
#include "transport/rdma/locked_memory.h"

namespace railyard::transport::fabric {
namespace {

constexpr std::size_t kQueueDepth = 512;
constexpr std::size_t kLongestChain = 16;
// No provider guards against an overrun. This holds all of this side's operations and a window of the peer's signals.
constexpr std::size_t kCompletionEntries = 4 * kQueueDepth;

// FI_OPT_CUDA_API_PERMITTED and FI_OPT_SHARED_MEMORY_PERMITTED, which older headers lack.
constexpr int kCudaCallsOption = 10;
constexpr int kSharedMemoryOption = 11;

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::open(const Domain& domain) {
  const Info info(library().dupinfo(&domain.info()));
  RY_ASSERT(info != nullptr);
  info->tx_attr->size = std::min(info->tx_attr->size, kQueueDepth);
  info->rx_attr->size = std::min(info->rx_attr->size, kQueueDepth);
  info->tx_attr->op_flags = 0;

  auto self = std::make_unique<Endpoint>(domain);
  self->contexts_.resize(info->tx_attr->size);
  for (Context& context : self->contexts_) self->free_.push_back(&context);
  Status status = open_object(self->endpoint_, "fi_endpoint",
                              [&](fid_ep** made) { return fi_endpoint(domain.get(), info.get(), made, nullptr); });
  if (status) status = self->open_queues(*info);
  if (status && domain.provider().polled_signals) RY_TRY(self->open_board());
  if (status) return self;
  Error error = with_context(fmt::format("{} cannot open an endpoint", domain.name()), status.error());
  if (!domain.provider().hardware) return error;
  // The device has run out of queue pairs, which it reports with various error numbers. The rail is not at fault.
  error.code = Code::limit;
  return rdma::with_locked_memory_advice(std::move(error));
}

Status Endpoint::open_queues(const fi_info& info) {
  fi_av_attr table{.type = info.domain_attr->av_type == FI_AV_MAP ? FI_AV_MAP : FI_AV_TABLE, .count = 1};
  fi_cq_attr queue{.size = kCompletionEntries, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};
  RY_TRY(open_object(addresses_, "fi_av_open",
                     [&](fid_av** made) { return fi_av_open(domain_.get(), &table, made, nullptr); }));
  RY_TRY(open_object(completions_, "fi_cq_open",
                     [&](fid_cq** made) { return fi_cq_open(domain_.get(), &queue, made, nullptr); }));
  RY_TRY(check(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0), "fi_ep_bind"));
  RY_TRY(check(fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind"));
  if (domain_.provider().takes_shortcuts) forbid_shortcuts();
  RY_TRY(check(fi_enable(endpoint_.get()), "fi_enable"));

  std::size_t length = 256;
  address_.resize(length);
  RY_TRY(check(fi_getname(&endpoint_->fid, address_.data(), &length), "fi_getname"));
  address_.resize(length);
  return {};
}

// The peer finds the board at the end of the address.
Status Endpoint::open_board() {
  RY_ASSIGN(auto words, rdma::OwnBuffer::make(domain_, SignalBoard::kBytes, {.remote_write = true}));
  const rdma::Window own = board_.emplace(std::move(words)).words().window();
  address_.append(reinterpret_cast<const char*>(&own), sizeof own);
  return {};
}

// A library that does not know an option refuses it in another way, and that does no harm.
void Endpoint::forbid_shortcuts() {
  const bool permitted = false;
  const auto forbid = [&](int option) {
    return fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, option, &permitted, sizeof permitted);
  };
  forbid(kSharedMemoryOption);
  if (domain_.traits().takes_gpu_memory) peer_to_peer_ = forbid(kCudaCallsOption) != -FI_EOPNOTSUPP;
}

Status Endpoint::connect(std::string_view address) {
  if (address.size() != address_.size()) return fail(Code::unreachable, "the peer's NIC has another kind of address");
  if (board_)
    address.copy(reinterpret_cast<char*>(&peer_board_), sizeof peer_board_, address.size() - sizeof peer_board_);
  const std::string aligned(address);
  if (fi_av_insert(addresses_.get(), aligned.data(), 1, &peer_, 0, nullptr) == 1) return {};
  return fail(Code::unreachable, "{} cannot reach the address of the peer's NIC", domain_.name());
}

void Endpoint::submit(rdma::Request request) {
  const std::size_t steps = request.operations.size() + (request.signal && board_ ? 1 : 0);
  pending_.push_back({std::move(request), steps});
}

Status Endpoint::post_pending() {
  for (auto pending = pending_.begin(); pending != pending_.end(); ++pending) {
    for (; pending->posted < pending->steps; pending->posted++) {
      const bool signals = pending->request.signal && pending->posted + 1 == pending->steps;
      if (signals && pending->completed < pending->posted) break;
      RY_ASSIGN(const bool posted, post_step(pending, signals));
      if (!posted) return {};
      events_.posted = true;
    }
  }
  return {};
}

// False if there is no room now.
Result<bool> Endpoint::post_step(std::list<Pending>::iterator pending, bool signals) {
  if (free_.empty()) return false;
  const rdma::Request& request = pending->request;
  const std::uint32_t signal = signals ? request.signal.value() : 0;
  const bool on_board = signals && board_;
  rdma::Operation operation = on_board ? rdma::Operation{board_->stage(signal), board_->words().descriptor(),
                                                         peer_board_.address + board_->staged_offset(), peer_board_.key,
                                                         SignalBoard::kWordBytes}
                                       : request.operations[pending->posted];
  free_.back()->pending = pending;
  const iovec here{operation.local, operation.bytes};
  const fi_rma_iov there{operation.remote, operation.bytes, operation.key};
  const fi_msg_rma message{&here, &operation.descriptor, 1, peer_, &there, 1, free_.back(), on_board ? 0 : signal};
  std::uint64_t flags = FI_COMPLETION;
  if (!request.read && !signals) flags |= FI_DELIVERY_COMPLETE;
  if (signals && !on_board) flags |= FI_REMOTE_CQ_DATA;
  // The provider may put off telling the NIC until the last of a chain, so one must follow that has room.
  const bool followed = pending->posted + (request.signal ? 2 : 1) < pending->steps && free_.size() > 1;
  if (domain_.provider().hardware && followed && (pending->posted + 1) % kLongestChain != 0) flags |= FI_MORE;
  const ssize_t result =
      request.read ? fi_readmsg(endpoint_.get(), &message, flags) : fi_writemsg(endpoint_.get(), &message, flags);
  if (result == -FI_EAGAIN) return false;
  RY_TRY(check(result, "cannot post an operation"));
  free_.pop_back();
  if (on_board) board_->advance();
  return true;
}

Result<const Endpoint::Events*> Endpoint::poll() {
  events_.clear();
  RY_TRY(post_pending());
  std::array<fi_cq_data_entry, 64> entries;
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  while (board_) {
    const std::optional<std::uint32_t> signal = board_->take();
    if (!signal) break;
    events_.signals.push_back(*signal);
  }
  if (count == -FI_EAGAIN) return &events_;
  if (count == -FI_EAVAIL) return read_failure();
  RY_TRY(check(count, "cannot read completions"));
  for (const fi_cq_data_entry& entry : std::span(entries).first(count)) {
    if ((entry.flags & (FI_WRITE | FI_READ)) != 0) {
      free_.push_back(static_cast<Context*>(entry.op_context));
      events_.acknowledged = true;
      const auto pending = free_.back()->pending;
      if (++pending->completed < pending->steps) continue;
      events_.completed.push_back(pending->request.tag);
      pending_.erase(pending);
    } else if ((entry.flags & FI_REMOTE_CQ_DATA) != 0) {
      events_.signals.push_back(static_cast<std::uint32_t>(entry.data));
    }
  }
  return &events_;
}

Error Endpoint::read_failure() {
  Padded<fi_cq_err_entry> entry;
  const bool known = fi_cq_readerr(completions_.get(), &entry.value, 0) == 1;
  return fail(Code::unreachable, "an operation failed: {} (the provider's code is {})",
              library().strerror(known ? entry.value.err : FI_EOTHER), entry.value.prov_errno);
}

bool Endpoint::close() {
  if (!endpoint_ || fi_close(&endpoint_.release()->fid) == 0) return true;
  // The provider may write to these yet.
  static auto* const abandoned = new std::vector<std::vector<Context>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  abandoned->push_back(std::move(contexts_));
  return false;
}

}  // namespace railyard::transport::fabric
