#include "import/line_reader.hpp"

#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw::import {
namespace {

constexpr int64_t kMostBytes = int64_t{4} << 30;
constexpr size_t kMostLineBytes = size_t{1} << 20;
constexpr size_t kPieceBytes = size_t{1} << 16;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
struct CloseConverter {
  void operator()(void* converter) const { iconv_close(converter); }
};

// Without a mark, UTF-16 shows by the zero half of its first letter.
const char* utf16_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xff\xfe") || (bytes[0] != 0 && bytes[1] == 0)) return "UTF-16LE";
  return bytes.starts_with("\xfe\xff") || (bytes[0] == 0 && bytes[1] != 0) ? "UTF-16BE" : nullptr;
}

struct Replacement {
  std::string_view found;
  std::string_view put;
};

// Byte-order marks stand inside files that were joined, and the last is the end mark of DOS.
constexpr auto kReplacements =
    std::to_array<Replacement>({{"\r\n", "\n"}, {"\r", "\n"}, {"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}, {"\x1a", ""}});

void replace_all(std::string& text, const Replacement& replacement) {
  size_t found = text.find(replacement.found);
  if (found == std::string::npos) return;
  std::string replaced;
  size_t start = 0;
  for (; found != std::string::npos; found = text.find(replacement.found, start)) {
    replaced.append(text, start, found - start).append(replacement.put);
    start = found + replacement.found.size();
  }
  text = std::move(replaced.append(text, start));
}

// How many bytes at the end may be the start of something to replace.
size_t undecided_bytes(std::string_view text) {
  if (text.ends_with("\xef\xbb")) return 2;
  return text.ends_with('\r') || text.ends_with('\xef') || text.ends_with('\xc2') ? 1 : 0;
}

}  // namespace

class LineReader::Decoder {
 public:
  explicit Decoder(const std::string& path) : name_(path), file_(std::fopen(path.c_str(), "rbe")) {
    struct stat status{};
    if (!file_ || fstat(fileno(file_.get()), &status) != 0) cannot_read();
    regular_ = S_ISREG(status.st_mode);
    if (regular_) require_within_limit(status.st_size);
  }

  Decoder(std::string name, std::string bytes)
      : name_(std::move(name)), memory_(std::move(bytes)), file_(fmemopen(memory_.data(), memory_.size(), "rb")) {
    if (!file_) cannot_read();
  }

  [[nodiscard]] bool regular() const { return regular_; }

  /// False, having added nothing, at the end of the file.
  bool append_piece(std::string& text) {
    if (ended_) return false;
    std::string piece = std::move(undecided_);
    piece += next_utf8();
    if (piece.find('\0') != std::string::npos)
      bad_input("{}: this is not a text file. Unpack it, or save it as CSV or plain text.", name_);
    undecided_ = piece.substr(piece.size() - (ended_ ? 0 : undecided_bytes(piece)));
    piece.resize(piece.size() - undecided_.size());
    for (const Replacement& replacement : kReplacements) replace_all(piece, replacement);
    text += piece;
    return true;
  }

 private:
  [[noreturn]] void cannot_read() const {
    bad_input("cannot read {}: {}.", name_, std::generic_category().message(errno));
  }

  void require_within_limit(int64_t bytes) const {
    if (bytes <= kMostBytes) return;
    bad_input("{} holds at least {}; the limit is {}. Split it.", name_, describe_bytes(bytes),
              describe_bytes(kMostBytes));
  }

  std::string next_utf8() {
    std::string bytes(kPieceBytes, '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file_.get()));
    if (std::ferror(file_.get()) != 0) cannot_read();
    ended_ = bytes.size() < kPieceBytes;
    if (bytes_read_ == 0) choose_encoding(bytes);
    bytes_read_ += std::ssize(bytes);
    require_within_limit(bytes_read_);
    return converter_ ? from_utf16(bytes) : bytes;
  }

  void choose_encoding(std::string_view start) {
    encoding_ = utf16_encoding(start);
    if (encoding_ == nullptr) return;
    iconv_t converter = iconv_open("UTF-8", encoding_);
    if (reinterpret_cast<intptr_t>(converter) == -1)
      bad_input("{}: this system cannot read {}. Save the file as UTF-8.", name_, encoding_);
    converter_.reset(converter);
  }

  std::string from_utf16(const std::string& bytes) {
    unconverted_ += bytes;
    std::string output(2 * unconverted_.size(), '\0');
    char* from = unconverted_.data();
    char* to = output.data();
    size_t unread = unconverted_.size();
    size_t room = output.size();
    iconv(converter_.get(), &from, &unread, &to, &room);
    const bool split_letter = errno == EINVAL && !ended_;
    if (unread > 0 && !split_letter)
      bad_input("{}: byte {} is not valid {}. Save the file as UTF-8.", name_, bytes_read_ - unread, encoding_);
    unconverted_.erase(0, unconverted_.size() - unread);
    output.resize(output.size() - room);
    return output;
  }

  std::string name_;
  std::string memory_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  bool regular_ = false;
  bool ended_ = false;
  int64_t bytes_read_ = 0;
  const char* encoding_ = nullptr;
  std::unique_ptr<void, CloseConverter> converter_;
  std::string unconverted_;
  std::string undecided_;
};

LineReader::LineReader(const std::string& path) : name_(path), decoder_(std::make_unique<Decoder>(path)) {}

LineReader::LineReader(const std::string& name, std::string bytes)
    : name_(name), decoder_(std::make_unique<Decoder>(name, std::move(bytes))) {}

LineReader::~LineReader() = default;

bool LineReader::can_reopen() const { return decoder_->regular(); }

std::string_view LineReader::head() {
  for (bool more = true; more && text_.size() <= kHeadBytes;) more = decoder_->append_piece(text_);
  return text_;
}

std::optional<std::string_view> LineReader::next() {
  size_t end = text_.find('\n', taken_);
  while (end == std::string::npos && text_.size() - taken_ <= kMostLineBytes) {
    text_.erase(0, std::exchange(taken_, 0));
    const size_t searched = text_.size();
    if (!decoder_->append_piece(text_)) break;
    end = text_.find('\n', searched);
  }
  if (taken_ == text_.size()) return std::nullopt;
  unfinished_ = end == std::string::npos;
  const std::string_view line = std::string_view(text_).substr(taken_, end - taken_);
  taken_ = unfinished_ ? text_.size() : end + 1;
  ++number_;
  if (line.size() > kMostLineBytes) {
    bad_input("{}:{}: the line is longer than the limit, {}. Give one problem a line.", name_, number_,
              describe_bytes(kMostLineBytes));
  }
  return line;
}

}  // namespace kw::import
