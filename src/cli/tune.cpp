#include <atomic>
#include <chrono>
#include <thread>

#include "base/files.hpp"
#include "cli/job.hpp"
#include "tune/tuner.hpp"

namespace kw::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

tune::TuneOptions for_problem(tune::TuneOptions options, const Job& job, const Problem& problem) {
  options.only = job.pinned(problem);
  return options;
}

// Builds the first candidates of the problems to come, on the cores that the problem at hand leaves idle.
class Lookahead {
 public:
  Lookahead(const Job& job, const tune::TuneOptions& options) {
    for (std::jthread& thread : threads_) {
      thread = std::jthread([&](const std::stop_token& stop) {
        for (size_t index = next_++; index < job.problems().size() && !stop.stop_requested(); index = next_++) {
          try {
            const Problem& problem = job.problems()[index].problem;
            tune::prepare_ahead(problem, job.platform(), for_problem(options, job, problem));
          } catch (const std::exception&) {
            continue;  // The problem's own turn meets the same error, and reports it.
          }
        }
      });
    }
  }

 private:
  std::atomic<size_t> next_ = 1;
  std::array<std::jthread, 2> threads_;
};

// A profile replaces its file, so that must hold nothing else.
void require_profile(const std::string& path, const std::string& table) {
  require_writable(path);
  if (same_file(path, table)) bad_input("--profile and -o both name {}. Give two files.", table);
  const std::string content = file_exists(path) ? read_file(path) : "";
  const bool profile = content.starts_with(R"({"problem":)") && content.find(R"("estimated_us":)") != std::string::npos;
  if (!content.empty() && !profile) {
    bad_input("--profile would overwrite {}, which is not a profile. Name another file.", path);
  }
}

class TuneRun {
 public:
  explicit TuneRun(const Options& options)
      : options_(options), job_(options), tuning_{job_.pins(), options.top_k, options.candidates} {
    require_writable(options.output);
    if (options.profile) require_profile(*options.profile, options.output);
    if (file_exists(options.output)) runtime::load_table(options.output);  // Refuse now to overwrite anything else.
  }

  int run() {
    const Lookahead lookahead(job_, tuning_);
    try {
      job_.for_each([&](const import::ListedProblem& listed) { tune_one(listed); });
    } catch (const Error&) {
      save();
      throw;
    }
    if (job_.problems().empty() && !file_exists(options_.output)) runtime::update_table(options_.output, {});
    save();
    summarise();
    return job_.status();
  }

 private:
  void tune_one(const import::ListedProblem& listed) {
    ++started_;
    const tune::Outcome outcome =
        tune::tune(listed.problem, job_.platform(), for_problem(tuning_, job_, listed.problem));
    for (const auto& [code, count] : outcome.rejections) rejections_[code] += count;
    for (const std::string& failure : outcome.failures) {
      warn(fmt::format("{}: {}", listed.text, failure));
      job_.note_failure();
    }
    if (outcome.refusal) fail(ErrorKind::unsupported, "no kernel for {}: {}", listed.text, *outcome.refusal);
    if (outcome.rows.empty()) internal_error("no candidate for {} survived.", listed.text);

    ++tuned_;
    for (const runtime::TableRow& row : outcome.rows) {
      if (options_.json) job_.print(row.json, {});
      unsaved_.push_back(row);
    }
    for (const tune::Trial& trial : outcome.trials) {
      profile_ += JsonObject()
                      .set("problem", listed.text)
                      .set("config", to_text(trial.config))
                      .set("estimated_us", trial.estimated_us)
                      .set("us", trial.us)
                      .text() +
                  "\n";
    }
    report_progress(listed, outcome);
    if (seconds_since(saved_) > 1) save();  // Every save rewrites the whole table.
  }

  void report_progress(const import::ListedProblem& listed, const tune::Outcome& outcome) {
    const runtime::TableRow& best = outcome.rows.front();
    std::string speed = fmt::format("{:.1f} us{}", best.us, best.measured ? "" : " estimated");
    if (outcome.peer_us) {
      ratios_.add(listed.text, *outcome.peer_us / best.us);
      speed += fmt::format(", {:.2f}x cuBLASLt", *outcome.peer_us / best.us);
    }
    fmt::print(stderr, "[{}/{} {:.0f}s] {}: {}, {}\n", started_, job_.problems().size(), seconds_since(start_),
               listed.text, speed, config_tags(best.config));
  }

  void save() {
    if (!unsaved_.empty()) runtime::update_table(options_.output, unsaved_);
    if (options_.profile) replace_file(*options_.profile, profile_);
    unsaved_.clear();
    saved_ = Clock::now();
  }

  void summarise() const {
    job_.say(fmt::format("Tuned {} of {} problems in {:.0f} s; the table is {}.", tuned_,
                         job_.problems().size() + job_.refused(), seconds_since(start_), options_.output));
    std::vector<std::string> counts;
    counts.reserve(rejections_.size());
    for (const auto& [code, count] : rejections_) counts.push_back(fmt::format("{} {}", code, count));
    if (!counts.empty()) job_.say(fmt::format("Configs rejected, by reason: {}.", join(counts, ", ")));
    if (job_.platform().device == nullptr) {
      job_.say(
          "No GPU was used: the rows are the cost model's choices, checked on the emulator, and marked estimated.");
    } else if (!job_.platform().target.can.wavefronts) {
      const std::string summary = ratios_.summary(job_.platform().device_name());
      job_.say(summary.empty() ? "No peer was raced: cuBLASLt is not installed, or cannot do these problems."
                               : summary);
    }
  }

  const Options& options_;
  Job job_;
  tune::TuneOptions tuning_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point saved_;
  size_t started_ = 0;
  size_t tuned_ = 0;
  runtime::Table unsaved_;
  std::string profile_;
  std::map<std::string, int> rejections_;
  Ratios ratios_;
};

}  // namespace

int tune(const Options& options) { return TuneRun(options).run(); }

}  // namespace kw::cli
