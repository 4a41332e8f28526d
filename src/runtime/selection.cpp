#include "runtime/selection.hpp"

#include <algorithm>
#include <tuple>

#include "recipe/gemm/arithmetic.hpp"

namespace kw::runtime {
namespace {

struct Match {
  const TableRow* row;
  bool exact;
  size_t table;
};

auto sizes_of(const GemmProblem& of) {
  const recipe::Arithmetic arithmetic(of, recipe::Family::skinny);  // Rows for unlike arithmetic say nothing.
  return std::tuple(of.m, of.n, of.k, of.batch, of.a.transposed, of.w.transposed, bytes_of(arithmetic.a),
                    arithmetic.decodes_w, arithmetic.period, arithmetic.scaling, arithmetic.stretch);
}

// A row for a problem with a bias or pages may name a slower family than this one could have.
auto sizes_of(const AttentionProblem& of) {
  return std::tuple(of.batch, of.heads_q, of.heads_kv, of.seq_q, of.seq_kv, of.head_dim, of.head_dim_v,
                    of.causal == Causal::none, of.window, of.bias || of.score_scale, of.paged(), of.k.transposed,
                    of.v.transposed);
}

bool same_sizes(const Problem& left, const Problem& right) {
  if (left.gemm() != nullptr && right.gemm() != nullptr) return sizes_of(*left.gemm()) == sizes_of(*right.gemm());
  return left.attention() != nullptr && right.attention() != nullptr &&
         sizes_of(*left.attention()) == sizes_of(*right.attention());
}

// In order of preference: the very problem; measured; on this model of GPU; the earlier table; rank; time.
std::vector<Match> matches(const Problem& problem, const SelectionRequest& request) {
  const std::string key = lookup_key(problem);
  std::vector<Match> found;
  for (size_t table = 0; table < request.tables.size(); ++table) {
    for (const TableRow& row : *request.tables[table]) {
      if (!row.problem || !same_sizes(*row.problem, problem) || row.target != request.platform.target.name) continue;
      if (request.pins.admit(row.config)) found.push_back({&row, row.lookup_key == key, table});
    }
  }
  const std::string device = request.platform.device_name();
  std::ranges::stable_sort(found, {}, [&](const Match& match) {
    return std::tuple(!match.exact, !match.row->measured, match.row->device != device, match.table, match.row->rank,
                      match.row->us);
  });
  return found;
}

std::string reason_for(const Match& match, const std::vector<Match>& all) {
  const TableRow& row = *match.row;
  std::string reason =
      fmt::format("{} holds {}, {}", row.place, match.exact ? "this problem" : "a problem of the same sizes",
                  row.measured ? "measured on " + row.device : "with an estimate");
  for (const Match& other : all) {
    if (other.row == match.row || other.row->lookup_key != row.lookup_key || other.row->rank != row.rank) continue;
    reason += fmt::format(
        "; the duplicate at {} is not used (measured rows win, then rows of this GPU, then the earlier "
        "table, then the lower time)",
        other.row->place);
  }
  return reason;
}

// What a reader of the reason should know before trusting the row's time.
std::string doubts_about(const Match& match, const Solution& solution, const SelectionRequest& request) {
  const TableRow& row = *match.row;
  std::string doubts;
  const Platform& platform = request.platform;
  if (row.measured && platform.device != nullptr &&
      (row.device != platform.device_name() || row.compute_units != platform.target.compute_units)) {
    doubts += fmt::format("; it is foreign: this is {} with {} compute units, not {}", platform.device_name(),
                          platform.target.compute_units, row.compute_units);
  }
  const bool same_request =
      row.json.string("problem") == to_text(solution.problem()) && row.config == solution.config();
  if (same_request && row.json.find_string("key").value_or(solution.key()) != solution.key())
    doubts += "; it is stale: the kernel's source or its compiler has changed since";
  return doubts;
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

std::optional<ir::Rejection> compiler_objection(const Solution& solution) try {
  return solution.audit();
} catch (const Error& error) {
  if (error.kind() != ErrorKind::internal) throw;
  return ir::Rejection{"compile_error", 1, 0, error.what()};
}

}  // namespace

void refuse(const Problem& problem, const recipe::Config& config, const ir::Rejection& rejection) {
  if (rejection.code == "target")
    fail(ErrorKind::unsupported, "no kernel for {}: {}", to_text(problem), rejection.message);
  fail(ErrorKind::unsupported, "no kernel for {}: with {}, {}", to_text(problem), config_tags(config),
       rejection.message);
}

Selection select(const Problem& problem, const SelectionRequest& request) {
  const recipe::SearchSpace space = request.platform.space(request.pins);
  std::optional<ir::Rejection> objection;
  const auto attempt = [&](const recipe::Candidate& candidate) -> SolutionPointer {
    objection = candidate.screening.rejection;
    if (objection) return nullptr;
    auto solution = std::make_shared<const Solution>(problem, candidate.config, space.target);
    objection = request.audited ? compiler_objection(*solution) : std::nullopt;
    return objection ? nullptr : solution;
  };

  std::string passed_over;
  const std::vector<Match> rows = matches(problem, request);
  for (const Match& match : rows) {
    if (SolutionPointer solution = attempt(recipe::assess(problem, space.pins.applied_to(match.row->config), space))) {
      std::string reason = passed_over + reason_for(match, rows) + doubts_about(match, *solution, request);
      return {std::move(solution), match.exact ? "table" : "near", std::move(reason), match.row->us};
    }
    if (objection) passed_over += fmt::format("{} is passed over: {} ", match.row->place, objection->message);
  }

  const std::vector<recipe::Candidate> candidates = recipe::search(problem, space);
  std::optional<ir::Rejection> first_objection;
  for (const recipe::Candidate& candidate : candidates) {
    if (SolutionPointer solution = attempt(candidate)) {
      const char* why = request.tables.empty() ? "no tables are given" : "no table has a usable row for it";
      return {std::move(solution), "model",
              fmt::format("{}{}{}, so the cost model chose", passed_over, why, note_on_other_targets(problem, request)),
              candidate.estimated_us};
    }
    if (first_objection || !objection) continue;
    first_objection = objection;
    passed_over += fmt::format("{} is passed over: {} ", config_tags(candidate.config), objection->message);
  }
  refuse(problem, candidates.front().config, first_objection.value_or(ir::Rejection{}));
}

}  // namespace kw::runtime
