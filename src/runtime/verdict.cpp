#include "runtime/verdict.hpp"

#include <algorithm>
#include <chrono>

#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "runtime/operations.hpp"

namespace kw::runtime {
namespace {

using verify::Finding;
using verify::Witness;

// Of all the source code, so that a pass never outlives the recipe or the verifier that gave it.
constexpr std::string_view kSourceDigest =
#include "source_digest.inc"
    ;

constexpr int64_t kMostElements = int64_t{1} << 23;

verify::Tiling tiling_of(const Solution& solution) {
  const recipe::Config& config = solution.config();
  const int depth = solution.problem().visit([&](const auto& operation) { return depth_of_a_step(operation, config); });
  const bool defers = config.schedule == recipe::Schedule::defer;  // It stores one slab of 16 x 64 a warp in each step.
  const int slabs = defers ? config.tile.m / 16 / config.waves.m * ceil_div(config.tile.n, 64) : 0;
  return {config.tile.m,
          config.tile.n,
          depth,
          config.stages,
          config.split_k,
          config.uses_partials(),
          config.cluster.m,
          config.cluster.n,
          slabs,
          config.family == recipe::Family::specialised,
          config.widths,
          config.stream_k != 0};
}

Witness as_it_is(const Solution& solution) { return {solution.problem(), solution.sizes()}; }

// Run-time arguments are not part of it, since the witnesses bring their own. Nor is the compiler.
std::string identity_of(const Solution& solution, const std::vector<Witness>& witnesses) {
  std::string text = fmt::format("{} {}", kSourceDigest, config_tags(solution.config(), recipe::NameOf::kernel));
  for (const compile::Source& source : solution.sources()) text += source.digest;
  for (const Witness& witness : witnesses) text += to_text(witness.problem);
  return sha256(text);
}

template <typename Check>
std::optional<Finding> timed(std::optional<double>& milliseconds, const Check& check) {
  const auto start = std::chrono::steady_clock::now();
  std::optional<Finding> finding = check();
  milliseconds = milliseconds.value_or(0) +
                 std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return finding;
}

std::optional<Finding> run_witnesses(const ir::Plan& plan, const std::vector<Witness>& witnesses, Verdict& times) {
  if (auto finding = timed(times.hazard_ms, [&] { return verify::check_hazards(plan, witnesses); })) return finding;
  return timed(times.numeric_ms, [&] { return verify::check_values(plan, witnesses); });
}

std::optional<Finding> run_witnesses_once(const Solution& solution, const std::vector<Witness>& witnesses,
                                          Verdict& times) {
  static Memo<std::optional<Finding>> known;
  const std::string identity = identity_of(solution, witnesses);
  return known.get(identity, [&]() -> std::optional<Finding> {
    if (compile::read_cache("verdict", identity) == "PASS") return std::nullopt;
    std::optional<Finding> finding = run_witnesses(solution.plan(), witnesses, times);
    if (!finding) compile::write_cache("verdict", identity, "PASS");
    return finding;
  });
}

// Of the usual sizes that the plan admits. Nothing if all are smaller than the solution's own.
std::optional<Problem> largest_like(const Solution& solution, const Layout& layout) {
  std::vector<Problem> usual = across_sizes(solution.problem());
  std::ranges::stable_sort(usual, std::greater(), &Problem::flops);
  for (const Problem& problem : usual) {
    if (problem.flops() < solution.problem().flops()) break;
    std::optional<Problem> alike = with_layout_near(solution.problem(), extents_of(problem), layout);
    if (alike &&
        !ir::unmet_precondition(solution.plan(), recipe::sizes_for(*alike, solution.config(), solution.target())))
      return alike;
  }
  return std::nullopt;
}

}  // namespace

bool small_enough_to_run(const Problem& problem) {
  for (const auto& [name, matrix] : problem.tensors()) {
    if (matrix.span() > kMostElements) return false;
  }
  return problem.visit([](const auto& operation) { return work_to_emulate(operation).within_limits; });
}

Verdict verdict_on(const Solution& solution, Scrutiny scrutiny) {
  if (scrutiny.full && !small_enough_to_run(solution.problem())) {
    fail(ErrorKind::unsupported,
         "{} is too large to emulate in full: the limits are 2^23 elements in a tensor, and {}. Leave --full out.",
         to_text(solution.problem()),
         solution.problem().visit([](const auto& operation) { return work_to_emulate(operation).limits; }));
  }
  const ir::Plan& plan = solution.plan();
  const verify::Tiling tiling = tiling_of(solution);
  const std::vector<Witness> witnesses = verify::witnesses(solution.problem(), plan, tiling);
  Verdict verdict;
  verdict.finding =
      scrutiny.cached ? run_witnesses_once(solution, witnesses, verdict) : run_witnesses(plan, witnesses, verdict);
  if (verdict.finding) return verdict;

  std::optional<double> corner_ms = verdict.hazard_ms;
  verdict.finding = timed(corner_ms, [&] { return verify::check_corners(plan, as_it_is(solution), tiling); });
  if (verdict.hazard_ms) verdict.hazard_ms = corner_ms;
  Verdict untimed;
  if (!verdict.finding && scrutiny.full) verdict.finding = run_witnesses(plan, {as_it_is(solution)}, untimed);
  return verdict;
}

void require_verified(const Solution& solution) {
  if (const auto finding = verdict_on(solution).finding) {
    internal_error("{} fails on the emulator: {}: {}", solution.name(), finding->kind, finding->message);
  }
}

std::optional<compile::CacheEntry> require_sound_far_corners(const Solution& solution, const Layout& layout) {
  const std::optional<Problem> largest = largest_like(solution, layout);
  if (!largest) return std::nullopt;
  const Witness witness{*largest, recipe::sizes_for(*largest, solution.config(), solution.target())};
  std::string text = identity_of(solution, {witness});
  for (const auto& [name, value] : witness.sizes) text += fmt::format(" {}={}", name, value);
  compile::CacheEntry proof{"corners", sha256(text), "PASS"};
  if (compile::read_cache(proof.kind, proof.key) == proof.content) return proof;
  if (const auto finding = verify::check_corners(solution.plan(), witness, tiling_of(solution))) {
    internal_error("{} fails on the emulator: {}: {}", solution.name(), finding->kind, finding->message);
  }
  compile::write_cache(proof.kind, proof.key, proof.content);
  return proof;
}

compile::CacheEntry proof_of(const Solution& solution) {
  require_verified(solution);
  return {"verdict", identity_of(solution, verify::witnesses(solution.problem(), solution.plan(), tiling_of(solution))),
          "PASS"};
}

std::optional<Finding> finding_in(const ir::Plan& mutant, const Solution& solution) {
  const verify::Tiling tiling = tiling_of(solution);
  Verdict untimed;
  const std::optional<Finding> finding =
      run_witnesses(mutant, verify::witnesses(solution.problem(), mutant, tiling), untimed);
  return finding ? finding : verify::check_corners(mutant, as_it_is(solution), tiling);
}

}  // namespace kw::runtime
