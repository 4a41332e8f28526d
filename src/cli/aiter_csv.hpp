// Results with the columns of aiter's tuned files, and then `evidence` and `config`.
#pragma once

#include "import/problem_list.hpp"
#include "runtime/table.hpp"
#include "tune/messages.hpp"

namespace kw::cli {

class AiterExport {
 public:
  /// An input error if the file holds anything but an earlier export, or if `family` is not given and the problems are
  /// not of just one.
  AiterExport(std::string path, std::span<const Problem> problems, const std::optional<std::string>& family);

  /// The best row of each result. Gives how many there are, and warns of those that the family cannot describe.
  size_t write(const runtime::Table& table) const;  // NOLINT(modernize-use-nodiscard)

 private:
  std::string path_;
  import::AiterFamily family_;
};

/// A profile has the same columns for every family, and the problem's line.
std::string profile_header();
std::string profile_line(const Problem& problem, const Target& target, const tune::Trial& trial,
                         const std::optional<std::string>& failure);

}  // namespace kw::cli
