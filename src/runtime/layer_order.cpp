#include "runtime/layer_order.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.hpp"
#include "recipe/gemm/sum_orders.hpp"
#include "runtime/invariant.hpp"
#include "runtime/layer.hpp"

namespace kw::runtime {
namespace {

using recipe::Candidate;
using recipe::Config;
using recipe::SearchSpace;

// Unsplit sums leave large products all their tiles, so a split is taken to be this much slower than its estimates.
constexpr double kDoubtOfASplit = 1.02;

constexpr int kBreadth = 12;
constexpr size_t kOrdersOfASize = 4;

struct Decision {
  std::optional<Config> model;
  bool from_rows = false;
};

Config unsplit(Config config) {
  config.split_k = config.k_groups = 1;
  return config;
}

// Judges orders by a layer's typical sizes. Neither the workspace's limit nor the search's breadth may change the bits.
class OrderJudge {
 public:
  OrderJudge(const Problem& problem, const Target& target, const recipe::Pins& pins)
      : typical_(in_typical_batches(problem)), space_{.target = target, .pins = pins, .breadth = kBreadth} {
    space_.workspace.bytes = std::numeric_limits<int64_t>::max();
  }

  // The logarithm of each size's best estimate in the order. Empty if a size has none.
  [[nodiscard]] std::vector<double> costs_of(const Config& model) const {
    const double doubt = order_of(model) == order_of(unsplit(model)) ? 1 : kDoubtOfASplit;
    std::vector<double> logarithms;
    for (const Problem& problem : typical_) {
      const Candidate best = recipe::search_in_order(*problem.gemm(), model, space_).front();
      if (!best.accepted()) return {};
      logarithms.push_back(std::log1p(best.estimated_us * doubt));
    }
    return logarithms;
  }

  [[nodiscard]] Decision decide(const std::vector<Config>& of_rows) const {
    Orders orders;
    for (const Config& config : of_rows) {
      if (recipe::assess(typical_.front(), config, space_).accepted()) orders.try_emplace(order_of(config), config);
    }
    if (std::optional<Config> model = best_of(orders)) return {std::move(model), true};
    return {best_of(promising_orders())};
  }

 private:
  using Orders = std::map<std::string, Config>;  // Each with a config that sums in it.

  [[nodiscard]] std::string order_of(const Config& config) const {
    return recipe::sum_order(*typical_.front().gemm(), config, space_.target);
  }

  [[nodiscard]] Orders promising_orders() const {
    Orders orders;
    for (const Problem& problem : typical_) {
      std::set<std::string> of_this_size;
      for (const Candidate& candidate : recipe::search(problem, space_)) {
        if (!candidate.accepted() || of_this_size.size() == kOrdersOfASize) break;
        of_this_size.insert(order_of(candidate.config));
        for (const Config& config : {candidate.config, unsplit(candidate.config)})
          orders.try_emplace(order_of(config), config);
      }
    }
    return orders;
  }

  // By the squares of what each size loses to its own best order, so that none pays much more than the others.
  [[nodiscard]] std::optional<Config> best_of(const Orders& orders) const {
    std::vector<std::pair<Config, std::vector<double>>> serving;
    std::vector least(typical_.size(), std::numeric_limits<double>::infinity());
    for (const auto& [order, model] : orders) {
      std::vector<double> costs = costs_of(model);
      for (size_t size = 0; size < costs.size(); ++size) least[size] = std::min(least[size], costs[size]);
      if (!costs.empty()) serving.emplace_back(model, std::move(costs));
    }
    if (serving.empty()) return std::nullopt;
    const auto loss = [&](const auto& order) {
      double squares = 0;
      for (size_t size = 0; size < least.size(); ++size) squares += std::pow(order.second[size] - least[size], 2);
      return squares;
    };
    return std::ranges::min_element(serving, {}, loss)->first;
  }

  std::vector<Problem> typical_;
  SearchSpace space_;
};

// Every size of a layer asks, and the answer takes dozens of searches.
Decision without_pins(const Problem& problem, const Target& target, const std::vector<Config>& of_rows) {
  static Memo<Decision> known;
  std::string key = fmt::format("{} {} {} {}", to_text(in_typical_batches(problem).front()), target.name,
                                target.compute_units, target.shared_bytes);
  for (const Config& config : of_rows) key += "\n" + to_text(config);
  return known.get(key, [&] { return OrderJudge(problem, target, {}).decide(of_rows); });
}

}  // namespace

LayerOrder::LayerOrder(const GemmProblem& problem, Target target, Config model, bool from_rows)
    : problem_(problem), target_(std::move(target)), model_(std::move(model)), from_rows_(from_rows) {}

std::optional<LayerOrder> LayerOrder::of(const Problem& problem, const SearchSpace& space,
                                         std::span<const std::shared_ptr<const Table>> tables) {
  if (!has_one_order(problem, space.target)) return std::nullopt;
  Decision decision = without_pins(problem, space.target, configs_of_rows(problem, space.target, {}, tables));
  if (!space.pins.empty()) {  // Pins change the bits only if they must.
    const OrderJudge judge(problem, space.target, space.pins);
    if (!decision.model || judge.costs_of(*decision.model).empty())
      decision = judge.decide(configs_of_rows(problem, space.target, space.pins, tables));
  }
  if (!decision.model) return std::nullopt;
  return LayerOrder(*problem.gemm(), space.target, *decision.model, decision.from_rows);
}

bool LayerOrder::admits(const Config& config) const {
  return recipe::sum_order(problem_, config, target_) == recipe::sum_order(problem_, model_, target_);
}

std::vector<Candidate> LayerOrder::search(const Problem& problem, const SearchSpace& space) const {
  return recipe::search_in_order(*problem.gemm(), model_, space);
}

std::string LayerOrder::reason() const {
  return fmt::format("batch_invariant keeps to the order of summation that {} chose for the layer: {}",
                     from_rows_ ? "its rows" : "the cost model", recipe::sum_order(problem_, model_, target_));
}

std::vector<Candidate> eligible_candidates(const Problem& problem, const SearchSpace& space) {
  const std::optional<LayerOrder> order = problem.empty() ? std::nullopt : LayerOrder::of(problem, space);
  return order ? order->search(problem, space) : recipe::search(problem, space);
}

}  // namespace kw::runtime
