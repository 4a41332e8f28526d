#include "runtime/selection.hpp"

#include <algorithm>
#include <tuple>

#include "compile/cache.hpp"
#include "runtime/invariant.hpp"
#include "runtime/layer.hpp"
#include "runtime/layer_order.hpp"
#include "runtime/matches.hpp"
#include "runtime/record.hpp"

namespace kw::runtime {
namespace {

// How much slower than its own best the cost model may think a row's config, which has a binary already.
constexpr double kTolerance = 1.03;

// A row this close has shown by how much the model misjudges its config.
constexpr double kClose = 2;

std::optional<ir::Rejection> compiler_objection(const Solution& solution) try {
  return solution.audit();
} catch (const Error& error) {
  if (error.kind() != ErrorKind::internal) throw;
  return ir::Rejection{"compile_error", 1, 0, error.what()};
}

struct Option {
  recipe::Candidate candidate;
  const Match* match = nullptr;  // Null for one of the cost model's.
};

class Selector {
 public:
  Selector(const Problem& problem, const SelectionRequest& request)
      : problem_(problem),
        request_(request),
        space_(request.platform.space(request.pins)),
        order_(problem.empty() ? std::nullopt : LayerOrder::of(problem, space_, request.tables)),
        rows_(order_ ? matches_in_order(problem, request, *order_) : matches(problem, request)),
        frozen_(needs_binaries_at_hand(request)) {}

  Selection select() {
    const bool one_config = has_one_config(problem_, space_.target);
    if (has_one_order(problem_, space_.target) && !order_ && !problem_.empty()) {
      const auto [config, rejection] = why_none_serves_every_batch();
      refuse(problem_, config, rejection);
    }
    std::optional<Selection> selection = one_config ? for_every_batch() : of_the_same_sizes();
    if (!one_config || problem_.empty()) {  // With no output, there are no bits to keep.
      if (!selection) selection = among(search(problem_));
    }
    if (selection && order_) selection->reason += "; " + order_->reason();
    // A bundle is packed from the user's tables alone, so what only the shipped one holds is a miss too.
    const bool in_users_tables = std::ranges::any_of(rows_, [](const Match& of) { return of.exact && !of.shipped; });
    const bool missed =
        selection ? selection->source != "table" || (selection->shipped && !in_users_tables) : !missing_.empty();
    if (request_.recorded && missed) record_miss(problem_);
    if (selection) return *selection;
    if (!missing_.empty()) report_miss();
    if (!refusal_) internal_error("{} has no candidates", to_text(problem_));
    refuse(problem_, refusal_->first, refusal_->second);
  }

 private:
  [[nodiscard]] recipe::Candidate assessed(const Problem& problem, const recipe::Config& config) const {
    return recipe::assess(problem, space_.pins.applied_to(config), space_);
  }

  [[nodiscard]] std::vector<recipe::Candidate> search(const Problem& problem) const {
    return order_ ? order_->search(problem, space_) : recipe::search(problem, space_);
  }

  // Null if it will not do. Why is then noted under `name`.
  SolutionPointer attempt(const Problem& problem, const recipe::Candidate& candidate, const std::string& name) {
    const std::string kernel = config_tags(candidate.config, recipe::NameOf::kernel);
    if (missing_.contains(kernel)) return nullptr;
    std::optional<ir::Rejection> objection = candidate.screening.rejection;
    if (!objection) {
      auto solution = std::make_shared<const Solution>(problem, candidate.config, space_.target);
      if (frozen_ && !solution->is_at_hand()) {
        missing_.insert(kernel);
        return nullptr;
      }
      objection = request_.audited ? compiler_objection(*solution) : std::nullopt;
      if (!objection) return solution;
    }
    if (!name.empty() || !refusal_) {
      passed_over_ += fmt::format("{} is passed over: {} ", name.empty() ? config_tags(candidate.config) : name,
                                  objection->message);
    }
    if (name.empty() && !refusal_) refusal_ = {candidate.config, *objection};
    return nullptr;
  }

