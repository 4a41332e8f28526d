#include "runtime/bundle.hpp"

#include <limits>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace kw::runtime {
namespace {

constexpr std::string_view kMark = "Kernwright bundle ";

[[noreturn]] void damaged(std::string_view sign) {
  bad_input("the bundle is damaged: {}. Copy it again, or pack it again from its tables.", sign);
}

std::string_view take_line(std::string_view& rest) {
  const size_t end = rest.find('\n');
  if (end == std::string_view::npos) damaged("it ends within its header");
  const std::string_view line = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  return line;
}

void require_known(std::string_view format) {
  if (format.empty() || format.find_first_not_of("0123456789") != std::string_view::npos)
    damaged(fmt::format("its format is {}", quote(format)));
  if (parse_integer("the bundle's format", format, 1, std::numeric_limits<int>::max()) <= kBundleFormat) return;
  bad_input("the bundle's format is {}, and this version of Kernwright reads format {}. Upgrade Kernwright.", format,
            kBundleFormat);
}

}  // namespace

bool is_bundle(std::string_view bytes) { return bytes.starts_with(kMark); }

std::string to_bytes(const Bundle& bundle) {
  std::vector<JsonObject> index;
  std::string contents;
  const auto add = [&](std::string_view kind, std::string_view key, const std::string& content) {
    index.push_back(JsonObject().set("kind", kind).set("key", key).set("bytes", content.size()));
    contents += content;
  };
  add("rows", "", bundle.rows);
  add("spares", "", bundle.spares);
  for (const auto& [kind, key, content] : bundle.entries) add(kind, key, content);
  const std::string body =
      JsonObject().set("packed_by", bundle.packed_by).set("entries", index).text() + "\n" + contents;
  return fmt::format("{}{}\n{}\n{}", kMark, kBundleFormat, sha256(body), body);
}

Bundle parse_bundle(std::string_view bytes) {
  require_known(take_line(bytes).substr(kMark.size()));
  if (const std::string_view checksum = take_line(bytes); checksum != sha256(bytes))
    damaged("its checksum does not match");
  const JsonObject index = JsonObject::parse(take_line(bytes));
  Bundle bundle{index.string("packed_by")};
  for (const JsonObject& entry : index.objects("entries")) {
    const int64_t size = entry.integer("bytes");
    if (size < 0 || size > std::ssize(bytes)) damaged("an entry reaches past its end");
    std::string kind = entry.string("kind");
    std::string content(bytes.substr(0, size));
    bytes.remove_prefix(size);
    if (kind == "rows" || kind == "spares") {
      (kind == "rows" ? bundle.rows : bundle.spares) += content;
    } else {
      bundle.entries.push_back({std::move(kind), entry.string("key"), std::move(content)});
    }
  }
  return bundle;
}

}  // namespace kw::runtime
