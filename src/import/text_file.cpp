#include "import/text_file.hpp"

#include <iconv.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw::import {
namespace {

std::string from_utf16(std::string_view bytes, const char* encoding) {
  std::string input(bytes);
  std::string output(2 * input.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  size_t unread = input.size();
  size_t room = output.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    bad_input("this system cannot read {}. Save the file as UTF-8.", encoding);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) bad_input("byte {} is not valid {}. Save the file as UTF-8.", input.size() - unread, encoding);
  output.resize(output.size() - room);
  return output;
}

std::string to_utf8(std::string_view bytes) {
  const bool long_enough = bytes.size() >= 2;
  if (bytes.starts_with("\xff\xfe") || (long_enough && bytes[0] != 0 && bytes[1] == 0))
    return from_utf16(bytes, "UTF-16LE");
  if (bytes.starts_with("\xfe\xff") || (long_enough && bytes[0] == 0 && bytes[1] != 0))
    return from_utf16(bytes, "UTF-16BE");
  return std::string(bytes);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const std::string utf8 = to_utf8(bytes);
  if (utf8.find('\0') != std::string::npos) bad_input("this is not a text file. Save it as CSV or plain text.");
  std::string text;
  text.reserve(utf8.size());
  std::string_view rest = utf8;
  const auto take = [&](std::string_view found, std::string_view replacement) {
    if (!rest.starts_with(found)) return false;
    rest.remove_prefix(found.size());
    text += replacement;
    return true;
  };
  while (!rest.empty()) {
    if (take("\r\n", "\n") || take("\r", "\n") || take("\xef\xbb\xbf", "") || take("\xc2\xa0", " ") || take("\x1a", ""))
      continue;
    take(rest.substr(0, 1), rest.substr(0, 1));
  }
  return text;
}

CsvReader::CsvReader(std::string_view text, char separator, int first_line)
    : rest_(text), separator_(separator), line_(first_line) {}

std::string CsvReader::next_cell() {
  const auto skip = [&](size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); };
  skip(rest_.find_first_not_of(separator_ == '\t' ? " " : " \t"));
  std::string cell;
  for (bool doubled = false; rest_.starts_with('"'); doubled = true) {
    const size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) bad_input("a quote is never closed.");
    cell += rest_.substr(doubled ? 0 : 1, doubled ? close : close - 1);
    skip(close + 1);
  }
  line_ += static_cast<int>(std::ranges::count(cell, '\n'));
  const size_t end = rest_.find_first_of(separator_ == ' ' ? std::string(" \t\n") : std::string{separator_, '\n'});
  cell += rest_.substr(0, end);
  skip(end);
  return std::string(trim(cell));
}

std::vector<std::string> CsvReader::next() {
  std::vector<std::string> cells;
  for (bool more = true; more;) {
    cells.push_back(next_cell());
    more = !rest_.empty() && rest_.front() != '\n';
    if (!rest_.empty()) rest_.remove_prefix(1);
  }
  ++line_;
  return cells;
}

}  // namespace kw::import
