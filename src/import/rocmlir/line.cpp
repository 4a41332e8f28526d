#include "import/rocmlir/line.hpp"

#include <algorithm>

#include "import/rocmlir/attention.hpp"
#include "import/rocmlir/gemm.hpp"

namespace kw::import::rocmlir {

bool is_line(std::string_view line) {
  if (!is_flag(trim(line))) return false;
  return std::ranges::any_of(split_words(line), [](std::string_view word) {
    if (!is_flag(word)) return false;
    word = word.substr(0, word.find('='));
    word.remove_prefix(word.find_first_not_of('-'));
    return word == "m" || word == "operation" || std::ranges::count(attention_flags(), word) > 0;
  });
}

Reading read_line(std::string_view line) {
  const FlagLine flags(line);
  // A product of three matrices has the sizes of a GEMM too, and a convolution has -n and -k.
  const char* implied = flags.has("gemmO") ? "gemm_gemm" : flags.has("fil_h") ? "conv" : "attention";
  if (!flags.has("gemmO") && !flags.has("seq_len_q") && (flags.has("m") || flags.has("transA"))) implied = "gemm";
  const std::string_view operation = flags.text("operation").value_or(implied);
  if (operation != "gemm" && operation != "attention")
    fail(ErrorKind::unsupported, "the line's operation is {}. Only gemm and attention have kernels.", quote(operation));

  Reading reading = operation == "gemm" ? read_gemm(flags) : read_attention(flags);
  std::vector<std::string> notices;
  for (const std::string& flag : flags.other_than(operation == "gemm" ? gemm_flags() : attention_flags())) {
    // The second is a line's weight in rocMLIR's own lists, which says nothing about the problem.
    if (flag != "-operation" && flag != "-perf_priority")
      notices.push_back(fmt::format("the flag {} is not used.", quote(flag)));
  }
  reading.notices.insert(reading.notices.begin(), notices.begin(), notices.end());
  return reading;
}

}  // namespace kw::import::rocmlir
