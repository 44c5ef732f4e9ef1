#include "tools/mesh/analysis.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "tools/bench/nic_checks.h"
#include "tools/doctor/remote/checks.h"
#include "tools/mesh/rail_grid.h"

namespace railyard::bench {
namespace {

constexpr std::size_t kMostPairsNamed = 20;
/// Where more nodes have the same fault on one rail, it is given once.
constexpr std::size_t kMostNodesApart = 3;

constexpr std::array<const char*, 2> kDirections = {"sends", "receives"};

std::string describe_dead(const std::string& rail, const std::string& reason) {
  return "rail " + rail + " carries nothing" + (reason.empty() ? "" : " (" + reason + ")");
}

/// One node's rates in one direction.
struct Flow {
  std::vector<double> rates;
  std::map<std::string, std::vector<double>> rails;

  double rate() const { return upper_quartile(rates); }
  /// Zero for a rail that it lacks.
  double rail_rate(const std::string& name) const { return rails.contains(name) ? upper_quartile(rails.at(name)) : 0; }
};

struct NodeRecord {
  std::array<Flow, 2> flows;
  std::size_t pairs = 0;
  std::string error;
  bool lost = false;
  bool blamed = false;
  bool proven = false;  ///< It is blamed for something that another measurement would not change.
};

class MeshJudge {
 public:
  MeshJudge(const Run& run, const Spec& spec)
      : run_(run), spec_(spec), nodes_(run.nodes.size()), grid_(make_rail_grid(run)), usual_(usual_gbytes_per_s(run)) {
    for (const PairResult& pair : run.pairs) {
      if (pair.lost) {
        nodes_[*pair.lost].lost = true;
        continue;
      }
      record(nodes_[pair.from], 0, pair.outcome);
      record(nodes_[pair.to], 1, pair.outcome);
    }
    find_usual_rail_rates();
    judge_presence();
    judge_broken_rails();
    judge_rails();
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) judge_rate(rank);
    judge_against_spec();
    judge_pairs();
    judge_nics();
  }

  std::vector<std::size_t> suspects() const {
    constexpr std::size_t kPairsForEachAccused = 6;
    std::vector<std::size_t> taken(nodes_.size());
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < run_.pairs.size(); ++i) {
      const auto& [from, to, outcome, lost] = run_.pairs[i];
      // A failure that comes twice is no accident, and wrong data never is.
      if (lost || (!outcome.ok() && (outcome.attempts > 1 || outcome.error.starts_with("wrong data")))) continue;
      bool wanted = wants_rail_retried(from, run_.pairs[i]) && taken[from] == 0;
      if (nodes_[from].blamed || nodes_[to].blamed) {
        const std::size_t accused = nodes_[from].blamed ? from : to;
        const bool proven = nodes_[from].proven || nodes_[to].proven;
        wanted |= !proven && taken[accused] < kPairsForEachAccused && (is_at_fault(outcome) || is_poor(outcome));
        if (wanted && accused == to) ++taken[to];
      } else {
        wanted |= is_at_fault(outcome) || (below_spec_throughout_ && taken[from] == 0);
      }
      wanted |= outcome.attempts == 1 && has_unexplained_small_packets(run_.pairs[i]);
      if (!wanted) continue;
      ++taken[from];
      found.push_back(i);
    }
    return found;
  }

  std::vector<Verdict> verdicts() && {
    const auto retried = std::count_if(run_.pairs.begin(), run_.pairs.end(),
                                       [](const PairResult& pair) { return pair.outcome.attempts > 1; });
    if (std::none_of(verdicts_.begin(), verdicts_.end(), [](const Verdict& verdict) { return verdict.fault; })) {
      verdicts_.push_back({"even", false,
                           fmt::format("all {} pairs measured reach {:.0f}% or more of the usual {}{}",
                                       run_.pairs.size(), 100 * kSlowShare, format_rate(usual_),
                                       retried > 0 ? fmt::format(", {} of them when measured again", retried) : "")});
    }
    return std::move(verdicts_);
  }

 private:
  static void record(NodeRecord& node, std::size_t direction, const Outcome& outcome) {
    ++node.pairs;
    if (!outcome.ok()) {
      if (node.error.empty()) node.error = outcome.error;
      return;
    }
    Flow& flow = node.flows[direction];
    flow.rates.push_back(outcome.gbytes_per_s);
    // Rails go by the sender's names: the nodes of a cluster name their NICs alike.
    for (const auto& [name, rate] : rail_rates(outcome)) flow.rails[name].push_back(rate);
  }

