// Text and CSV as people and spreadsheets really save them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kw::import {

/// UTF-8 with '\n' line ends, from UTF-8 or UTF-16 with any line ends and with or without a byte-order mark. A
/// no-break space becomes a space. An input error if the bytes are not text.
std::string decode_text(std::string_view bytes);

class CsvReader {
 public:
  /// With a space as the separator, any run of blanks separates.
  CsvReader(std::string_view text, char separator, int first_line);

  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] int line() const { return line_; }

  /// The next record's cells, unquoted and trimmed. An input error if a quote is never closed.
  std::vector<std::string> next();

 private:
  std::string next_cell();

  std::string_view rest_;
  char separator_;
  int line_;
};

}  // namespace kw::import
