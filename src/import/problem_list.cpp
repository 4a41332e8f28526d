#include "import/problem_list.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "import/aiter.hpp"
#include "import/flag_line.hpp"
#include "import/rocmlir.hpp"
#include "import/tensile/benchmark.hpp"
#include "import/text_file.hpp"

namespace kw::import {
namespace {

std::string_view without_comment(std::string_view line) { return trim(line.substr(0, line.find('#'))); }

bool looks_like_problem(std::string_view line) {
  if (is_rocmlir_line(line)) return true;
  const std::vector<std::string_view> words = split_words(line);
  const bool known = !words.empty() && (words[0] == "gemm" || words[0] == "attention");
  return words.size() > 1 ? words[1].find('=') != std::string_view::npos : known;
}

void note_unused_family(const std::string& place, const ReadOptions& options, ProblemList& list) {
  if (options.family) list.notices.push_back(place + ": --family is for CSV files, and does not change problem lines.");
}

void read_line(const std::string& place, std::string_view line, RocmlirReader& rocmlir, ProblemList& list) {
  if (is_flag(line)) return rocmlir.read(place, line);
  list.add(place, [&] { return parse_problem(line); });
}

void read_table_or_lines(const std::string& path, const std::string& text, const ReadOptions& options,
                         ProblemList& list) {
  const std::vector<std::string_view> lines = split(text, '\n');
  if (std::ranges::all_of(lines, [](std::string_view line) { return without_comment(line).empty(); })) return;
  if (read_aiter_csv(path, text, options, list)) return;
  if (std::ranges::none_of(lines, [](std::string_view line) { return looks_like_problem(without_comment(line)); })) {
    bad_input(
        "{}:1: the format is not recognised. Give a CSV whose header has the columns M, N and K, rocMLIR's attention "
        "lines, a Tensile benchmark file, or lines such as: gemm m=16 n=4096 k=4096",
        path);
  }
  note_unused_family(path, options, list);
  RocmlirReader rocmlir(list);
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = without_comment(lines[i]);
    if (!line.empty()) read_line(fmt::format("{}:{}", path, i + 1), line, rocmlir, list);
  }
}

}  // namespace

void ProblemList::add(const std::string& place, const std::function<Problem()>& read) {
  add_all(place, [&] { return std::vector{read()}; });
}

void ProblemList::add_all(const std::string& place, const std::function<std::vector<Problem>()>& read) try {
  for (const Problem& problem : with_context(place, read)) insert(problem);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::unsupported) throw;
  refusals.emplace_back(error.what());
}

ListedProblem& ProblemList::insert(const Problem& problem, int64_t count) {
  std::string text = to_text(problem);
  const auto [entry, added] = positions_.try_emplace(text, problems.size());
  if (added) problems.push_back({problem, std::move(text)});
  problems[entry->second].count += count;
  return problems[entry->second];
}

const ListedProblem& ProblemList::at(const Problem& problem) const { return problems[positions_.at(to_text(problem))]; }

void require_valid(const GemmProblem& problem) try { validate(problem); } catch (const Error& error) {
  throw Error(error.kind() == ErrorKind::input ? ErrorKind::unsupported : error.kind(), error.what());
}

Inputs::Inputs(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    Input& input = inputs_.emplace_back(Input{argument});
    if (looks_like_problem(argument) && !file_exists(argument)) continue;
    input.text = with_context(argument, [content = read_file(argument)] { return decode_text(content); });
    if (tensile::is_benchmark(*input.text)) input.benchmark = Yaml::parse(argument, *input.text);
  }
}

std::optional<std::string> Inputs::target() const {
  std::optional<std::string> found;
  for (const Input& input : inputs_) {
    const std::optional<std::string> named = input.benchmark ? tensile::target_of(*input.benchmark) : std::nullopt;
    if (found && named && found != named) {
      bad_input("{} is for {}, but an earlier file is for {}. Run them apart, or give --target.", input.argument,
                *named, *found);
    }
    if (named) found = named;
  }
  return found;
}

ProblemList Inputs::problems(const Target& target, std::optional<AiterFamily> family,
                             std::optional<int> tensor_parallel) const {
  const ReadOptions options{family, target.can.fnuz, tensor_parallel};
  ProblemList list;
  for (const auto& [argument, text, benchmark] : inputs_) {
    if (benchmark) {
      note_unused_family(argument, options, list);
      tensile::read_benchmark(argument, *benchmark, target, list);
    } else if (text) {
      read_table_or_lines(argument, *text, options, list);
    } else {
      note_unused_family(quote(argument), options, list);
      RocmlirReader rocmlir(list);
      read_line(quote(argument), without_comment(argument), rocmlir, list);
    }
  }
  return list;
}

}  // namespace kw::import
