#include "import/lines.hpp"

#include <algorithm>
#include <array>

#include "import/aiter_log.hpp"
#include "import/cublaslt_log.hpp"
#include "import/flag_line.hpp"
#include "import/hipblaslt/forms.hpp"
#include "import/rocblas.hpp"
#include "import/rocmlir/line.hpp"
#include "import/tunable_op.hpp"

namespace kw::import {
namespace {

constexpr int64_t kMostBytesBeforeAProblem = int64_t{64} << 20;
constexpr int kMostJoinedLines = 200;

// A form of log line. `find` gives the part of a line that tells the call, or nothing if the line is of another form.
struct LogForm {
  std::optional<std::string_view> (*find)(std::string_view line, std::string& scratch);
  Reading (*read)(std::string_view call);
};

template <auto kFind>
std::optional<std::string_view> in_place(std::string_view line, std::string& /*scratch*/) {
  return kFind(line);
}

// TunableOp comes before the profile, since its lines may end in one.
constexpr auto kLogForms =
    std::to_array<LogForm>({{find_cublaslt_call, read_cublaslt_call},
                            {in_place<hipblaslt::find_rocblas_command>, hipblaslt::read_rocblas_command},
                            {in_place<hipblaslt::find_command>, hipblaslt::read_command},
                            {in_place<find_tunable_op>, read_tunable_op},
                            {in_place<hipblaslt::find_profile>, hipblaslt::read_profile}});

bool is_call(std::string_view line) {
  std::string scratch;
  return find_aiter_miss(line) ||
         std::ranges::any_of(kLogForms, [&](const LogForm& form) { return form.find(line, scratch).has_value(); });
}

std::string_view without_comment(std::string_view line) { return trim(line.substr(0, line.find('#'))); }

// Perhaps with a mistake in it, such as another first word.
bool resembles_problem_line(std::string_view line) {
  const std::vector<std::string_view> words = split_words(line);
  if (words.size() == 1) return is_operation(words[0]);
  return words.size() > 1 && words[1].find('=') != std::string_view::npos;
}

class Lines {
 public:
  Lines(const std::string& name, const ReadOptions& options, ProblemList& list)
      : name_(name), options_(options), tally_(name, options.fnuz, list), list_(list) {}

  void read(int64_t number, std::string_view line, bool unfinished) {
    // A spreadsheet saves an empty row as separators.
    if (line.starts_with('#') || line.find_first_not_of(",;\t \"") == std::string_view::npos) return;
    const std::string_view plain = without_comment(line);
    if (is_problem_line(plain)) return read_listed(number, plain);
    if (is_tunable_op_validator(line) || read_logged(number, line, unfinished) || is_cublaslt_line(line)) {
      logged_ = true;
    } else if (rocmlir::is_line(plain)) {
      read_listed(number, plain);
    } else {
      skip(number, plain);
    }
  }

  void finish() {
    if (options_.family && !missed_)
      list_.notices.push_back(
          fmt::format("{}: --family is for aiter's files, and does not change these lines.", name_));
    if (skipped_ > 0 && logged_) {
      list_.notices.push_back(fmt::format("{}: this line holds no call, and is skipped{}.",
                                          tally_.place(first_skipped_),
                                          skipped_ > 1 ? fmt::format(", as are {} more", skipped_ - 1) : ""));
    } else if (skipped_ > 0) {
      if (!listed_ && !resembles_problem_line(first_skipped_text_)) not_recognised("");
      read_listed(first_skipped_, first_skipped_text_);  // For the error that says what is wrong with it.
    }
    tally_.finish();
  }

 private:
  void read_listed(int64_t number, std::string_view line) {
    listed_ = true;
    if (is_flag(line)) return tally_.add(number, Source::list, line, [&] { return rocmlir::read_line(line); });
    tally_.add(number, Source::ours, line, [&] { return Reading{{parse_problem(line)}}; });
  }

