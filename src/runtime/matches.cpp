#include "runtime/matches.hpp"

#include <algorithm>
#include <tuple>

#include "recipe/gemm/lane_loads.hpp"
#include "runtime/layer.hpp"

namespace kw::runtime {
namespace {

std::string doubts_about(const Match& match, const Solution& solution, const Platform& platform) {
  const TableRow& row = *match.row;
  std::string doubts;
  if (row.measured && platform.device != nullptr &&
      (row.device != platform.device_name() || row.compute_units != platform.target.compute_units)) {
    doubts += fmt::format("; it is foreign: this is {} with {} compute units, not {}", platform.device_name(),
                          platform.target.compute_units, row.compute_units);
  }
  const bool same_request =
      row.json.string("problem") == to_text(solution.problem()) && row.config == solution.config();
  const bool comparable =
      platform.compiler() != nullptr || !row.json.find_string("compiler");  // Keys cover its version.
  if (same_request && comparable && row.json.find_string("key").value_or(solution.key()) != solution.key())
    doubts += "; it is stale: the kernel's source or its compiler has changed since";
  return doubts;
}

// A row's time says nothing of a problem whose W it would copy, or needs no loader warps for, unless its own is alike.
bool suits_layout_of_w(const Problem& problem, const Problem& own, recipe::Config config) {
  if (problem.gemm() == nullptr) return true;
  const auto copied = [&](const Problem& of) { return recipe::is_converted(*of.gemm(), "w", config); };
  if (!recipe::has_loaders(config)) return !copied(problem) || copied(own);
  config.copy = tile::CopyMethod::async;
  return copied(problem) || !copied(own);
}

}  // namespace

std::vector<Match> matches(const Problem& problem, const SelectionRequest& request) {
  const std::string key = lookup_key(problem);
  std::vector<Match> found;
  for (size_t table = 0; table < request.tables.size(); ++table) {
    const bool shipped = request.tables[table]->shipped;
    const auto bundled = [&](const Match& match) { return request.tables[match.table]->packed_by.has_value(); };
    if (shipped && std::ranges::any_of(found, bundled)) continue;
    const auto consider = [&](const TableRow& row, bool spare) {
      if (!row.problem || row.target != request.platform.target.name || !same_layer(*row.problem, problem)) return;
      if (request.pins.admit(row.config) && suits_layout_of_w(problem, *row.problem, row.config))
        found.push_back({&row, !spare && row.lookup_key == key, distance(*row.problem, problem), table, shipped});
    };
    for (const TableRow& row : *request.tables[table]) consider(row, /*spare=*/false);
    for (const TableRow& row : request.tables[table]->spares) consider(row, /*spare=*/true);
  }
  const std::string device = request.platform.device_name();
  std::ranges::stable_sort(found, {}, [&](const Match& match) {
    return std::tuple(!match.exact, match.distance > 1, !match.row->measured, match.shipped,
                      match.row->device != device, match.table, match.row->rank, match.row->us);
  });
  return found;
}

std::vector<Match> matches_in_order(const Problem& problem, const SelectionRequest& request, const LayerOrder& order) {
  std::vector<Match> found = matches(problem, request);
  if (std::ranges::none_of(found, [&](const Match& of) { return request.tables[of.table]->packed_by.has_value(); })) {
    GemmProblem ordinary = *problem.gemm();
    ordinary.batch_invariant = false;
    // At another size, the ordinary row that is left may be far from the best.
    for (const Match& match : matches(ordinary, request)) {
      if (match.distance <= 1) found.emplace_back(match).exact = false;
    }
  }
  std::erase_if(found, [&](const Match& of) { return !order.admits(of.row->config); });
  std::ranges::stable_partition(found, [](const Match& of) { return of.distance <= 1; });
  return found;
}

bool is_a_miss(const Problem& problem, const SelectionRequest& request) {
  return std::ranges::none_of(matches(problem, request), [](const Match& of) { return of.exact && !of.shipped; });
}

std::string reason_for(const Match& match, const std::vector<Match>& all, const Solution& solution,
                       const Platform& platform) {
  const TableRow& row = *match.row;
  const std::string held = match.distance > 1 ? fmt::format("this layer at other sizes ({})", row.lookup_key)
                           : match.exact      ? "this problem"
                                              : "a problem of the same sizes";
  std::string reason =
      fmt::format("{} holds {}, {}", row.place, held, row.measured ? "measured on " + row.device : "with an estimate");
  for (const Match& other : all) {
    if (other.shipped || other.row == match.row || other.row->lookup_key != row.lookup_key ||
        other.row->rank != row.rank)
      continue;
    reason += fmt::format(
        "; the duplicate at {} is not used (measured rows win, then yours, then rows of this GPU, then the earlier "
        "table, then the lower time)",
        other.row->place);
  }
  return reason + doubts_about(match, solution, platform);
}

std::string note_on_other_targets(const Problem& problem, const SelectionRequest& request) {
  const std::string key = lookup_key(problem);
  for (const std::shared_ptr<const Table>& table : request.tables) {
    for (const TableRow& row : *table) {
      if (row.lookup_key == key && row.target != request.platform.target.name)
        return fmt::format(" ({} holds it, but for {})", row.place, quote(row.target));
    }
  }
  return {};
}

}  // namespace kw::runtime
