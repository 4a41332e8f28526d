#include "runtime/layer_plan.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/parallel.hpp"
#include "runtime/invariant.hpp"
#include "runtime/matches.hpp"
#include "runtime/record.hpp"
#include "runtime/verdict.hpp"

namespace kw::runtime {
namespace {

// Far more than a server meets. Only a batch-invariant layer, which has one for each number of queries, has no bound.
constexpr size_t kMostRanges = 1 << 16;

// An anchor does without a kernel of its own if another's is estimated to take at most so much longer.
constexpr double kTolerance = 1.01;

std::shared_ptr<const Choice> choice_of(const Selection& selection) {
  return std::make_shared<const Choice>(Choice{selection.solution->name(), selection.source});
}

}  // namespace

SizedPlan SizedPlan::exactly(const Problem& problem, const SelectionRequest& request) {
  const Selection selection = select(problem, request);
  return {{selection.solution, request.platform.device}, choice_of(selection)};
}

LayerPlan::LayerPlan(const Problem& first, const SelectionRequest& request)
    : platform_(request.platform),
      request_{platform_, request.pins, request.tables, request.audited, request.recorded} {
  for (const std::shared_ptr<const Table>& table : request_.tables) {
    for (const TableRow& row : *table) {
      if (!row.problem || row.target != platform_.target.name) continue;
      const Extents extents = extents_of(*row.problem);
      if (same_layer_at_other_sizes(first, *row.problem) && request_.pins.admit(row.config)) tuned_.insert(extents);
    }
  }
}

LayerPlan::Key LayerPlan::key_of(const Problem& problem) const {
  const Extents own = extents_of(problem);
  const bool tuned = tuned_.contains(own);
  return {tuned ? own : range_of(problem), layout_of(problem), tuned};
}

std::optional<Selection> LayerPlan::select_for(const Problem& anchor, const Key& key, bool audited) const try {
  Selection selection = select(anchor, {platform_, request_.pins, request_.tables, audited});
  if (!key.tuned && selection.source == "table") selection.source = "near";
  return selection;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::unsupported) throw;
  return std::nullopt;
}

// Nothing is compiled yet, since most options may never be taken.
LayerPlan::Range LayerPlan::options_for(const Problem& problem, const Key& key) const {
  const Problem largest = key.tuned ? problem : with_layout_near(problem, key.extents, key.layout).value_or(problem);
  const bool one_option = key.tuned || has_one_config(problem, platform_.target);
  const std::vector<Extents> anchors = one_option ? std::vector{extents_of(largest)} : anchors_of(largest);
  Range found(anchors.size());
  parallel_for(anchors.size(), [&](size_t i) {
    const std::optional<Problem> anchor =
        anchors[i] == extents_of(largest) ? largest : with_layout_near(largest, anchors[i], key.layout);
    const auto selection = anchor ? select_for(*anchor, key, needs_binaries_at_hand(request_)) : std::nullopt;
    if (!anchor || !selection) return;
    const recipe::Candidate candidate = recipe::assess(*anchor, selection->solution->config(), platform_.space({}));
    found[i] = std::make_unique<Option>(*anchor, candidate, selection->solution->key(), choice_of(*selection));
  });

  // The largest anchor is the roundest, so its kernel is the likeliest to serve other layers too.
  Range kept;
  for (std::unique_ptr<Option>& option : found | std::views::reverse) {
    const auto stands_in = [&](const std::unique_ptr<Option>& other) {
      const recipe::Candidate there = recipe::assess(option->anchor, other->candidate.config, platform_.space({}));
      const bool own_row = option->choice->source != "model" && option->key != other->key;
      return !own_row && there.accepted() && there.estimated_us <= kTolerance * option->candidate.estimated_us;
    };
    if (option && std::ranges::none_of(kept, stands_in)) kept.push_back(std::move(option));
  }
  return kept;
}

std::shared_ptr<const LayerPlan::Range> LayerPlan::range_for(const Problem& problem, const Key& key) const {
  if (const std::scoped_lock lock(mutex_); ranges_.contains(key)) return ranges_.at(key);
  auto range = std::make_shared<const Range>(options_for(problem, key));
  const std::scoped_lock lock(mutex_);
  if (ranges_.size() >= kMostRanges) ranges_.clear();
  return ranges_.try_emplace(key, std::move(range)).first->second;
}

