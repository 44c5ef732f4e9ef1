#include "transport/rdma/rdma.h"

#include "base/error.h"
#include "base/log.h"
#include "transport/rdma/channel_end.h"
#include "transport/rdma/pairing.h"
#include "wire/handshake.h"

namespace railyard::transport::rdma {
namespace {

// With the most ports, this keeps the offer within its limit.
constexpr std::size_t kMostOfferedGpus = 64;

// The two offers as they stood when the rails were paired.
struct Offers {
  Offer own;
  Offer peer;
};

struct RdmaRail {
  Nic& nic;
  PortPair pair;  // this side's port first
  std::shared_ptr<const Offers> offers;

  const OfferedPort& remote() const { return offers->peer.ports[pair.second]; }
};

// Keeps the place of a port that could not be opened, so that the others pair as they would with it.
class UnopenedPort final : public Domain {
 public:
  UnopenedPort(std::string name, Error why)
      : Domain({.name = std::move(name), .device_queue_pairs = SIZE_MAX / 2}), why_(std::move(why)) {}

  const Error& why() const { return why_; }
  Result<Registration> register_memory(const MemoryRange& /*range*/, Rights /*rights*/) const override { return why_; }
  Result<std::unique_ptr<Endpoint>> open_endpoint(std::size_t /*queue_pairs*/) const override { return why_; }
  Status check_gpu_direct() const override { return why_; }

 private:
  Error why_;
};

const UnopenedPort* as_unopened(const Domain& domain) { return dynamic_cast<const UnopenedPort*>(&domain); }

class Rdma final : public Transport {
 public:
  Rdma(const Options& options, std::string library, std::vector<std::unique_ptr<Domain>> domains)
      : incarnation_(options.incarnation),
        keys_(options.keys),
        chunk_bytes_(options.chunk_bytes),
        survey_(options.rdma),
        gpu_slots_(options.gpu_slots),
        warnings_(domains.front()->traits().hardware ? LogLevel::warning : LogLevel::info),
        offer_{std::move(library)} {
    for (auto& domain : domains) {
      const DomainTraits& traits = domain->traits();
      const SurveyedPort* const port = ports_.emplace_back(survey_->find(traits.name));
      offer_.ports.push_back({traits.name, traits.subnet, port != nullptr ? port->port.link_layer : "",
                              (port == nullptr || port->active()) && as_unopened(*domain) == nullptr,
                              traits.takes_gpu_memory});
      nics_.push_back(std::make_unique<Nic>(std::move(domain), warnings_));
      nics_.back()->allow_queue_pairs(basic_queue_pair_share(survey_->machine));
    }
  }

  std::string offer() const override { return wire::encode(current_offer()); }

  Result<std::vector<Rail>> pair(const Counterpart& counterpart) override {
    auto theirs = wire::decode<Offer>(counterpart.offer);
    if (!theirs || theirs->ports.empty() || theirs->ports.size() > kMostPorts ||
        theirs->gpus.size() > kMostOfferedGpus) {
      return fail(Code::protocol, "the peer's offer is malformed");
    }
    const auto offers = std::make_shared<const Offers>(Offers{current_offer(), *std::move(theirs)});
    const auto& [own, peer] = *offers;
    if (peer.library != own.library) {
      return fail(Code::unavailable, "it runs on {} here and on {} at the peer", own.library, printable(peer.library));
    }
    const bool leads = incarnation_ <= counterpart.incarnation;
    std::vector<Rail> rails;
    for (PortPair pair : pair_offers(leads ? own : peer, leads ? peer : own, counterpart.same_network)) {
      const std::uint64_t name = wire::fingerprint(fmt::format("{} {} {}", own.library, pair.first, pair.second));
      if (!leads) std::swap(pair.first, pair.second);
      const auto rail = std::make_shared<RdmaRail>(RdmaRail{*nics_[pair.first], pair, offers});
      rails.push_back({name, rail->nic.domain().name(), printable(rail->remote().name), capabilities(*rail), rail});
    }
    if (!rails.empty()) return rails;
    return fail(Code::unavailable, "none of its ports pairs with one of the peer: they are {} here and {} there",
                own.ports.front().link_layer, printable(peer.ports.front().link_layer));
  }