  bool read_logged(int64_t number, std::string_view line, bool unfinished) {
    const auto add = [&](std::string_view text, const auto& read) {
      tally_.add(number, Source::log, text, [&] {
        try {
          return read();
        } catch (const Error& error) {
          if (error.kind() != ErrorKind::input || !unfinished || !logged_) throw;
          fail(ErrorKind::unsupported, "the last line seems to be cut short: {}", error.what());
        }
      });
      return true;
    };
    if (const auto miss = find_aiter_miss(line)) {
      missed_ = true;
      return add(*miss, [&] { return read_aiter_miss(*miss, options_); });
    }
    for (const LogForm& form : kLogForms) {
      if (const auto call = form.find(line, scratch_)) return add(*call, [&] { return form.read(*call); });
    }
    if (std::optional<CsvHeader> header = hipblaslt::results_header(line, number)) {
      results_ = std::move(header);
      results_columns_ = join(results_->columns, ",");
      return true;
    }
    if (!results_ || !hipblaslt::is_results_row(*results_, line)) return false;
    const CsvHeader& header = *results_;
    return add(fmt::format("{}\n{}", results_columns_, line),
               [&] { return hipblaslt::read_results_row(header, line); });
  }

  void skip(int64_t number, std::string_view line) {
    if (skipped_++ == 0) {
      first_skipped_ = number;
      first_skipped_text_ = line;
    }
    skipped_bytes_ += std::ssize(line) + 1;
    if (skipped_bytes_ > kMostBytesBeforeAProblem && !logged_ && !listed_)
      not_recognised(fmt::format(" in its first {}", describe_bytes(kMostBytesBeforeAProblem)));
  }

  [[noreturn]] void not_recognised(std::string_view where) const {
    bad_input(
        "{}:1: the format is not recognised{}. Give a CSV whose header has the columns M, N and K, aiter's fmoe table, "
        "rocMLIR's lines, a "
        "Tensile benchmark file, a log of aiter, hipBLASLt, rocBLAS, cuBLASLt or TunableOp, a model's config.json, or "
        "lines such as: "
        "gemm m=16 n=4096 k=4096",
        name_, where);
  }

  std::string name_;
  const ReadOptions& options_;
  Tally tally_;
  ProblemList& list_;
  std::string scratch_;
  std::optional<CsvHeader> results_;
  std::string results_columns_;
  bool listed_ = false;
  bool logged_ = false;
  bool missed_ = false;  // Whether aiter has logged a miss.
  int64_t skipped_ = 0;
  int64_t skipped_bytes_ = 0;
  int64_t first_skipped_ = 0;
  std::string first_skipped_text_;
};

bool names_a_program(std::string_view line) {
  return line.find(hipblaslt::kProgram) != std::string_view::npos ||
         line.find(rocblas::kProgram) != std::string_view::npos;
}

// A script may spread a command over lines that end in a backslash.
std::string joined_command(std::string_view first, LineReader& file) {
  const int64_t start = file.number();
  std::string command(first);
  while (command.ends_with('\\')) {
    if (file.number() - start == kMostJoinedLines)
      bad_input("{}:{}: the command goes on for over {} lines. Remove a backslash.", file.name(), start,
                kMostJoinedLines);
    command.back() = ' ';
    command += trim(file.next().value_or(""));
  }
  return command;
}

}  // namespace

bool is_problem_line(std::string_view line) {
  const std::string_view operation = line.substr(0, line.find_first_of(" \t"));
  return is_operation(operation) && line.find('=') != std::string_view::npos;
}

bool is_problem_argument(std::string_view argument) {
  return rocmlir::is_line(argument) || resembles_problem_line(argument) || is_call(argument);
}

bool holds_calls(std::string_view text) { return std::ranges::any_of(split(text, '\n'), is_call); }

void read_argument(std::string_view argument, const ReadOptions& options, ProblemList& list) {
  Lines lines(quote(argument), options, list);
  lines.read(0, trim(argument), /*unfinished=*/false);
  lines.finish();
}

void read_lines(LineReader& file, const ReadOptions& options, ProblemList& list) {
  Lines lines(file.name(), options, list);
  while (const std::optional<std::string_view> next = file.next()) {
    const std::string_view line = trim(*next);
    const int64_t number = file.number();
    if (line.ends_with('\\') && !line.starts_with('#') && names_a_program(line)) {
      lines.read(number, joined_command(line, file), /*unfinished=*/false);
    } else {
      lines.read(number, line, file.unfinished());
    }
  }
  lines.finish();
}

}  // namespace kw::import
