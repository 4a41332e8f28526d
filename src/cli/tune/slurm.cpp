#include "cli/tune/slurm.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "compile/process.hpp"
#include "runtime/table_writer.hpp"

namespace kw::cli {
namespace {

namespace fs = std::filesystem;

std::string for_the_shell(std::string_view word) {
  std::string quoted = "'";
  for (const char character : word) quoted += character == '\'' ? R"('\'')" : std::string(1, character);
  return quoted + "'";
}

// sbatch reads % and \ in its own paths as patterns, so the script redirects its output itself.
std::string script_for(const Options& options, const fs::path& folder) {
  std::vector<std::string> words(options.arguments.size());
  std::ranges::transform(options.arguments, words.begin(), for_the_shell);
  words.insert(std::ranges::find(words, "'--'"), "--slurm-task \"$SLURM_ARRAY_TASK_ID\"");
  return fmt::format("#!/bin/sh\nexec >{}/\"$SLURM_ARRAY_TASK_ID\".out 2>&1\ncd {} && exec {} {}\n",
                     for_the_shell(folder.string()), for_the_shell(fs::current_path().string()),
                     for_the_shell(fs::read_symlink("/proc/self/exe").string()), join(words, " "));
}

std::set<fs::path> files_in(const fs::path& folder, std::string_view extension) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == extension) files.insert(entry.path());
  }
  return files;
}

// Moves the tasks' rows into the table.
void collect(const fs::path& folder, const std::string& table) {
  const std::set<fs::path> files = files_in(folder, ".jsonl");
  std::vector<std::shared_ptr<const runtime::Table>> parts;
  parts.reserve(files.size());
  for (const fs::path& file : files) parts.push_back(read_table(file));
  runtime::TableWriter(table).put(runtime::merge_tables(parts).rows);
  for (const fs::path& file : files) fs::remove(file);
}

// Gives the number of problems that have no rows.
size_t show_results(const Options& options, const Job& job, const std::string& table) {
  std::set<std::string> wanted;
  for (const import::ListedProblem& listed : job.problems()) wanted.insert(runtime::lookup_key(listed.problem));
  std::set<std::string> found;
  std::set<std::string> measured;
  for (const runtime::TableRow& row : *runtime::load_table(table)) {
    if (!wanted.contains(row.lookup_key)) continue;
    found.insert(row.lookup_key);
    if (row.measured) measured.insert(row.lookup_key);
    if (options.json) job.print(row.json, {});
  }
  job.say(fmt::format("{} has rows for {} of {} problems.", table, found.size(), wanted.size()));
  if (measured.size() < found.size()) {
    warn(
        fmt::format("{} of {} problems have only estimated rows. To get GPUs, add an option such as --sbatch=--gpus=1.",
                    found.size() - measured.size(), wanted.size()));
  }
  return wanted.size() - found.size();
}

}  // namespace

int tune_with_slurm(const Options& options, const TuneSettings& settings, const Job& job) {
  const std::optional<std::string> sbatch = compile::find_program("sbatch");
  if (!sbatch)
    bad_input("--slurm needs sbatch, which is not in PATH. Install Slurm's client, or use --shard and merge.");
  for (const std::string& argument : options.problems) {
    if (file_exists(argument) && (!fs::is_regular_file(argument) || argument.starts_with("/dev/std")))
      bad_input("the tasks of --slurm cannot read {}, which is not a regular file. Save it as one.", argument);
  }
  const fs::path folder = fs::absolute(settings.slurm_folder());
  make_folders(folder);
  collect(folder, settings.table);  // What a run that was cut off has left.
  for (const fs::path& old : files_in(folder, ".out")) fs::remove(old);
  const std::string script = folder / "task.sh";
  replace_file(script, script_for(options, folder));

  const int tasks = options.tuning.slurm_tasks;
  std::vector<std::string> command = {*sbatch, "--wait", "--job-name=kernwright", "--output=/dev/null",
                                      fmt::format("--array=0-{}", tasks - 1)};
  command.insert(command.end(), options.tuning.sbatch.begin(), options.tuning.sbatch.end());
  command.push_back(script);
  warn(fmt::format("waiting for a job array of {} tasks, whose output goes to {}.", tasks, settings.slurm_folder()));
  const compile::Finished array = compile::run_program(command);
  collect(folder, settings.table);

  if (show_results(options, job, settings.table) == 0 && array.succeeded) {
    if (files_in(folder, ".log").empty()) {
      for (const fs::path& output : files_in(folder, ".out")) fs::remove(output);
      fs::remove(script);
      std::error_code holds_more;
      fs::remove(folder, holds_more);
    }
    return job.status();
  }
  warn(fmt::format("not every task succeeded: see {}. The same command goes on from here. sbatch said: {}",
                   settings.slurm_folder(), join(split_words(array.output), " ")));
  return kFailed;
}

}  // namespace kw::cli