  void blame(std::size_t rank, const char* kind, const std::string& what, const std::string& rail = {}) {
    nodes_[rank].blamed = true;
    verdicts_.push_back({kind, true, run_.node_label(rank) + " " + what, rank, rail});
  }

  void judge_presence() {
    std::uint64_t most_gpus = 0;
    for (const Node& node : run_.nodes) most_gpus = std::max(most_gpus, node.gpus);
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) {
      const NodeRecord& node = nodes_[rank];
      const std::size_t fine = node.flows[0].rates.size() + node.flows[1].rates.size();
      if (!run_.nodes[rank].joined()) {
        blame(rank, "missing_node", "is missing: it never joined");
      } else if (node.lost) {
        failing_.insert(rank);
        blame(rank, "lost_node", "stopped answering during the run");
      } else if (node.pairs - fine > 2 && 2 * fine < node.pairs && usual_ > 0) {
        failing_.insert(rank);
        blame(rank, "failing_node",
              fmt::format("failed in {} of its {} pairs: {}", node.pairs - fine, node.pairs, node.error));
      } else if (run_.nodes[rank].gpus < most_gpus) {
        blame(rank, "missing_gpus", fmt::format("has {} GPUs, where others have {}", run_.nodes[rank].gpus, most_gpus));
        nodes_[rank].proven = true;
      }
    }
  }

  /// Blames each node whose rail of some name `is_faulty`; or where that is every node that has it, the rail alone.
  template <class IsFaulty, class Describe>
  void judge_each_rail(const char* kind, const char* everywhere, IsFaulty is_faulty, Describe describe) {
    std::map<std::string, std::vector<std::size_t>> faulty;
    std::map<std::string, std::size_t> owners;
    for (std::size_t rank = 0; rank < grid_.size(); ++rank) {
      if (failing_.contains(rank)) continue;
      for (const auto& [name, rail] : grid_[rank]) {
        ++owners[name];
        if (is_faulty(rail) && !accused_rails_.contains({rank, name})) faulty[name].push_back(rank);
      }
    }
    for (const auto& [name, ranks] : faulty) {
      for (const std::size_t rank : ranks) accused_rails_.emplace(rank, name);
      const std::string what = describe(name, grid_[ranks.front()].at(name));
      if (ranks.size() > 1 && ranks.size() == owners[name]) {
        verdicts_.push_back({kind, true, fmt::format("on every node, {}{}", what, everywhere), std::nullopt, name});
        continue;
      }
      for (const std::size_t rank : ranks) {
        nodes_[rank].blamed = true;
        if (ranks.size() > kMostNodesApart) continue;
        verdicts_.push_back({kind, true,
                             fmt::format("on {}, {}", run_.node_label(rank), describe(name, grid_[rank].at(name))),
                             rank, name});
      }
      if (ranks.size() <= kMostNodesApart) continue;
      verdicts_.push_back(
          {kind, true, fmt::format("on {}, {}", run_.nodes_label(ranks), what), std::nullopt, name, ranks});
    }
  }

  void judge_broken_rails() {
    using Rail = const RailRecord&;
    using Name = const std::string&;
    judge_each_rail(
        "small_mtu", "", [](Rail rail) { return rail.drops_large_packets(); },
        [](Name name, Rail rail) {
          return rail.mtu > 0 ? "rail " + name + " " + describe_small_mtu(rail.path_mtu, rail.mtu)
                              : describe_small_packets({.name = name, .reason = rail.reason});
        });
    judge_each_rail(
        "dead_rail", ": check its switch", [](Rail rail) { return rail.is_dead(); },
        [](Name name, Rail rail) { return describe_dead(name, rail.reason); });
    // Changed bytes may be the doing of either end, so a node is named only if most of its pairs saw some.
    judge_each_rail(
        "bad_chunks", "", [](Rail rail) { return 2 * rail.pairs_with_bad_chunks > rail.pairs(); },
        [](Name name, Rail rail) { return describe_bad_chunks(name, rail.bad_chunks); });
    for (const auto& [rank, name] : accused_rails_) {
      const RailRecord& rail = grid_[rank].at(name);
      nodes_[rank].proven |=
          nodes_[rank].blamed && (!rail.is_dead() || rail.drops_large_packets() || rail.failed_retries > 0);
    }
  }

  void judge_against_spec() {
    if (spec_.nodes > nodes_.size()) {
      verdicts_.push_back(
          {"below_spec", true,
           fmt::format("the job has {} nodes, and the spec asks for {}", nodes_.size(), spec_.nodes.value_or(0))});
    }
    const std::size_t before = verdicts_.size();
    const double rail_gbits = spec_.rail_gbits_per_s.value_or(0);
    judge_each_rail(
        "below_spec", "",
        [&](const RailRecord& rail) { return rail.pairs() > 0 && 8 * rail.gbytes_per_s() < rail_gbits; },
        [&](const std::string& name, const RailRecord& rail) {
          return "rail " + name + " " + describe_shortfall(rail.gbytes_per_s(), rail_gbits);
        });
    const double pair_gbits = spec_.pair_gbits_per_s.value_or(0);
    if (usual_ > 0 && 8 * usual_ < pair_gbits) {
      verdicts_.push_back({"below_spec", true, "the usual pair " + describe_shortfall(usual_, pair_gbits)});
    } else {
      for (std::size_t rank = 0; rank < nodes_.size(); ++rank) {
        const auto& [sending, receiving] = nodes_[rank].flows;
        const double rate = std::min(sending.rate(), receiving.rate());
        if (!nodes_[rank].blamed && rate > 0 && 8 * rate < pair_gbits)
          blame(rank, "below_spec", describe_shortfall(rate, pair_gbits));
      }
    }
    below_spec_throughout_ = std::any_of(verdicts_.begin() + static_cast<std::ptrdiff_t>(before), verdicts_.end(),
                                         [](const Verdict& verdict) { return !verdict.node && verdict.nodes.empty(); });
  }

  /// Whether the sender has a rail that has carried nothing so far, which this pair has not yet tried again.
  bool wants_rail_retried(std::size_t rank, const PairResult& pair) const {
    return std::any_of(pair.outcome.rails.begin(), pair.outcome.rails.end(), [&](const RailUse& use) {
      const auto rail = grid_[rank].find(use.name);
      return !use.alive.has_value() && rail != grid_[rank].end() && rail->second.is_idle() &&
             rail->second.failed_retries < 2 && !rail->second.drops_large_packets();
    });
  }

  bool is_accused(const PairResult& pair, const RailUse& rail) const {
    return accused_rails_.contains({pair.from, rail.name}) ||
           accused_rails_.contains({pair.to, rail.remote.empty() ? rail.name : rail.remote});
  }

  bool has_unexplained_small_packets(const PairResult& pair) const {
    return std::any_of(pair.outcome.rails.begin(), pair.outcome.rails.end(), [&](const RailUse& rail) {
      return pair.outcome.has_small_mtu(rail) && !is_accused(pair, rail);
    });
  }

  /// Whether it would be a fault of the pair, if neither node were blamed.
  bool is_at_fault(const Outcome& outcome) const {
    const auto is_missed = [&](const RailUse& rail) {
      return rail.bytes == 0 && rail.alive != true && usual_rails_.contains(rail.name);
    };
    return !outcome.ok() || outcome.gbytes_per_s < kSlowShare * usual_ ||
           std::any_of(outcome.rails.begin(), outcome.rails.end(), is_missed);
  }

  /// Whether it counts against a node that is blamed.
  bool is_poor(const Outcome& outcome) const {
    for (const auto& [name, rate] : rail_rates(outcome)) {
      if (8 * rate < spec_.rail_gbits_per_s.value_or(0)) return true;
      if (usual_rails_.contains(name) && rate < kSlowRailShare * usual_rails_.at(name)) return true;
    }
    return 8 * outcome.gbytes_per_s < spec_.pair_gbits_per_s.value_or(0);
  }

  /// Each rail's rate on the sound nodes, for the rails that carry a real share.
  void find_usual_rail_rates() {
    std::map<std::string, std::vector<double>> rates;
    std::size_t senders = 0;
    for (const NodeRecord& node : nodes_) {
      senders += node.flows[0].rates.empty() ? 0 : 1;
      for (const auto& [name, values] : node.flows[0].rails) rates[name].push_back(upper_quartile(values));
    }
    // Which rail a small transfer takes is a matter of chance.
    if (run_.size_bytes > 0 && !fills_rails({.size_bytes = run_.size_bytes}, rates.size())) return;
    for (const auto& [name, values] : rates) {
      if (2 * values.size() > senders) common_rails_[name] = upper_quartile(values);
    }
    for (const auto& [name, rate] : common_rails_) fastest_rail_ = std::max(fastest_rail_, rate);
    for (const auto& [name, rate] : common_rails_) {
      if (rate > 0 && rate >= 0.1 * fastest_rail_) usual_rails_[name] = rate;
    }
  }

  void judge_rails() {
    if (common_rails_.size() < 2) return;
    for (const auto& [name, rate] : common_rails_) {
      if (rate == 0 || rate >= kSlowRailShare * fastest_rail_) continue;
      verdicts_.push_back({"uneven_rail", false,
                           fmt::format("rail {} carries {} on most nodes, and the fastest {}", name, format_rate(rate),
                                       format_rate(fastest_rail_)),
                           std::nullopt, name});
    }
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) {
      if (!nodes_[rank].blamed) judge_rails_of(rank);
    }
  }

  void judge_rails_of(std::size_t rank) {
    std::map<std::string, std::string> slow;
    for (const auto& [name, rate] : usual_rails_) {
      for (std::size_t direction = 0; direction < 2; ++direction) {
        const Flow& flow = nodes_[rank].flows[direction];
        if (flow.rates.empty() || flow.rail_rate(name) >= kSlowRailShare * rate) continue;
        slow.emplace(name, fmt::format("has a slow rail: {} {} {}, where {} is usual", name, kDirections[direction],
                                       format_rate(flow.rail_rate(name)), format_rate(rate)));
      }
    }
    if (slow.size() == usual_rails_.size()) return;  // then it is the node
    for (const auto& [name, message] : slow) {
      if (grid_[rank].contains(name)) {
        blame(rank, "slow_rail", message, name);
      } else {
        blame(rank, "dead_rail", "lacks rail " + name + ", which other nodes have: check its NIC and its address",
              name);
      }
      accused_rails_.emplace(rank, name);
    }
  }

  void judge_rate(std::size_t rank) {
    if (nodes_[rank].blamed) return;
    std::vector<std::string> parts;
    std::set<std::string> rails;
    for (std::size_t direction = 0; direction < 2; ++direction) {
      const Flow& flow = nodes_[rank].flows[direction];
      // One result cannot tell which end is at fault.
      if (flow.rates.size() < 2 || flow.rate() >= kSlowShare * usual_) continue;
      parts.push_back(fmt::format("{} {}", kDirections[direction], format_figure(flow.rate())));
      for (const auto& [name, rates] : flow.rails) rails.insert(name);
    }
    if (parts.empty()) return;
    const std::string rail = rails.size() == 1 ? *rails.begin() : "";
    blame(rank, "slow_node",
          fmt::format("is slow{}: it {} GB/s, where {} is usual", rail.empty() ? "" : " on " + rail,
                      join(parts, " and "), format_figure(usual_)),
          rail);
  }

  /// A rail that fails only between these two. Its message is to follow the names of the pair.
  std::optional<Verdict> judge_rails_between(const PairResult& pair) const {
    for (const RailUse& rail : pair.outcome.rails) {
      if (is_accused(pair, rail)) continue;
      if (rail.is_dead())
        return Verdict{"dead_rail", true, ": " + describe_dead(rail.name, rail.reason), std::nullopt, rail.name};
      if (pair.outcome.has_small_mtu(rail))
        return Verdict{"small_mtu", true, ": " + describe_small_packets(rail), std::nullopt, rail.name};
      if (rail.bad_chunks == 0) continue;
      return Verdict{"bad_chunks", true, ": " + describe_bad_chunks(rail.name, rail.bad_chunks), std::nullopt,
                     rail.name};
    }
    return {};
  }

  void judge_pairs() {
    std::size_t count = 0;
    for (const PairResult& pair : run_.pairs) {
      const Outcome& outcome = pair.outcome;
      const bool excused = outcome.ok() ? nodes_[pair.from].blamed || nodes_[pair.to].blamed
                                        : failing_.contains(pair.from) || failing_.contains(pair.to);
      std::optional<Verdict> verdict = judge_rails_between(pair);
      if (!verdict && !excused && !outcome.ok()) verdict = {"failed_pair", true, " failed: " + outcome.error};
      if (!verdict && !excused && outcome.gbytes_per_s < kSlowShare * usual_) {
        verdict = {"slow_pair", true,
                   fmt::format(" is slow: {}, where {} is usual", outcome.describe(), format_figure(usual_))};
      }
      if (!verdict || ++count > kMostPairsNamed) continue;
      verdict->message.insert(0, run_.node_label(pair.from) + " to " + run_.node_label(pair.to));
      verdicts_.push_back(*std::move(verdict));
    }
    if (count > kMostPairsNamed) {
      verdicts_.push_back(
          {"more_pairs", true, fmt::format("{} more pairs are slow or failed", count - kMostPairsNamed)});
    }
  }

  void judge_nics() {
    std::map<std::string, std::pair<std::size_t, const Finding*>> warnings;
    for (const PairResult& pair : run_.pairs) {
      for (const Finding& finding : pair.outcome.findings) {
        const bool said = finding.id == "bad_chunks" || finding.id == "small_mtu" ||
                          (finding.id == "few_nics" && !accused_rails_.empty());
        if (finding.warning && !said) ++warnings.try_emplace(finding.id, 0, &finding).first->second.first;
      }
    }
    for (const auto& [id, seen] : warnings) {
      verdicts_.push_back(
          {id, false, fmt::format("in {} of {} pairs, {}", seen.first, run_.pairs.size(), seen.second->message)});
    }
  }

  const Run& run_;
  const Spec& spec_;
  std::vector<NodeRecord> nodes_;
  RailGrid grid_;
  std::map<std::string, double> common_rails_;  // those that most nodes have
  std::map<std::string, double> usual_rails_;   // of those, the ones with a real share
  double fastest_rail_ = 0;
  std::set<std::pair<std::size_t, std::string>> accused_rails_;
  bool below_spec_throughout_ = false;
  std::set<std::size_t> failing_;
  double usual_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