  // A read that either side would have to copy is left to the peer, as a write.
  bool reaches(const Rail& rail, const schedule::Path& path) const override {
    if (!path.pull) return true;
    const RdmaRail& own = state(rail);
    const OfferedGpu* const there = own.offers->peer.find_gpu(path.remote_device);
    const bool direct_there = there != nullptr ? has_port(there->direct, own.pair.second)
                                               : path.remote_device == kHost || own.remote().takes_gpu_memory;
    return !path.small_blocks && own.nic.domain().traits().can_read && own.nic.check_reach(path.local_device) &&
           direct_there;
  }

  schedule::Reach weigh(const Rail& rail, const schedule::Path& path, int local_rank) const override {
    const RdmaRail& own = state(rail);
    return weigh_pair(own.offers->own, own.offers->peer, own.pair, path, local_rank);
  }

  Result<std::unique_ptr<Sender>> make_sender(ChannelSetup setup) override {
    return rdma::make_sender({state(setup.rail).nic, state(setup.rail).remote().takes_gpu_memory, chunk_bytes_});
  }
  Result<std::unique_ptr<Receiver>> make_receiver(ChannelSetup setup) override {
    return rdma::make_receiver(state(setup.rail).nic, keys_);
  }

  std::string method(const Rail& rail) const override {
    const std::string why = state(rail).nic.why_copying();
    return why.empty() ? why : "copying some memory on its way: " + why;
  }

  Status prepare_device(int ordinal) override {
    RY_ASSIGN(const std::string address, memory::devices().pci_address(ordinal));
    const GpuPlace place = place_gpu(survey_->machine, address, ports_);
    OfferedGpu gpu{ordinal, place.near, 0, place.has_headroom};
    for (std::size_t i = 0; i < nics_.size(); i++) {
      if (has_port(place.near, i)) nics_[i]->allow_queue_pairs(near_queue_pair_share(place, i));
      const Status direct = try_port(ordinal, place, i);
      if (direct) gpu.direct |= only_port(i);
      if (!direct && has_port(place.near, i)) nics_[i]->warn_of_staging(ordinal, direct.error());
    }
    // A GPU that is too full for them gets by with slots on the host.
    if (const auto pools = gpu.direct != 0 ? gpu_slots_(ordinal) : Options::GpuSlots(); !pools.empty()) {
      for (std::size_t i = 0; i < nics_.size(); i++) {
        if (has_port(gpu.direct, i)) nics_[i]->add_gpu_slots(ordinal, pools);
      }
    }
    const std::lock_guard lock(mutex_);
    if (offer_.gpus.size() < kMostOfferedGpus && offer_.find_gpu(ordinal) == nullptr) offer_.gpus.push_back(gpu);
    return {};
  }

  // Host memory waits for its first transfer, since registering pins every page, and it may never cross a NIC.
  void registered(const std::shared_ptr<memory::Grant>& region) override {
    if (region->layout().device() == kHost || region->bytes() == 0) return;
    const Offer own = current_offer();
    const OfferedGpu* const gpu = own.find_gpu(region->layout().device());
    for (std::size_t i = 0; gpu != nullptr && i < nics_.size(); i++) {
      if (has_port(gpu->near & gpu->direct, i)) nics_[i]->registry().register_ahead(region);
    }
  }

  void revoked(const memory::Grant& grant) override {
    if (grant.layout().single_use()) return;
    for (const auto& nic : nics_) nic->registry().revoked(grant);
  }

  bool take_shortage() override {
    return std::ranges::count_if(nics_, [](const auto& nic) { return nic->take_refusal(); }) > 0;
  }

