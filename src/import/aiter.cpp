#include "import/aiter.hpp"

#include <algorithm>
#include <array>

#include "import/aiter_experts.hpp"
#include "import/aiter_row.hpp"
#include "import/csv.hpp"
#include "import/hipblaslt/forms.hpp"
#include "import/lines.hpp"

namespace kw::import {
namespace {

// What aiter's tuner or ours found, which says nothing about the problem.
constexpr auto kResultColumns =
    std::to_array<std::string_view>({"", "gfx", "cu_num", "libtype", "solidx", "kernelid", "splitk", "us", "kernelname",
                                     "err_ratio", "errratio", "tflops", "bw", "evidence", "config", "failure"});

constexpr auto kSummaryLabels =
    std::to_array<std::string_view>({"total", "total:", "totals", "grand total", "subtotal", "sum", "average", "mean"});

bool contains(const auto& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

// A spreadsheet's errors start with the same mark: #N/A, #REF!, #NAME?, and #### for a column that is too narrow.
bool is_comment(const Cells& cells) {
  const std::string& first = cells.front();
  const bool error = first == "#N/A" || first.ends_with('!') || first.ends_with('?') || first.ends_with("##");
  const bool remark = !error || cells.size() == 1 || first.find(' ') != std::string::npos;
  return first.starts_with('#') && remark;
}

// Titles and comments may stand above it. hipBLASLt's tables have M, N and K too, but in column-major terms.
std::optional<CsvHeader> find_header(std::string_view text) {
  constexpr int kLinesSearched = 50;
  constexpr auto kSizes = std::to_array<std::string_view>({"m", "n", "k"});
  for (int line = 1; line <= kLinesSearched && !text.empty(); ++line) {
    const std::string_view candidate = trim(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size() - 1, text.find('\n')) + 1);
    if (candidate.starts_with('#')) continue;
    if (hipblaslt::results_header(candidate, line)) break;
    if (std::optional<CsvHeader> header = CsvHeader::of(candidate, line, kSizes)) return header;
    if (std::optional<CsvHeader> header = CsvHeader::of(candidate, line, kFmoeSizes)) return header;
  }
  return std::nullopt;
}

bool is_of_experts(const CsvHeader& header) { return !header.has("m") || !header.has("n") || !header.has("k"); }

bool is_result(const CsvHeader& header, std::string_view column) {
  return contains(kResultColumns, column) || (is_fmoe_remark(column) && is_of_experts(header));
}

// A quoted cell may hold line ends, so a record may go on past `text`. That then gets the rest.
Cells read_record(std::string& text, LineReader& file, char separator) {
  constexpr int kMostLines = 100;
  const int64_t first = file.number();
  for (;;) {
    if (std::optional<Cells> cells = split_record(text, separator)) return std::move(*cells);
    const std::optional<std::string_view> more = file.next();
    if (!more || file.number() - first == kMostLines) bad_input("{}:{}: a quote is never closed.", file.name(), first);
    (text += '\n') += *more;
  }
}

AiterRow row_of(const CsvHeader& header, const Cells& cells) {
  header.require_fit(cells);
  // The label may stand in a column that is not read.
  if (contains(kSummaryLabels, lower_case(cells.front())))
    bad_input("the row is labelled {}, and so is no problem. Remove it.", quote(cells.front()));
  AiterRow row;
  for (size_t i = 0; i < std::min(header.columns.size(), cells.size()); ++i) {
    if (!is_result(header, header.columns[i])) row[header.columns[i]] = cells[i];
  }
  return row;
}

// Our tuner's profile has it, and it says more than aiter's columns can.
std::string problem_line_in(const CsvHeader& header, const Cells& cells) {
  const auto column = static_cast<size_t>(std::ranges::find(header.columns, "problem") - header.columns.begin());
  const std::string cell = column < std::min(header.columns.size(), cells.size()) ? cells[column] : "";
  return is_problem_line(cell) ? cell : "";
}

Reading read_problem_line(const std::string& line, const AiterRow& row) {
  const Problem problem = parse_problem(line);
  if (const GemmProblem* gemm = problem.gemm()) {
    for (const auto& [column, size] : {std::pair("m", gemm->m), {"n", gemm->n}, {"k", gemm->k}}) {
      if (whole_number(column, row.at(column)) != std::to_string(size))
        bad_input("{} is {}, but {} in the column problem. Make them agree.", column, quote(row.at(column)), size);
    }
  }
  return {{problem}};
}

// A table of experts has no family.
void check_header(const std::string& path, const CsvHeader& header, std::optional<AiterFamily> family,
                  ProblemList& list) {
  if (family && contains(header.columns, "b") && contains(header.columns, "batch")) {
    bad_input("{}:{}: the columns B and batch both give the batch. Remove one.", path, header.line);
  }
  for (const std::string& column : header.columns) {
    if (!(family ? is_problem_column : is_fmoe_column)(column)) {
      if (!is_result(header, column) && column != "problem")
        list.notices.push_back(fmt::format("{}:{}: the column {} is not used.", path, header.line, quote(column)));
    } else if (std::ranges::count(header.columns, column) > 1) {
      bad_input("{}:{}: the column {} appears twice. Remove one.", path, header.line, quote(column));
    } else if (family && !is_read_in(*family, column)) {
      list.notices.push_back(
          fmt::format("{}:{}: the column {} is not used, since the file is read as of the {} family.", path,
                      header.line, quote(column), name_of(*family)));
    }
  }
}

}  // namespace

bool is_aiter_csv(std::string_view text) { return find_header(text).has_value(); }

void read_aiter_csv(LineReader& file, const ReadOptions& options, ProblemList& list) {
  const std::optional<CsvHeader> found = find_header(file.head());
  if (!found) bad_input("{} changed while it was read. Try again.", file.name());
  const CsvHeader& header = *found;
  std::optional<AiterFamily> family;
  if (!is_of_experts(header)) {
    family = options.family ? *options.family : family_of_file(file.name(), header.columns);
  } else if (options.family) {
    list.notices.push_back(fmt::format("{}: --family is for GEMMs, and does not change these layers.", file.name()));
  }
  check_header(file.name(), header, family, list);
  Tally tally(file.name(), options.fnuz, list);
  while (const std::optional<std::string_view> next = file.next()) {
    const int64_t line = file.number();
    if (line <= header.line) continue;
    std::string text(*next);
    const Cells cells = read_record(text, file, header.separator);
    if (std::ranges::all_of(cells, &std::string::empty) || is_comment(cells) || header.is_repeated_by(cells)) continue;
    const std::string written = family ? problem_line_in(header, cells) : "";
    tally.add(line, written.empty() ? Source::list : Source::ours, text, [&] {
      const AiterRow row = row_of(header, cells);
      if (!family) return read_fmoe_row(row, options.fnuz);
      return written.empty() ? read_aiter_row(row, *family, options.family.has_value(), options.fnuz)
                             : read_problem_line(written, row);
    });
  }
  tally.finish();
}

}  // namespace kw::import
