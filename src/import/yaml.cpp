#include "import/yaml.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "base/text.hpp"

namespace kw::import {
namespace {

constexpr int64_t kMostBytes = 2 << 20;
constexpr size_t kMostDepth = 32;
constexpr int64_t kMostWeight = 16 << 20;

enum class Kind : uint8_t { null, scalar, list, map };

std::optional<bool> truth_of(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

}  // namespace

struct Yaml::Node {
  Kind kind;
  std::shared_ptr<const std::string> path;
  int line;
  std::string text;
  std::vector<Yaml> items;
  std::vector<Entry> entries;  // In the order of their keys.

  // With its aliases written out: about its bytes, and how deep it nests.
  int64_t weight = 2;
  size_t depth = 0;

  void require(Kind wanted, std::string_view what) const {
    constexpr std::array kNames = {"empty", "a single value", "a list", "a map"};
    if (kind == wanted || (kind == Kind::null && wanted != Kind::scalar)) return;
    bad_input("{}:{}: {} is {}. Give {}.", *path, line, what,
              kind == Kind::scalar ? quote(text) : kNames.at(static_cast<size_t>(kind)),
              kNames.at(static_cast<size_t>(wanted)));
  }
};

// yaml-cpp's own tree puts no bound on what aliases expand to, and finds the first of a repeated key.
class Yaml::Builder : public YAML::EventHandler {
 public:
  explicit Builder(const std::string& path) : path_(std::make_shared<const std::string>(path)) {}

  [[nodiscard]] const Yaml& root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { finish(make(Kind::null, mark), anchor); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor))
      bad_input("{}:{}: an alias stands inside its own anchor. Write its value out.", *path_, mark.line + 1);
    attach(anchors_.at(anchor), mark.line + 1);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = make(Kind::scalar, mark);
    node.text = value;
    node.weight += std::ssize(value);
    finish(std::move(node), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  [[nodiscard]] Node make(Kind kind, const YAML::Mark& mark) const { return {kind, path_, mark.line + 1}; }

  void require_depth(size_t more, int line) const {
    if (open_.size() + more <= kMostDepth) return;
    bad_input("{}:{}: lists and maps nest {} deep; the limit is {}. Check the brackets and the indentation.", *path_,
              line, open_.size() + more, kMostDepth);
  }

  void open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    require_depth(1, mark.line + 1);
    open_.emplace_back(make(kind, mark), anchor);
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    ++node.depth;
    if (node.kind == Kind::map) node.entries = paired(std::exchange(node.items, {}));
    finish(std::move(node), anchor);
  }

  static std::vector<Entry> paired(const std::vector<Yaml>& items) {
    std::map<std::string, Yaml> values;
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const std::string& key = items[i].text("a key");
      const Yaml& value = items[i + 1];
      if (key != "<<") {
        values[key] = value;
        continue;
      }
      for (const Yaml& merged : value.is_list() ? value.list(key) : std::span(&value, 1)) {
        for (const Entry& entry : merged.map("what << merges")) values.try_emplace(entry.key, entry.value);
      }
    }
    std::vector<Entry> entries;
    entries.reserve(values.size());
    for (const auto& [key, value] : values) entries.push_back({key, value});
    return entries;
  }

  void finish(Node node, YAML::anchor_t anchor) {
    Yaml done;
    done.node_ = std::make_shared<const Node>(std::move(node));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = done;
    attach(done, done.node_->line);
  }

  void attach(const Yaml& child, int line) {
    if (open_.empty()) {
      if (child.null()) return;
      if (!root_.null()) child.reject("a second document starts here. Give each its own file.");
      root_ = child;
      return;
    }
    require_depth(child.node_->depth, line);
    Node& parent = open_.back().first;
    parent.items.push_back(child);
    parent.depth = std::max(parent.depth, child.node_->depth);
    parent.weight += child.node_->weight;
    if (parent.weight > kMostWeight) {
      bad_input("{}:{}: its aliases expand to at least {}; the limit is {}. Use fewer, or split the file.", *path_,
                line, describe_bytes(parent.weight), describe_bytes(kMostWeight));
    }
  }

  std::shared_ptr<const std::string> path_;
  std::vector<std::pair<Node, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, Yaml> anchors_;
  Yaml root_;
};

Yaml Yaml::parse(const std::string& path, std::string_view text, std::string_view language) try {
  if (std::ssize(text) > kMostBytes)
    bad_input("{}: it holds too much {}; the limit is {}. Split the file.", path, language, describe_bytes(kMostBytes));
  std::istringstream stream{std::string(text)};
  YAML::Parser parser(stream);
  Builder builder(path);
  // A stray comma reads as empty documents without end.
  constexpr int kMostDocuments = 8;
  for (int count = 0; parser.HandleNextDocument(builder); ++count) {
    if (count == kMostDocuments)
      bad_input("{}: this is not one {} document. Look for a stray comma or '---'.", path, language);
  }
  return builder.root();
} catch (const YAML::Exception& error) {
  bad_input("{}:{}: this is not valid {}: {}. Check the brackets, and indent with spaces.", path, error.mark.line + 1,
            language, quote(error.msg));
}

bool Yaml::null() const { return !node_ || node_->kind == Kind::null; }
bool Yaml::is_list() const { return node_ && node_->kind == Kind::list; }
bool Yaml::is_map() const { return node_ && node_->kind == Kind::map; }

std::string Yaml::place() const {
  if (!node_) internal_error("a missing YAML node has no place");
  return fmt::format("{}:{}", *node_->path, node_->line);
}

std::span<const Yaml> Yaml::list(std::string_view what) const {
  if (!node_) return {};
  node_->require(Kind::list, what);
  return node_->items;
}

std::span<const Yaml::Entry> Yaml::map(std::string_view what) const {
  if (!node_) return {};
  node_->require(Kind::map, what);
  return node_->entries;
}

const std::string& Yaml::text(std::string_view what) const {
  if (!node_) internal_error("{} is read although it is missing", what);
  node_->require(Kind::scalar, what);
  return node_->text;
}

bool Yaml::flag(std::string_view what) const {
  const std::string& word = text(what);
  if (const std::optional<bool> truth = truth_of(word)) return *truth;
  return with_context(place(), [&] { return parse_flag(what, word); });
}

int64_t Yaml::integer(std::string_view what, int64_t least, int64_t most) const {
  std::string_view digits = text(what);
  if (const std::optional<bool> truth = truth_of(digits)) digits = *truth ? "1" : "0";
  if (digits.size() > 1 && digits[0] == '0' && std::isdigit(static_cast<unsigned char>(digits[1])) != 0)
    reject("{} is {}, which YAML may read as octal. Leave the leading zeros out.", what, quote(digits));
  try {
    return parse_integer(what, digits, least, most);
  } catch (const Error& error) {
    reject("{}", error.what());
  }
}

Yaml Yaml::operator[](std::string_view key) const {
  if (!node_) return {};
  const auto found = std::ranges::lower_bound(node_->entries, key, std::less(), &Entry::key);
  return found != node_->entries.end() && found->key == key ? found->value : Yaml();
}

}  // namespace kw::import