  std::optional<Selection> take(const Option& option) {
    const auto& [candidate, match] = option;
    SolutionPointer solution = attempt(problem_, candidate, match != nullptr ? match->row->place : "");
    if (!solution) return std::nullopt;
    std::string reason = passed_over_ + (missing_.empty() ? "" : "Better ones have no binary at hand. ");
    if (match == nullptr) {
      const char* why = request_.tables.empty() ? "no tables are given"
                        : rows_.empty()         ? "no table has a usable row for it"
                                                : "no row of this layer suits these sizes";
      reason += fmt::format("{}{}, so the cost model chose", why, note_on_other_targets(problem_, request_));
      return Selection{std::move(solution), "model", reason, candidate.estimated_us};
    }
    reason += reason_for(*match, rows_, *solution, request_.platform);
    if (!match->exact) reason += note_on_other_targets(problem_, request_);
    return Selection{std::move(solution), match->exact ? "table" : "near", reason,
                     match->distance > 1 ? candidate.estimated_us : match->row->us, match->shipped};
  }

  std::optional<Selection> of_the_same_sizes() {
    for (const Match& match : rows_) {
      if (match.distance > 1) break;
      if (auto selection = take({assessed(problem_, match.row->config), &match})) return selection;
    }
    return std::nullopt;
  }

  // Of the other sizes, one for each config that fits: the measured first, then the close, then by their estimates.
  [[nodiscard]] std::vector<Option> neighbours() const {
    std::map<std::string, const Match*> nearest;
    for (const Match& match : rows_) {
      const Match*& kept = nearest.try_emplace(to_text(match.row->config), &match).first->second;
      if (std::pair(!match.row->measured, match.distance) < std::pair(!kept->row->measured, kept->distance))
        kept = &match;
    }
    std::vector<Option> options;
    for (const auto& [text, match] : nearest) {
      if (match->distance == 1) continue;
      if (recipe::Candidate candidate = assessed(problem_, match->row->config); candidate.accepted())
        options.push_back({std::move(candidate), match});
    }
    std::ranges::stable_sort(options, {}, [](const Option& of) {
      return std::tuple(!of.match->row->measured, of.match->distance > kClose, of.candidate.estimated_us, of.match);
    });
    return options;
  }

  [[nodiscard]] bool is_near(const Option& option, double best_us) const {
    const double loss = option.candidate.estimated_us / best_us;
    if (loss <= kTolerance) return true;
    if (option.match->distance > kClose) return false;
    const Problem own = option.match->row->problem.value_or(problem_);
    const double own_loss = assessed(own, option.candidate.config).estimated_us / search(own).front().estimated_us;
    return loss <= kTolerance * own_loss;
  }

  std::optional<Selection> among(const std::vector<recipe::Candidate>& candidates) {
    if (candidates.empty()) return std::nullopt;
    std::vector<Option> rest;
    for (const Option& option : neighbours()) {
      if (!candidates.front().accepted() || is_near(option, candidates.front().estimated_us)) {
        if (auto selection = take(option)) return selection;
      } else if (frozen_) {
        rest.push_back(option);
      }
    }
    for (const recipe::Candidate& candidate : candidates) rest.push_back({candidate});
    if (frozen_) {
      std::ranges::stable_sort(rest, {}, [](const Option& of) {
        return std::pair(!of.candidate.accepted(), of.candidate.accepted() ? of.candidate.estimated_us : 0);
      });
    }
    for (const Option& option : rest) {
      if (auto selection = take(option)) return selection;
    }
    return std::nullopt;
  }