double usual_gbytes_per_s(const Run& run) {
  std::map<std::size_t, std::vector<double>> sent;
  for (const PairResult& pair : run.pairs) {
    if (pair.outcome.ok()) sent[pair.from].push_back(pair.outcome.gbytes_per_s);
  }
  std::vector<double> rates;
  rates.reserve(sent.size());
  for (const auto& [rank, own] : sent) rates.push_back(upper_quartile(own));
  return upper_quartile(std::move(rates));
}

PairRates usual_rates(const Run& run) {
  std::map<std::string, std::vector<double>> rates;
  for (const auto& rails : make_rail_grid(run)) {
    for (const auto& [name, rail] : rails) {
      if (rail.pairs() > 0) rates[name].push_back(rail.gbytes_per_s());
    }
  }
  PairRates usual{usual_gbytes_per_s(run), usual_gbytes_per_s(run)};
  for (const auto& [name, own] : rates) {
    usual.slowest_rail_gbytes_per_s = std::min(usual.slowest_rail_gbytes_per_s, quantile(own, 0.5));
  }
  return usual;
}

std::vector<Verdict> judge_mesh(const Run& run, const Spec& spec) { return MeshJudge(run, spec).verdicts(); }

std::vector<std::size_t> find_suspects(const Run& run, const Spec& spec) { return MeshJudge(run, spec).suspects(); }

