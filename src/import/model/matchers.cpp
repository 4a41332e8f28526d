#include "import/model/matchers.hpp"

#include <algorithm>
#include <regex>

#include "base/names.hpp"

namespace kw::import::model {

Matcher starts_like(const Yaml& place, const std::string& pattern) try {
  constexpr size_t kLongest = 1000;
  if (pattern.size() > kLongest)
    place.reject("a pattern has {} characters; the limit is {}. Split it into several.", pattern.size(), kLongest);
  const std::regex expression(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);
  return [expression](const std::string& module) {
    return std::regex_search(module, expression, std::regex_constants::match_continuous);
  };
} catch (const std::regex_error&) {
  place.reject("the pattern {} cannot be read here. In Python, kernwright.problems_of(config) reads any.",
               quote(pattern));
}

Matcher target_matcher(const Yaml& target) {
  const std::string& name = target.text("a target");
  if (name.starts_with("re:")) return starts_like(target, name.substr(3));
  return [name](const std::string& module) { return name == "Linear" || module == name; };
}

Matcher skip_matcher(const Yaml& entry) {
  const std::string& name = entry.text("a module's name");
  if (name.find_first_of("*+?[(|\\") != std::string::npos)
    return starts_like(entry, fmt::format(R"((?:{}{})(?:\.|$))", name.starts_with('*') ? "." : "", name));
  return [name, parent = name.ends_with('.') ? name : name + "."](const std::string& module) {
    return module.starts_with(parent) || module.ends_with(name);
  };
}

Matcher wildcard_matcher(const Yaml& entry) {
  std::string pattern;
  for (const char each : entry.text("a module's name")) {
    if (each == '*' || each == '?') {
      pattern += each == '*' ? ".*" : ".";
    } else {
      pattern += each == '.' ? std::string("\\.") : std::string(1, each);
    }
  }
  return starts_like(entry, pattern + "$");
}

Matcher ends_in(std::vector<std::string> names) {
  return [names = std::move(names)](const std::string& module) {
    return std::ranges::find(names, split(module, '.').back()) != names.end();
  };
}

}  // namespace kw::import::model