  // All that decides is the same for every batch. If the winner does not fit this one, no other may stand in.
  std::optional<Selection> for_every_batch() {
    const std::vector<Problem> typical = in_typical_batches(problem_);
    const std::vector<recipe::Config> tuned = configs_of_rows(problem_, space_.target, request_.pins, request_.tables);
    // Each number of queries has a config of its own, and no bundle holds them all. So the others' come last.
    std::vector<recipe::Config> packed;
    if (frozen_ && problem_.attention() != nullptr)
      std::ranges::transform(rows_, std::back_inserter(packed), [](const Match& match) { return match.row->config; });
    for (const auto& [from_rows, configs] : {std::pair(true, tuned), {false, {}}, {true, packed}}) {
      if (from_rows && configs.empty()) continue;
      for (const recipe::Config& config : ranked_for_all(typical, configs, space_)) {
        if (attempt(typical.front(), {.config = config}, config_tags(config))) return take_invariant(config, from_rows);
      }
    }
    refusal_ = why_none_serves_every_batch();
    return std::nullopt;
  }

  [[nodiscard]] std::pair<recipe::Config, ir::Rejection> why_none_serves_every_batch() const {
    const recipe::Candidate best = recipe::search(problem_, space_).front();
    return {best.config, best.screening.rejection.value_or(ir::Rejection{
                             "shape", 1, 0, "no config serves every batch. Leave batch_invariant or the pins out."})};
  }

  std::optional<Selection> take_invariant(const recipe::Config& config, bool from_rows) {
    std::optional<Selection> selection;
    for (const recipe::Candidate& twin : assessed_twins(problem_, config, space_)) {
      if (!selection) selection = take({twin});
    }
    if (!selection && refusal_) missing_.clear();  // That is then the cause, and no missing binary.
    if (!selection) return std::nullopt;
    const bool exact =
        std::ranges::any_of(rows_, [&](const Match& of) { return of.exact && of.row->config == config; });
    selection->source = exact ? "table" : from_rows ? "near" : "model";
    selection->reason = fmt::format("{}batch_invariant gives the layer one config: the best over all batches among {}",
                                    passed_over_, from_rows ? "its rows" : "the cost model's");
    return selection;
  }

  [[noreturn]] void report_miss() const {
    if (!compile::compiling_is_forbidden()) {
      with_context(fmt::format("no bundle or cache has a binary for {}", to_text(problem_)),
                   [&] { return &compile::Compiler::require(space_.target.name); });
    }
    const auto packer = std::ranges::find_if(request_.tables, [](const auto& of) { return of->packed_by.has_value(); });
    const std::string versions =
        packer == request_.tables.end()
            ? ""
            : fmt::format(" The bundle was packed by Kernwright {}; pack takes it as a table, to bring it up to date.",
                          (*packer)->packed_by.value_or(""));
    fail(ErrorKind::unsupported,
         "no bundle or cache has a binary for {}, and KERNWRIGHT_NO_COMPILE forbids compiling one. Tune that problem "
         "and pack its table with this version, or unset the variable.{}",
         to_text(problem_), versions);
  }

  const Problem& problem_;
  const SelectionRequest& request_;
  recipe::SearchSpace space_;
  std::optional<LayerOrder> order_;
  std::vector<Match> rows_;
  bool frozen_;  // Nothing can be compiled.

  std::string passed_over_;
  std::set<std::string> missing_;  // Kernels that would have needed compiling.
  std::optional<std::pair<recipe::Config, ir::Rejection>> refusal_;
};

}  // namespace

void refuse(const Problem& problem, const recipe::Config& config, const ir::Rejection& rejection) {
  if (rejection.code == "target")
    fail(ErrorKind::unsupported, "no kernel for {}: {}", to_text(problem), rejection.message);
  fail(ErrorKind::unsupported, "no kernel for {}: with {}, {}", to_text(problem), config_tags(config),
       rejection.message);
}

bool needs_binaries_at_hand(const SelectionRequest& request) {
  return request.audited && (compile::compiling_is_forbidden() || request.platform.compiler() == nullptr);
}

Selection select(const Problem& problem, const SelectionRequest& request) {
  return Selector(problem, request).select();
}

}  // namespace kw::runtime
