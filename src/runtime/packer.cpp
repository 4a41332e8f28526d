#include "runtime/packer.hpp"

#include <algorithm>
#include <limits>

#include "base/parallel.hpp"
#include "runtime/invariant.hpp"
#include "runtime/layer.hpp"
#include "runtime/selection.hpp"
#include "runtime/table_writer.hpp"
#include "runtime/verdict.hpp"

namespace kw::runtime {
namespace {

// Rows that share this need the same binaries, if their configs are equal.
std::string layer_of(const TableRow& row, const Problem& problem) {
  return fmt::format("{} {} {}", row.target, row.compute_units, lookup_key(at_a_usual_size(problem)));
}

Platform platform_of(const TableRow& row) {
  Platform platform = Platform::emulated(row.target);
  if (row.compute_units > 0)
    platform.target.compute_units = static_cast<int>(std::min<int64_t>(row.compute_units, 1 << 16));
  return platform;
}

TableRow spare_row(const Selection& selection) {
  const Solution& solution = *selection.solution;
  return TableRow::from_json(JsonObject()
                                 .set("format", kTableFormat)
                                 .set("problem", to_text(solution.problem()))
                                 .set("target", solution.target().name)
                                 .set("device", "none")
                                 .set("rank", 1)
                                 .set("config", to_text(solution.config()))
                                 .set("us", selection.us)
                                 .set("evidence", "estimated"),
                             "a spare");
}

class Packer {
 public:
  Packed pack(const Table& table) && {
    std::map<std::string, Table> by_name;
    for (const TableRow& row : table) {
      if (row.problem) by_name[layer_of(row, *row.problem)].push_back(row);
      if (!row.problem)
        note_gap(fmt::format("{}: this version has no kernels for {}.", row.place, quote(row.lookup_key)));
    }
    std::vector<Table> layers;
    layers.reserve(by_name.size());
    for (auto& [name, rows] : by_name) layers.push_back(std::move(rows));

    auto invariant = std::make_shared<Table>();
    std::ranges::copy_if(table, std::back_inserter(*invariant),
                         [](const TableRow& row) { return row.problem && row.problem->batch_invariant(); });

    parallel_for(table.size(), [&](size_t i) { add_row(table[i]); });
    parallel_for(layers.size(), [&](size_t i) { fill_in(layers[i], invariant); });

    Packed packed{.bundle = {.rows = to_text(table)}, .layers = layers.size(), .gaps = {gaps_.begin(), gaps_.end()}};
    for (const Table& layer : layers) packed.bundle.spares += to_text(Table(layer.spares.begin(), layer.spares.end()));
    for (auto& [key, entry] : entries_) packed.bundle.entries.push_back(std::move(entry));
    return packed;
  }

 private:
  void note_gap(std::string gap) {
    const std::scoped_lock lock(mutex_);
    gaps_.insert(std::move(gap));
  }

  void add(const Solution& solution) {
    std::vector<compile::CacheEntry> entries = {proof_of(solution)};
    for (const compile::Source& source : solution.sources()) entries.push_back(compile::entry_for(source));
    const std::scoped_lock lock(mutex_);
    for (compile::CacheEntry& entry : entries) entries_[entry.key] = entry;
  }

  void add_far_corners(const Solution& solution) {
    const std::optional<compile::CacheEntry> proof = require_sound_far_corners(solution, layout_of(solution.problem()));
    const std::scoped_lock lock(mutex_);
    if (proof) entries_[proof->key] = *proof;
  }

  // The server may allow more workspace than this machine does.
  std::optional<ir::Rejection> add(const Problem& problem, const recipe::Config& config, Platform platform) {
    platform.workspace.bytes = std::numeric_limits<int64_t>::max();
    if (auto rejection = recipe::assess(problem, config, platform.space({})).screening.rejection) return rejection;
    const Solution solution(problem, config, platform.target);
    std::optional<ir::Rejection> objection = solution.audit();
    if (!objection) add(solution);
    return objection;
  }

  void add_row(const TableRow& row) {
    if (!row.problem) return;
    const Platform platform = with_context(row.place, [&] { return platform_of(row); });
    if (const auto rejection = add(*row.problem, row.config, platform)) {
      note_gap(fmt::format("{}: its config is left without a binary: {}", row.place, rejection->message));
    } else {
      add_far_corners({*row.problem, row.config, platform.target});
    }
    for (const Problem& variant : across_alignments(*row.problem)) add(variant, row.config, platform);
  }

  // Each size is chosen for as a server will, so a spare serves the sizes after it too. Rows with other strides
  // have a say in a batch-invariant layer's order, so it sees all the `invariant` rows.
  void fill_in(Table& layer, const std::shared_ptr<const Table>& invariant) {
    const TableRow& first = layer.front();
    if (!first.problem) return;
    const Platform platform = platform_of(first);
    const bool one_config = has_one_config(*first.problem, platform.target);
    const bool in_order = has_one_order(*first.problem, platform.target);
    std::set<std::string> aligned;  // Configs that have their binaries for every alignment.
    for (const TableRow& row : layer) aligned.insert(to_text(row.config));
    for (const Problem& problem : across_sizes(*first.problem)) {
      try {
        SelectionRequest request{platform, {}, {std::make_shared<const Table>(layer)}, true};
        if (in_order) request.tables.push_back(invariant);
        const Selection selection = select(problem, request);
        const recipe::Config& config = selection.solution->config();
        add(*selection.solution);
        add_far_corners(*selection.solution);
        if (one_config) {
          for (const recipe::Config& twin : with_its_twin(config, {}))
            add(in_typical_batches(problem).front(), twin, platform);
          continue;
        }
        if (selection.source == "model") layer.spares.push_back(spare_row(selection));
        if (!aligned.insert(to_text(config)).second && selection.source != "model") continue;
        for (const Problem& variant : across_alignments(problem)) add(variant, config, platform);
      } catch (const Error& error) {
        // The largest sizes may be past the limits of any kernel.
        if (error.kind() != ErrorKind::unsupported) throw;
        if (problem.flops() <= first.problem->flops()) note_gap(error.what());
      }
    }
  }

  std::mutex mutex_;
  std::map<std::string, compile::CacheEntry> entries_;
  std::set<std::string> gaps_;
};

}  // namespace

Packed pack(const Table& table) { return Packer().pack(table); }

}  // namespace kw::runtime
