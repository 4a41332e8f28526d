#include "cli/bench_flags.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/flag_line.hpp"
#include "import/hipblaslt/keys.hpp"

namespace kw::cli {
namespace {

std::string_view name_in(std::string_view word) {
  if (!import::is_flag(word)) return {};
  word = word.substr(0, word.find('='));
  return word.substr(word.find_first_not_of('-'));
}

// After a switch, a longer word is a file or a problem of its own.
bool is_value_of(std::string_view name, std::string_view word) {
  if (import::is_flag(word) || word == "--") return false;
  if (!import::hipblaslt::find_key(name)->is_switch) return true;
  const std::string value = lower_case(word);
  return value == "true" || value == "false" || value == "s" || value == "v" ||
         value.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

std::vector<std::string> fold_bench_flags(const std::vector<std::string>& arguments) {
  const auto command = std::ranges::find(arguments, "bench");
  const auto is_other_command = [](const std::string& word) {
    return !word.starts_with('-') && !word.starts_with("sm_") && !word.starts_with("gfx");
  };
  if (command == arguments.end() || std::any_of(arguments.begin(), command, is_other_command)) return arguments;

  std::vector<std::string> ours(arguments.begin(), command + 1);
  std::vector<std::string> files;
  std::string theirs;
  auto word = command + 1;
  for (; word != arguments.end() && *word != "--"; ++word) {
    const std::string_view name = name_in(*word);
    if (import::hipblaslt::find_key(name) == nullptr) {
      ours.push_back(*word);
      continue;
    }
    std::string flag = *word;
    if (flag.find('=') == std::string::npos && word + 1 != arguments.end() && is_value_of(name, word[1]))
      flag += "=" + *++word;
    if (name != "yaml") {
      theirs += " " + flag;
    } else if (const size_t equals = flag.find('='); equals != std::string::npos) {
      files.push_back(flag.substr(equals + 1));
    } else {
      bad_input("--yaml has no value. Give the file that HIPBLASLT_LOG_MASK=64 wrote.");
    }
  }
  // As in hipblaslt-bench, a file takes the place of the other flags.
  if (files.empty() && !theirs.empty()) files.push_back("hipblaslt-bench" + theirs);
  ours.insert(ours.begin() + (command - arguments.begin()) + 1, files.begin(), files.end());
  ours.insert(ours.end(), word, arguments.end());
  return ours;
}

}  // namespace kw::cli
