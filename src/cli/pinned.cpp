#include "cli/pinned.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace kw::cli {
namespace {

// Another way of copying also drops the keys that only the tile mover has.
std::string overridden(std::string_view config, std::string_view overrides, const recipe::Pins& pins) {
  const bool no_mover = pins.has("copy") && pins.values().copy != tile::CopyMethod::tdm;
  std::string text(overrides);
  for (const auto& [key, value] : parse_settings(config)) {
    const bool of_mover = key.starts_with("tdm_") || key == "pad";
    if (!pins.has(key) && !(no_mover && of_mover)) text += fmt::format(" {}={}", key, value);
  }
  return text;
}

}  // namespace

PinnedConfigs::PinnedConfigs(const import::ListedProblem& listed, const runtime::Platform& platform,
                             std::string_view overrides)
    : problem_(listed.problem) {
  const recipe::Pins pins(overrides);
  std::set<std::string> seen;
  for (const import::ConfigList& configs : listed.configs) {
    for (const std::string& config : *configs) {
      const std::string text = overridden(config, overrides, pins);
      if (seen.insert(text).second) entries_.push_back({recipe::Pins(text)});
    }
  }
  parallel_for(entries_.size(), [&](size_t i) {
    entries_[i].best = recipe::search(problem_, platform.space(entries_[i].pins)).front();
  });
  std::ranges::stable_sort(entries_, {}, [](const Entry& entry) {
    return std::pair(!entry.best.accepted(), entry.best.accepted() ? entry.best.estimated_us : 0);
  });
}

std::vector<recipe::Candidate> PinnedConfigs::candidates() const {
  std::vector<recipe::Candidate> found;
  std::set<std::string> seen;
  for (const Entry& entry : entries_) {
    if (seen.insert(to_text(entry.best.config)).second) found.push_back(entry.best);
  }
  return found;
}

std::optional<runtime::Selection> PinnedConfigs::from_tables(runtime::SelectionRequest request) const {
  const auto usable = [&](const runtime::TableRow& row) {
    return row.problem && row.problem->flops() == problem_.flops() &&
           std::ranges::any_of(entries_, [&](const Entry& entry) { return entry.pins.admit(row.config); });
  };
  bool any = false;
  for (std::shared_ptr<const runtime::Table>& table : request.tables) {
    runtime::Table rows;
    rows.shipped = table->shipped;
    std::ranges::copy_if(*table, std::back_inserter(rows), usable);
    any = any || !rows.empty();
    table = std::make_shared<const runtime::Table>(std::move(rows));
  }
  if (!any) return std::nullopt;
  request.recorded = false;
  runtime::Selection selection = runtime::select(problem_, request);
  return selection.source != "model" ? std::optional(std::move(selection)) : std::nullopt;
}

runtime::Selection PinnedConfigs::select(const runtime::SelectionRequest& request) const {
  if (std::optional<runtime::Selection> selection = from_tables(request)) return *selection;
  std::string first_refusal;
  size_t refused = 0;
  for (const Entry& entry : entries_) {
    if (refused > 0 && !entry.best.accepted()) break;
    try {
      runtime::Selection selection = runtime::select(problem_, {request.platform, entry.pins, {}, request.audited});
      selection.reason = fmt::format("the cost model chose among the {} pinned configs", entries_.size());
      if (refused > 0) selection.reason += fmt::format(", after the compiler turned {} down", refused);
      return selection;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      if (refused++ == 0) first_refusal = error.what();
    }
  }
  throw Error(ErrorKind::unsupported, first_refusal);
}

}  // namespace kw::cli
