// Text as editors, shells and spreadsheets really save it, read a piece at a time so that a log of any length fits.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace kw::import {

/// Gives UTF-8 with '\n' line ends, from UTF-8 or UTF-16 with any line ends and with or without a byte-order mark. A
/// no-break space becomes a space. Bytes that are not text, and a file or line over its limit, are input errors.
class LineReader {
 public:
  /// `head` is longer than this unless it is the whole file.
  static constexpr size_t kHeadBytes = size_t{2} << 20;

  explicit LineReader(const std::string& path);

  /// Reads `bytes` as if they were the file `name`.
  LineReader(const std::string& name, std::string bytes);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  [[nodiscard]] const std::string& name() const { return name_; }

  /// False for a pipe, whose bytes are gone once they are read.
  [[nodiscard]] bool can_reopen() const;

  /// The start of the text. Ask before the first line is taken.
  std::string_view head();

  /// The next line, without its end. It lasts until the next call.
  std::optional<std::string_view> next();

  /// Of the line that `next` gave last, from 1.
  [[nodiscard]] int64_t number() const { return number_; }

  /// Whether that line is the last, and has no end: the program that wrote it may have been stopped.
  [[nodiscard]] bool unfinished() const { return unfinished_; }

 private:
  class Decoder;

  std::string name_;
  std::unique_ptr<Decoder> decoder_;
  std::string text_;
  size_t taken_ = 0;
  int64_t number_ = 0;
  bool unfinished_ = false;
};

}  // namespace kw::import
