#include "tune/tuner.hpp"

#include <algorithm>
#include <set>

#include "base/parallel.hpp"
#include "runtime/verdict.hpp"
#include "tune/cublaslt.hpp"

namespace kw::tune {
namespace {

using recipe::Candidate;
using runtime::Platform;

constexpr double kHotFlops = 12e9;  // About 12 microseconds of the tensor cores.
constexpr double kSustainSeconds = 0.8;

// A candidate after the emulator, the compiler and the audit.
struct Built {
  runtime::SolutionPointer solution;
  std::optional<ir::Rejection> rejection;
  std::optional<std::string> failure;
};

Built build(const Problem& problem, const Candidate& candidate, const Target& target) try {
  const auto solution = std::make_shared<const runtime::Solution>(problem, candidate.config, target);
  if (const auto finding = verdict_on(*solution).finding)
    return {.failure = fmt::format("{}: {}", finding->kind, finding->message)};
  if (compile::Compiler::find(target.name) == nullptr) return {solution};
  const std::optional<ir::Rejection> rejection = solution->audit();
  return {rejection ? nullptr : solution, rejection};
} catch (const Error& error) {
  if (error.kind() != ErrorKind::internal) throw;
  return {.failure = error.what()};
}

std::vector<Built> build_all(const Problem& problem, std::span<const Candidate> candidates, const Target& target) {
  std::vector<Built> built(candidates.size());
  parallel_for(built.size(), [&](size_t i) { built[i] = build(problem, candidates[i], target); });
  return built;
}

std::vector<Candidate> ranking(const Problem& problem, const Platform& platform, const TuneOptions& options) {
  return options.only.empty() ? recipe::search(problem, platform.space(options.pins)) : options.only;
}

// How many of the ranked candidates go into the first heat. Those estimated at twice the best's time cannot win.
size_t first_heat(const std::vector<Candidate>& ranked, const Platform& platform, const TuneOptions& options) {
  const auto hopeful = std::ranges::count_if(ranked, [&](const Candidate& candidate) {
    return candidate.accepted() && candidate.estimated_us < 2 * ranked.front().estimated_us;
  });
  const int64_t raced = platform.device != nullptr ? std::min<int64_t>(hopeful, options.candidates) : 0;
  return std::min(std::max<int64_t>(raced, options.top_k), std::ranges::count_if(ranked, &Candidate::accepted));
}

class Tuner {
 public:
  Tuner(const Problem& problem, const Platform& platform, const TuneOptions& options)
      : problem_(problem),
        platform_(platform),
        options_(options),
        space_(platform.space(options.pins)),
        hot_(problem.flops() > kHotFlops) {}

  Outcome run() {
    const std::vector<Candidate> ranked = ranking(problem_, platform_, options_);
    for (const Candidate& candidate : ranked) {
      if (const auto& rejection = candidate.screening.rejection) note(*rejection);
    }
    if (platform_.device != nullptr && ranked.front().accepted()) {
      compile::Compiler::require(platform_.target.name);
      bench_ = std::make_unique<Workbench>(*platform_.device, problem_);
    }

    // When a candidate drops out, the next in the ranking takes its place.
    std::span<const Candidate> waiting(ranked.data(), std::ranges::count_if(ranked, &Candidate::accepted));
    size_t heat = first_heat(ranked, platform_, options_);
    while (heat > 0) {
      enter(waiting.first(heat));
      waiting = waiting.subspan(heat);
      heat = std::clamp<int64_t>(options_.top_k - std::ssize(entrants_), 0, std::ssize(waiting));
    }
    if (bench_ && !entrants_.empty() && !problem_.empty()) {
      if (options_.only.empty()) refine();
      race_finalists();
    }

    std::ranges::stable_sort(entrants_, {}, &Entrant::us);
    entrants_.resize(std::min<size_t>(entrants_.size(), options_.top_k));
    for (const Entrant& entrant : entrants_) outcome_.rows.push_back(row_for(entrant));
    if (entrants_.empty() && outcome_.failures.empty()) outcome_.refusal = first_rejection_;
    return std::move(outcome_);
  }

 private:
  struct Entrant {
    runtime::SolutionPointer solution;
    double estimated_us;
    double us;
    Contender contender;
    double error = 0;
  };

  void note(const ir::Rejection& rejection) {
    ++outcome_.rejections[rejection.code];
    if (!first_rejection_) first_rejection_ = rejection.message;
  }

  // Busy tensor cores make the clock jump by a tenth, and short turns flatter a kernel that draws more power. The
  // estimate has neither fault, so until the last race it counts as much as the time does.
  void keep_best(size_t count) {
    std::ranges::stable_sort(entrants_, {}, [&](const Entrant& of) { return of.us * (hot_ ? of.estimated_us : 1); });
    if (entrants_.size() > count) entrants_.resize(count);
  }

