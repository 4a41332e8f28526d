#include <algorithm>

#include "base/parallel.hpp"
#include "cli/job.hpp"

namespace kw::cli {
namespace {

// Without --all, the one that would be chosen; or the first rejected one, if none would.
std::vector<recipe::Candidate> subjects(const Job& job, const GemmProblem& problem, bool all) {
  const recipe::SearchSpace space = job.platform().space(job.pins());
  if (all) return recipe::search(problem, space);
  try {
    return {recipe::assess(problem, job.select(problem, false).solution->config(), space)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return {recipe::search(problem, space).front()};
  }
}

}  // namespace

int verify(const Options& options) {
  Job job(options);
  std::map<std::string, int> tally;
  job.for_each([&](const import::ListedProblem& listed) {
    const std::vector<recipe::Candidate> all = subjects(job, listed.problem, options.all);
    std::vector<std::optional<verify::Finding>> findings(all.size());
    parallel_for(all.size(), [&](size_t i) {
      if (all[i].accepted())
        findings[i] = runtime::Solution(listed.problem, all[i].config, job.platform().target).verify();
    });
    for (size_t i = 0; i < all.size(); ++i) {
      const auto& rejection = all[i].screening.rejection;
      const auto& finding = findings[i];
      std::string verdict = "PASS";
      std::string detail;
      std::vector<JsonObject> listed_findings;
      if (rejection) {
        verdict = "INVALID";
        detail = ": " + rejection->message;
      } else if (finding) {
        verdict = "FAIL";
        detail = fmt::format(": {}: {}", finding->kind, finding->message);
        listed_findings.push_back(JsonObject().set("kind", finding->kind).set("message", finding->message));
        job.note_failure();
      }
      ++tally[verdict];
      JsonObject row;
      row.set("problem", listed.text)
          .set("name", short_name(all[i].config))
          .set("config", to_text(all[i].config))
          .set("verdict", verdict)
          .set("findings", listed_findings)
          .set("rejected", rejection ? std::optional(json_of(*rejection)) : std::nullopt);
      job.print(row, fmt::format("{:<7} {}  {}{}", verdict, listed.text, short_name(all[i].config), detail));
    }
    if (const auto& rejection = all.front().screening.rejection)
      runtime::refuse(listed.problem, all.front().config, *rejection);
  });
  job.say(fmt::format("{} PASS, {} INVALID, {} FAIL", tally["PASS"], tally["INVALID"], tally["FAIL"]));
  return job.status();
}

}  // namespace kw::cli
