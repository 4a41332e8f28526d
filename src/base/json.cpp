#include "base/json.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw {
namespace {

using Json = nlohmann::ordered_json;

[[noreturn]] void wrong_type(std::string_view key, const std::string& value, std::string_view wanted) {
  bad_input("the key {} holds {}; it must be {}.", quote(key), quote(value), wanted);
}

}  // namespace

JsonObject JsonObject::parse(std::string_view text) {
  static constexpr int kDeepest = 32;  // Printing recurses.
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) bad_input("the JSON is nested more than {} deep.", kDeepest);
    return true;
  };
  const Json parsed = Json::parse(text, limit_depth, /*allow_exceptions=*/false);
  if (!parsed.is_object()) bad_input("{} is not a JSON object.", quote(text));
  JsonObject object;
  for (const auto& member : parsed.items()) object.members_.emplace_back(member.key(), member.value().dump());
  return object;
}

std::string JsonObject::encoded(std::string_view value) {
  return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string JsonObject::encoded(double value) { return std::isfinite(value) ? fmt::format("{:.6g}", value) : "null"; }

JsonObject& JsonObject::set_encoded(std::string_view key, std::string value) {
  const auto found = std::ranges::find_if(members_, [&](const auto& member) { return member.first == key; });
  (found == members_.end() ? members_.emplace_back(key, "") : *found).second = std::move(value);
  return *this;
}

const std::string& JsonObject::find(std::string_view key) const {
  const auto found = std::ranges::find_if(members_, [&](const auto& member) { return member.first == key; });
  if (found == members_.end()) bad_input("the key {} is missing.", quote(key));
  return found->second;
}

std::string JsonObject::string(std::string_view key) const {
  const Json value = Json::parse(find(key));
  if (!value.is_string()) wrong_type(key, find(key), "a string");
  return value.get<std::string>();
}

int64_t JsonObject::integer(std::string_view key) const {
  const Json value = Json::parse(find(key));
  if (!value.is_number_integer()) wrong_type(key, find(key), "a whole number");
  return value.get<int64_t>();
}

double JsonObject::number(std::string_view key) const {
  const Json value = Json::parse(find(key));
  if (!value.is_number()) wrong_type(key, find(key), "a number");
  return value.get<double>();
}

JsonObject JsonObject::object(std::string_view key) const {
  if (!find(key).starts_with('{')) wrong_type(key, find(key), "an object");
  return parse(find(key));
}

std::vector<JsonObject> JsonObject::objects(std::string_view key) const {
  const Json list = Json::parse(find(key));
  if (!list.is_array()) wrong_type(key, find(key), "a list");
  std::vector<JsonObject> all;
  for (const Json& item : list) all.push_back(parse(item.dump()));
  return all;
}

std::vector<std::string> JsonObject::strings(std::string_view key) const {
  const Json list = Json::parse(find(key));
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) wrong_type(key, find(key), "a list of strings");
  return list.get<std::vector<std::string>>();
}

bool JsonObject::starts_with_one_of(std::string_view key, std::string_view characters) const {
  return std::ranges::any_of(members_, [&](const auto& member) {
    return member.first == key && characters.find(member.second.front()) != std::string_view::npos;
  });
}

std::optional<std::string> JsonObject::find_string(std::string_view key) const {
  return starts_with_one_of(key, "\"") ? std::optional(string(key)) : std::nullopt;
}

std::optional<double> JsonObject::find_number(std::string_view key) const {
  return starts_with_one_of(key, "-0123456789") ? std::optional(number(key)) : std::nullopt;
}

std::optional<JsonObject> JsonObject::find_object(std::string_view key) const {
  return starts_with_one_of(key, "{") ? std::optional(object(key)) : std::nullopt;
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> all;
  all.reserve(members_.size());
  for (const auto& [key, value] : members_) all.push_back(key);
  return all;
}

std::string JsonObject::text() const {
  std::string body;
  for (const auto& [key, value] : members_)
    body += fmt::format("{}{}:{}", body.empty() ? "" : ",", encoded(key), value);
  return "{" + body + "}";
}

std::string JsonObject::indented_text() const { return Json::parse(text()).dump(2); }

}  // namespace kw