Outcome better_of(Outcome first, Outcome second) {
  const std::uint64_t attempts = first.attempts + second.attempts;
  // The least share of a rail decides too, or a pair that was accused for one rail could keep its old result.
  const auto merit = [](const Outcome& outcome, const Outcome& other) {
    const auto rates = rail_rates(outcome);
    double least = other.gbytes_per_s > 0 ? outcome.gbytes_per_s / other.gbytes_per_s : 1;
    for (const auto& [name, rate] : rail_rates(other)) {
      if (rate > 0.02 * other.gbytes_per_s) least = std::min(least, (rates.contains(name) ? rates.at(name) : 0) / rate);
    }
    return std::pair(outcome.ok(), least);
  };
  if (second.error.starts_with("wrong data") || merit(second, first) >= merit(first, second)) std::swap(first, second);
  for (RailUse& rail : first.rails) {
    for (const RailUse& other : second.rails) {
      if (other.name != rail.name || other.remote != rail.remote) continue;
      rail.bad_chunks += other.bad_chunks;
      if (rail.sends_small_packets() ? other.bytes > 0 : rail.bytes == 0 && !other.reason.empty())
        rail.reason = other.reason;
      if (rail.bytes == 0 && rail.alive != true && (other.bytes > 0 || other.alive)) rail.alive = !other.is_dead();
    }
  }
  if (first.paths.empty()) first.paths = std::move(second.paths);
  first.attempts = attempts;
  return first;
}

}  // namespace railyard::bench
