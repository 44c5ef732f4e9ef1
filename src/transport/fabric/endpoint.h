// An endpoint on libfabric. No provider promises an order, so each operation has a completion of its own, and a
// request's signal is posted once all its other writes have completed.
#pragma once

#include <rdma/fi_endpoint.h>

#include <list>

#include "transport/fabric/domain.h"
#include "transport/fabric/signal_board.h"
#include "transport/rdma/endpoint.h"

namespace railyard::transport::fabric {

class Endpoint final : public rdma::Endpoint {
 public:
  /// Code::limit if the device has no more queue pairs.
  static Result<std::unique_ptr<Endpoint>> open(const Domain& domain);
  explicit Endpoint(const Domain& domain) : domain_(domain) {}

  /// False if the provider would move GPU memory with blocking copies of its own.
  bool peer_to_peer() const { return peer_to_peer_; }

  const std::string& address() const override { return address_; }
  Status connect(std::string_view address) override;
  std::size_t max_operation_bytes() const override { return domain_.info().ep_attr->max_msg_size; }
  void submit(rdma::Request request) override;
  /// It also lets the provider make progress.
  Result<const Events*> poll() override;
  bool close() override;

 private:
  struct Pending {
    rdma::Request request;
    std::size_t steps;  // its operations, and its word on the peer's board if it has one
    std::size_t posted = 0;
    std::size_t completed = 0;
  };
  struct Context {
    fi_context2 providers;  // first, since the provider takes the address for its own
    std::list<Pending>::iterator pending;
  };

  Status open_queues(const fi_info& info);
  Status open_board();
  void forbid_shortcuts();
  Status post_pending();
  Result<bool> post_step(std::list<Pending>::iterator pending, bool signals);
  Error read_failure();

  const Domain& domain_;
  std::list<Pending> pending_;
  std::vector<Context> contexts_;
  std::vector<Context*> free_;
  std::optional<SignalBoard> board_;
  rdma::Window peer_board_;
  Object<fid_av> addresses_;
  Object<fid_cq> completions_;
  Object<fid_ep> endpoint_;
  std::string address_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  bool peer_to_peer_ = true;
  Events events_;
};

}  // namespace railyard::transport::fabric