// Options that differ only in run-time arguments share one plan.
const LayerPlan::Loaded& LayerPlan::load(const Option& option, const Key& key) const {
  const std::scoped_lock of_option(option.mutex);
  if (option.loaded) return *option.loaded;
  if (const std::scoped_lock lock(mutex_); kernels_.contains({option.key, key.layout}))
    return option.loaded.emplace(Loaded{kernels_.at({option.key, key.layout}), option.candidate.config, option.choice});
  const std::optional<Selection> selection = select_for(option.anchor, key, request_.audited);
  if (!selection) return option.loaded.emplace(Loaded{});
  auto kernels = std::make_shared<const Launcher>(selection->solution, platform_.device);
  require_sound_far_corners(*selection->solution, key.layout);
  const std::scoped_lock lock(mutex_);
  kernels = kernels_.try_emplace({selection->solution->key(), key.layout}, kernels).first->second;
  return option.loaded.emplace(Loaded{kernels, selection->solution->config(), choice_of(*selection)});
}

SizedPlan LayerPlan::at(const Problem& problem) const {
  if (problem.empty()) return SizedPlan::exactly(problem, request_);
  const Key key = key_of(problem);
  const std::shared_ptr<const Range> range = range_for(problem, key);
  std::vector<std::pair<double, size_t>> ranking(range->size());
  if (ranking.size() > 1) {
    const auto estimate = recipe::estimator(problem, platform_.target);
    for (size_t i = 0; i < ranking.size(); ++i) ranking[i] = {estimate((*range)[i]->candidate), i};
    std::ranges::sort(ranking);
  }
  for (const auto& [us, index] : ranking) {
    const Loaded& loaded = load(*(*range)[index], key);
    std::optional<Launcher> launcher =
        loaded.kernels ? loaded.kernels->resized(problem, loaded.config, platform_.workspace.bytes) : std::nullopt;
    if (!launcher) continue;
    if (request_.recorded && is_recording() && is_a_miss(problem, request_)) record_miss(problem);
    return {std::move(*launcher), loaded.choice};
  }
  return SizedPlan::exactly(problem, request_);
}

int64_t LayerPlan::prepare(const Problem& first, const Problem& most) const {
  std::vector<Extents> all = extents_up_to(first, most);
  const Extents limit = extents_of(most);
  for (const Extents& extents : tuned_) {
    if (std::ranges::equal(extents, limit, std::less_equal())) all.push_back(extents);
  }
  std::map<Key, Problem> ranges;
  for (const Extents& extents : all) {
    const std::optional<Problem> problem = resized(most, extents);
    if (problem && !problem->empty()) ranges.try_emplace(key_of(*problem), *problem);
  }
  const std::vector<std::pair<Key, Problem>> listed(ranges.begin(), ranges.end());
  std::vector<std::shared_ptr<const Range>> found(listed.size());
  parallel_for(listed.size(), [&](size_t i) { found[i] = range_for(listed[i].second, listed[i].first); });

  std::vector<std::pair<size_t, const Option*>> options;
  int64_t most_workspace = 0;
  for (size_t i = 0; i < listed.size(); ++i) {
    for (const std::unique_ptr<Option>& option : *found[i]) options.emplace_back(i, option.get());
    if (found[i]->empty()) most_workspace = std::max(most_workspace, at(listed[i].second).launcher.workspace_bytes());
  }
  parallel_for(options.size(),
               [&](size_t i) { static_cast<void>(load(*options[i].second, listed[options[i].first].first)); });
  for (const auto& [range, option] : options) {
    const Key& key = listed[range].first;
    const Loaded& loaded = load(*option, key);
    for (const Problem& problem :
         {option->anchor, with_layout_near(option->anchor, key.extents, key.layout).value_or(option->anchor)}) {
      const std::optional<Launcher> sized =
          loaded.kernels ? loaded.kernels->resized(problem, loaded.config, std::numeric_limits<int64_t>::max())
                         : std::nullopt;
      if (sized) most_workspace = std::max(most_workspace, sized->workspace_bytes());
    }
  }
  return std::min(most_workspace, platform_.workspace.bytes);
}

}  // namespace kw::runtime
