#include "import/hipblaslt/keys.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kw::import::hipblaslt {
namespace {

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(split_words(names), name) > 0;
}

}  // namespace

bool is_switch(std::string_view name) {
  return is_among(name,
                  "any_stride bias_vector use_e gradient scaleAlpha_vector scaleA scaleB scaleC scaleD amaxD flush "
                  "use_gpu_timer v verify grouped_gemm use_user_args c_equal_d print_kernel_info");
}

bool is_key(std::string_view name) {
  return is_switch(name) ||
         is_among(name,
                  "m n k sizem sizen sizek batch_count lda ldb ldc ldd lde stride_a stride_b stride_c stride_d "
                  "stride_e transA transB alpha beta r precision a_type b_type c_type d_type compute_type "
                  "compute_input_typeA compute_input_typeB scale_type bias_type activation_type activation_arg1 "
                  "activation_arg2 bias_source algo_method solution_index requested_solution api_method splitk wgm "
                  "workspace i iters j cold_iters rotating initialization device yaml f function");
}

}  // namespace kw::import::hipblaslt