  std::vector<RdmaPortUse> ports() const override {
    std::vector<RdmaPortUse> uses;
    const Offer own = current_offer();
    for (std::size_t i = 0; i < nics_.size(); i++) {
      RdmaPortUse& use = uses.emplace_back(RdmaPortUse{.name = own.ports[i].name});
      if (const UnopenedPort* const unopened = as_unopened(nics_[i]->domain())) {
        use.reason = unopened->why().message;
        continue;
      }
      for (const OfferedGpu& gpu : own.gpus) {
        const Status direct = nics_[i]->check_reach(gpu.ordinal);
        use.gpus.push_back({gpu.ordinal, direct.ok(), has_port(gpu.near, i), direct ? "" : direct.error().message});
      }
    }
    return uses;
  }

 private:
  static const RdmaRail& state(const Rail& rail) { return *static_cast<const RdmaRail*>(rail.state.get()); }

  // One channel fills an RDMA NIC, and each costs locked memory.
  static Capabilities capabilities(const RdmaRail& rail) {
    const DomainTraits& traits = rail.nic.domain().traits();
    return {.direct_device = traits.takes_gpu_memory,
            .max_blocks = wire::kMaxChunkExtents,
            .least_block_bytes = traits.least_block_bytes,
            .receiver_copies = true,
            .window_chunks = kWindowChunks,
            .channels = 1,
            .fails_unnoticed = true,
            .has_queue_pairs = true,
            .secondary = rail.pair.kind != PortPair::Kind::straight,
            .unproved = rail.pair.unproved,
            .open_timeout = std::chrono::seconds(4)};
  }

  Offer current_offer() const {
    const std::lock_guard lock(mutex_);
    return offer_;
  }

  Status try_port(int ordinal, const GpuPlace& place, std::size_t index) {
    Nic& nic = *nics_[index];
    const std::optional<Distance> distance = place.distances[index];
    if (has_port(place.direct, index)) {
      if (distance && *distance <= Distance::pxb) nic.registry().map_by_pcie(ordinal);
      return nic.try_gpu(ordinal);
    }
    const Error too_far = fail(Code::unavailable, "{} is too far from GPU {} for GPUDirect RDMA ({})",
                               nic.domain().name(), ordinal, distance ? to_string(*distance) : "its place is unknown");
    nic.stop_reaching(ordinal, too_far);
    return too_far;
  }

  std::uint64_t incarnation_;
  const memory::KeyTable& keys_;
  std::size_t chunk_bytes_;
  std::shared_ptr<const Survey> survey_;
  std::function<Options::GpuSlots(int)> gpu_slots_;
  Warnings warnings_;
  std::vector<const SurveyedPort*> ports_;  // null where the topology does not list one
  std::vector<std::unique_ptr<Nic>> nics_;
  mutable std::mutex mutex_;
  Offer offer_;
};

}  // namespace

Result<std::unique_ptr<Transport>> open(const Options& options, std::string library,
                                        const std::vector<Candidate>& candidates) {
  std::vector<std::unique_ptr<Domain>> domains;
  std::vector<Error> failures;
  std::size_t opened = 0;
  for (const Candidate& candidate : candidates) {
    const bool has_place = domains.size() < kMostPorts;
    auto domain = has_place ? candidate.open() : fail(Code::limit, "an engine uses at most {} ports", kMostPorts);
    opened += domain ? 1 : 0;
    const SurveyedPort* const port = options.rdma->find(candidate.name);
    if (!domain && (port == nullptr || port->active())) {
      failures.push_back(with_context(fmt::format("the RDMA port {} goes unused", candidate.name), domain.error()));
    }
    if (!has_place) continue;
    domains.push_back(
        domain ? *std::move(domain)
               : std::make_unique<UnopenedPort>(candidate.name, Error{Code::unreachable, domain.error().message}));
  }
  if (opened == 0) return failures.empty() ? fail(Code::unavailable, "every port is down") : failures.front();
  for (const Error& failure : failures) log(LogLevel::warning, "{}", failure.message);
  log(LogLevel::info, "RDMA runs on {} with {} ports", library, opened);
  return std::unique_ptr<Transport>(std::make_unique<Rdma>(options, std::move(library), std::move(domains)));
}

}  // namespace railyard::transport::rdma
