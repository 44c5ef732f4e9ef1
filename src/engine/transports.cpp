#include "engine/transports.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "transport/rdma/ports.h"

namespace railyard::engine {

Status Transports::open(const Settings& settings, transport::Options options) {
  options.forced = settings.transport != "auto";
  options.tx_bindings = settings.tx_bindings;
  options.rx_bindings = settings.rx_bindings;
  options.rdma = survey_ =
      std::make_shared<const transport::rdma::Survey>(transport::rdma::Survey::take(settings.rails, options.forced));
  for (const transport::Kind& kind : transport::kinds()) {
    Entry& entry = entries_.emplace_back(Entry{std::string(kind.name)});
    const bool wanted = entry.wanted =
        options.forced ? kind.name == settings.transport : !settings.encrypt || kind.keeps_payloads_private;
    if (!wanted) {
      entry.why_not = options.forced ? fmt::format("{} was asked for", settings.transport)
                                     : "it cannot encrypt, which this side asks for";
    }
    if (kind.along_links != nullptr) link_tier_ = entries_.size() - 1;
    if (!wanted && kind.along_links == nullptr) continue;
    auto opened = kind.open(options);
    if (opened) {
      entry.transport = *std::move(opened);
      continue;
    }
    if (options.forced) return with_context(fmt::format("the {} transport cannot be used", kind.name), opened.error());
    entry.why_not = opened.error().message;
    log(opened.error().code == Code::unavailable ? LogLevel::debug : LogLevel::warning,
        "the {} transport cannot be used, so a slower one is: {}", kind.name, entry.why_not);
  }
  return {};
}

void Transports::close() {
  std::vector<std::unique_ptr<transport::Transport>> closing;
  const std::unique_lock lock(mutex_);
  for (Entry& entry : entries_) closing.push_back(std::move(entry.transport));
}

std::vector<wire::Offer> Transports::offers() const {
  const std::shared_lock lock(mutex_);
  std::vector<wire::Offer> offers;
  for (const Entry& entry : entries_) {
    if (entry.transport && entry.why_not.empty()) offers.push_back({entry.name, entry.transport->offer()});
  }
  return offers;
}

Status Transports::prepare_device(int device) const {
  const std::shared_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.transport) RY_TRY(entry.transport->prepare_device(device));
  }
  return {};
}

void Transports::revoked(const memory::Grant& grant) const {
  const std::shared_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.transport) entry.transport->revoked(grant);
  }
}

void Transports::registered(const std::shared_ptr<memory::Grant>& region) const {
  const std::shared_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.transport) entry.transport->registered(region);
  }
}

bool Transports::take_shortage() const {
  const std::shared_lock lock(mutex_);
  return std::ranges::count_if(
             entries_, [](const Entry& entry) { return entry.transport && entry.transport->take_shortage(); }) > 0;
}

std::vector<RdmaPortUse> Transports::rdma_ports() const {
  const std::shared_lock lock(mutex_);
  std::map<std::string, RdmaPortUse> tried;
  for (const Entry& entry : entries_) {
    for (RdmaPortUse& use : entry.transport ? entry.transport->ports() : std::vector<RdmaPortUse>()) {
      if (use.reason.empty()) use.transport = entry.name;
      tried[use.name] = use;
    }
  }
  std::vector<RdmaPortUse> all;
  for (const transport::rdma::SurveyedPort& port : survey_->ports) {
    const Entry& own = *std::ranges::find(entries_, port.is_efa() ? "fabric" : "verbs", &Entry::name);
    RdmaPortUse use{.name = port.name, .reason = port.left_out, .by_design = port.by_design || !own.wanted};
    if (const auto found = tried.find(port.name); found != tried.end()) {
      use = found->second;
    } else if (port.left_out.empty()) {
      use.reason = own.why_not.empty() ? "it is " + port.port.state : own.why_not;
      use.by_design = !own.wanted;
    }
    use.active = port.active();
    all.push_back(std::move(use));
  }
  return all;
}

}  // namespace railyard::engine
