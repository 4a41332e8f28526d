#include "import/problem_list.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "import/aiter.hpp"
#include "import/flag_line.hpp"
#include "import/rocmlir.hpp"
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

void read_one_file(const std::string& path, const ReadOptions& options, ProblemList& list) {
  const std::string text = with_context(path, [content = read_file(path)] { return decode_text(content); });
  const std::vector<std::string_view> lines = split(text, '\n');
  if (std::ranges::all_of(lines, [](std::string_view line) { return without_comment(line).empty(); })) return;
  if (read_aiter_csv(path, text, options, list)) return;
  if (std::ranges::none_of(lines, [](std::string_view line) { return looks_like_problem(without_comment(line)); })) {
    bad_input(
        "{}:1: the format is not recognised. Give a CSV whose header has the columns M, N and K, rocMLIR's attention "
        "lines, or lines such as: gemm m=16 n=4096 k=4096",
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
  for (const Problem& problem : with_context(place, read)) {
    std::string text = to_text(problem);
    const auto [entry, added] = positions_.try_emplace(text, problems.size());
    if (added) problems.push_back({problem, std::move(text)});
    ++problems[entry->second].count;
  }
} catch (const Error& error) {
  if (error.kind() != ErrorKind::unsupported) throw;
  refusals.emplace_back(error.what());
}

ProblemList read_problems(const std::vector<std::string>& arguments, const ReadOptions& options) {
  ProblemList list;
  for (const std::string& argument : arguments) {
    if (looks_like_problem(argument) && !file_exists(argument)) {
      note_unused_family(quote(argument), options, list);
      RocmlirReader rocmlir(list);
      read_line(quote(argument), without_comment(argument), rocmlir, list);
    } else {
      read_one_file(argument, options, list);
    }
  }
  return list;
}

}  // namespace kw::import