  // Builds and checks the candidates that are new, and gives each that passes a first time.
  void enter(std::span<const Candidate> offered) {
    std::vector<Candidate> candidates;
    std::ranges::copy_if(offered, std::back_inserter(candidates),
                         [&](const Candidate& c) { return seen_.insert(to_text(c.config)).second; });
    const size_t first = entrants_.size();
    const std::vector<Built> built = build_all(problem_, candidates, platform_.target);
    for (size_t i = 0; i < built.size(); ++i) {
      const auto& [solution, rejection, failure] = built[i];
      if (rejection) note(*rejection);
      if (failure)
        outcome_.failures.push_back(
            fmt::format("{}: {}", recipe::readable_name(problem_, candidates[i].config), *failure));
      Entrant entrant{solution, candidates[i].estimated_us, candidates[i].estimated_us};
      if (solution && (!bench_ || passes_on_card(entrant))) entrants_.push_back(std::move(entrant));
    }
    const std::span<Entrant> fresh = std::span(entrants_).subspan(first);
    const bool timed = bench_ && !problem_.empty();
    if (timed) time(fresh, hot_ ? 7 : 3);
    for (const Entrant& entrant : fresh) {
      outcome_.trials.push_back(
          {entrant.solution->config(), entrant.estimated_us, timed ? std::optional(entrant.us) : std::nullopt});
    }
  }

  bool passes_on_card(Entrant& entrant) {
    entrant.contender = Contender::of(entrant.solution, bench_->device());
    const Verdict verdict = with_context(entrant.solution->name(), [&] { return bench_->check(entrant.contender); });
    entrant.error = verdict.relative_error();
    if (!verdict.right())
      outcome_.failures.push_back(fmt::format("{}: {}", entrant.solution->name(), verdict.complaint()));
    return verdict.right();
  }

  static std::vector<Contender> contenders_of(std::span<const Entrant> entrants) {
    std::vector<Contender> contenders;
    for (const Entrant& entrant : entrants) contenders.push_back(entrant.contender);
    return contenders;
  }

  void time(std::span<Entrant> entrants, int rounds) {
    const std::vector<double> times = bench_->race(contenders_of(entrants), rounds);
    for (size_t i = 0; i < entrants.size(); ++i) entrants[i].us = times[i];
  }

  // Climbs from the leaders through the choices that the cost model cannot see.
  void refine() {
    for (const size_t leaders : {2, 1}) {
      keep_best(options_.top_k + 5);
      time(entrants_, hot_ ? 7 : 3);
      keep_best(entrants_.size());
      std::vector<Candidate> near;
      for (size_t i = 0; i < std::min(leaders, entrants_.size()); ++i) {
        std::ranges::move(recipe::neighbours(problem_, entrants_[i].solution->config(), space_),
                          std::back_inserter(near));
      }
      enter(near);
    }
  }

  // The least of many noisy times is biased, so the stored times come from a race of their own.
  void race_finalists() {
    keep_best(options_.top_k + 4);
    time(entrants_, 9);
    const bool sustained = bench_->power_limited();
    keep_best(options_.top_k + (sustained ? 2 : 0));
    std::vector<Contender> contenders = contenders_of(entrants_);
    const std::optional<Contender> peer = best_peer(*bench_);
    if (peer) contenders.push_back(*peer);
    const std::vector<double> times =
        sustained ? bench_->sustain(contenders, kSustainSeconds) : bench_->race(contenders, 9);
    for (size_t i = 0; i < entrants_.size(); ++i) entrants_[i].us = times[i];
    if (peer) outcome_.peer_us = times.back();
  }

  [[nodiscard]] runtime::TableRow row_for(const Entrant& entrant) const {
    const runtime::Solution& solution = *entrant.solution;
    const compile::Compiler* compiler = platform_.compiler();
    JsonObject row;
    row.set("format", runtime::kTableFormat)
        .set("problem", to_text(problem_))
        .set("target", platform_.target.name)
        .set("device", platform_.device_name())
        .set("compute_units", platform_.target.compute_units)
        .set("rank", outcome_.rows.size() + 1)
        .set("name", solution.name())
        .set("kernel_name", recipe::readable_name(problem_, solution.config(), recipe::NameOf::kernel))
        .set("key", solution.key())
        .set("config", to_text(solution.config()))
        .set("us", entrant.us)
        .set("evidence", bench_ ? "run" : "estimated")
        .set("workspace_bytes", solution.bind().workspace_bytes)
        .set("compiler", compiler != nullptr ? std::optional(compiler->version()) : std::nullopt);
    if (bench_) row.set("error", entrant.error);
    if (outcome_.peer_us) row.set("peer", peer_version()).set("peer_us", outcome_.peer_us);
    return runtime::TableRow::from_json(row, {});
  }

  const Problem& problem_;
  const Platform& platform_;
  const TuneOptions& options_;
  recipe::SearchSpace space_;
  bool hot_;
  std::unique_ptr<Workbench> bench_;
  std::set<std::string> seen_;
  std::vector<Entrant> entrants_;
  std::optional<std::string> first_rejection_;
  Outcome outcome_;
};

}  // namespace

void prepare_ahead(const Problem& problem, const Platform& platform, const TuneOptions& options) {
  const std::vector<Candidate> ranked = ranking(problem, platform, options);
  build_all(problem, std::span(ranked).first(first_heat(ranked, platform, options)), platform.target);
}

Outcome tune(const Problem& problem, const Platform& platform, const TuneOptions& options) {
  return Tuner(problem, platform, options).run();
}

}  // namespace kw::tune
