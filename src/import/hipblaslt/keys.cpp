#include "import/hipblaslt/keys.hpp"

#include <string>
#include <unordered_map>

#include "base/text.hpp"

namespace kw::import::hipblaslt {
namespace {

// Other spellings follow a name after bars.
std::unordered_map<std::string, Key> all_keys() {
  std::unordered_map<std::string, Key> keys;
  const auto add = [&](bool describes_call, bool is_switch, std::string_view names) {
    for (const std::string_view word : split_words(names)) {
      const std::vector<std::string_view> spellings = split(word, '|');
      for (const std::string_view name : spellings)
        keys.emplace(lower_case(name), Key{spellings.front(), describes_call, is_switch});
    }
  };
  add(/*describes_call=*/true, /*is_switch=*/false,
      "function|f m|sizem n|sizen k|sizek batch_count|batch lda ldb ldc ldd stride_a stride_b stride_c stride_d transA "
      "transB alpha beta precision|r a_type b_type c_type d_type compute_type compute_input_typeA compute_input_typeB "
      "bias_type bias_source activation_type call_count yaml");
  add(/*describes_call=*/true, /*is_switch=*/true,
      "any_stride bias_vector use_e gradient scaleAlpha_vector scaleA scaleB scaleC scaleD amaxD amaxScaleA amaxScaleB "
      "swizzleA swizzleB grouped_gemm");
  add(/*describes_call=*/false, /*is_switch=*/false,
      "lde stride_e scale_type aux_type activation_arg1 activation_arg2 algo_method requested_solution api_method "
      "solution_index|soulution_index splitk wgm workspace iters|i cold_iters|j rotating|rotating_buffer "
      "initialization device skip_slow_solution_ratio kernel_name solution_name gcnArchName CUs us hipblaslt-Gflops "
      "hipblaslt-GB/s CPU-Gflops CPU-us norm_error atol rtol");
  add(/*describes_call=*/false, /*is_switch=*/true,
      "flush use_gpu_timer verify|v use_user_args c_equal_d c_noalias_d print_kernel_info log_function_name HMM");
  return keys;
}

}  // namespace

const Key* find_key(std::string_view name) {
  static const std::unordered_map<std::string, Key> kKeys = all_keys();
  const auto found = kKeys.find(lower_case(name));
  return found == kKeys.end() ? nullptr : &found->second;
}

}  // namespace kw::import::hipblaslt
