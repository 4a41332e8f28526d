#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/bench_flags.hpp"
#include "cli/job.hpp"

namespace kw::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("kernwright ") + KW_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("A PROBLEM is a file, or one quoted line such as \"gemm m=16 n=4096 k=4096\".");
    add_common_options(app_);

    add("info", info, "Show devices, compilers and limits, and where each limit comes from", "");
    with_problems(add("problems", problems, "Read files and print each distinct problem", " shapes.csv"));
    with_problems(add("candidates", candidates, "List the configs for a problem, rejected ones too", kExample));
    choosing(add("explain", explain, "Say which kernel a problem gets, and why", kExample));
    CLI::App& verifying =
        choosing(add("verify", verify, "Check the chosen kernel on the emulator", std::string(kExample) + " --all"));
    verifying.add_flag("--all", options_.all, "Check every candidate, or every config that a file pins");
    verifying.add_flag("--mutate", options_.mutate, "Plant faults in the kernel, and check that each is caught");
    verifying.add_flag("--full", options_.full, "Also emulate the whole problem, which must be small");

    CLI::App& sweeping =
        add("sweep", sweep, "Check random problems with random configs", " gemm --samples 200 --seed 1");
    sweeping.add_option("OPERATION", options_.operation, "What to draw")
        ->required()
        ->check(CLI::IsMember({"gemm", "attention"}));
    sweeping.add_option("--samples", options_.samples, "How many to draw")
        ->check(CLI::Range(0, 1000000000))
        ->capture_default_str();
    sweeping.add_option("--seed", options_.seed, "The same seed gives the same draws")->capture_default_str();
    sweeping.add_option("--config", options_.config, "Keys to pin in every draw");
    for (CLI::App* command : {&verifying, &sweeping})
      command->add_flag("--no-cache", options_.no_cache, "Ignore earlier verdicts");

    choosing(add("compile", compile, "Write a kernel's source, binary and plan.json",
                 std::string(kExample) + " --out kernel"))
        .add_option("--out", options_.output, "The folder to write to")
        ->required();
    choosing(add("bench", bench, "Time the chosen kernel, and a GEMM beside cuBLASLt's best algorithm", kExample))
        .add_option("--sustain", options_.sustain_seconds,
                    "Seconds that each power-limited kernel runs alone; 0 interleaves them")
        ->check(CLI::Range(0.0, 60.0))
        ->capture_default_str();

    CLI::App& tuning = with_problems(
        add("tune", tune, "Find the fastest checked kernel for each problem", " shapes.csv -o table.jsonl"));
    tuning.add_option("-o,--output", options_.output, "The table to create or update")->required();
    tuning.add_option("--top-k", options_.top_k, "Rows to keep for each problem")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    tuning.add_option("--candidates", options_.candidates, "How many of the cost model's best to race on the GPU")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    tuning.add_option("--profile", options_.profile, "A file for the time of every candidate that was raced");
  }

  int run(int argc, char** argv) {
    try {
      const std::vector<std::string> arguments = fold_bench_flags({argv + 1, argv + argc});
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));  // CLI11 takes them from the back.
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      bad_input("{}. Run kernwright --help for the commands and their options.", error.what());
    }
    if (app_.get_subcommands().empty()) bad_input("no command is given. Run kernwright --help for a list.");
    return commands_.at(app_.get_subcommands().front()->get_name())(options_);
  }

 private:
  using Command = int (*)(const Options&);
  static constexpr const char* kExample = " \"gemm m=16 n=4096 k=4096\"";

  void add_common_options(CLI::App& command) {
    command.add_option("--target", options_.target,
                       "sm_90a, gfx942, gfx950, gfx1201 or gfx1250. A Tensile file may name the default");
    command.add_flag("--json", options_.json, "Print one JSON object a line, and no summary");
  }

  CLI::App& add(const std::string& name, Command function, const std::string& description, const std::string& example) {
    commands_[name] = function;
    CLI::App& command = *app_.add_subcommand(name, description);
    command.footer("Example: kernwright " + name + example);
    add_common_options(command);
    return command;
  }

  CLI::App& with_problems(CLI::App& command) {
    command.add_option("PROBLEM", options_.problems, "Files of problems, or quoted problem lines")->required();
    command.add_option(
        "--family", options_.family,
        "aiter's family for CSV files, whatever their names say: " + join(spellings(import::AiterFamily{}), ", "));
    command.add_option("--tp", options_.tensor_parallel, "How many GPUs share the model of a config.json (default 1)")
        ->check(CLI::Range(1, 65536));
    command.add_option("--config", options_.config, "Keys to pin, as in \"tile=128x256x64 stages=4\"");
    return command;
  }

  CLI::App& choosing(CLI::App& command) {
    with_problems(command).add_option("--tables", options_.tables,
                                      "A ':' list of tables, in place of KERNWRIGHT_TABLES");
    return command;
  }

  CLI::App app_{"Kernwright generates, verifies, tunes and runs GPU GEMM and attention kernels.", "kernwright"};
  Options options_;
  std::map<std::string, Command> commands_;
};

}  // namespace
}  // namespace kw::cli

int main(int argc, char** argv) try {
  return kw::cli::CommandLine().run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernwright: %s\n", error.what());
  const auto* ours = dynamic_cast<const kw::Error*>(&error);
  return ours != nullptr ? kw::cli::exit_status_of(*ours) : kw::cli::kFailed;
}
