#include "import/blas_call.hpp"

namespace kw::import {
namespace {

bool takes_scales(DataType type) { return bytes_of(type) == 1; }

void settle_scales(BlasCall::Input& input, std::vector<std::string>& notices) {
  DataType& type = input.storage.type;
  if (input.scaling == Scaling::mx && type == DataType::e4m3) type = DataType::mxfp8;
  if (input.scaling == Scaling::mx && type == DataType::e5m2) type = DataType::mxfp8_e5m2;
  if (type == DataType::mxfp4 && input.scaling != Scaling::mx)
    fail(ErrorKind::unsupported, "fp4 has kernels only with an e8m0 scale for each 32 elements. Give such scales.");
  if (input.scaling == Scaling::tensor && !takes_scales(type)) {
    input.scaling = Scaling::none;
    notices.emplace_back(
        "only inputs of 8 bits or fewer have scales, so a wider one's scale is read as part of alpha.");
  }
  if (input.scaling == Scaling::tensor || input.scaling == Scaling::row) input.scales.batch_stride = 0;
}

}  // namespace

void BlasCall::note_less_precision(std::string_view setting) {
  notices.push_back(fmt::format(
      "{} lets the library round more than our kernels do. It is read with whole inputs and sums of 32 bits.",
      setting));
}

Reading BlasCall::reading() && {
  settle_scales(a, notices);
  settle_scales(b, notices);
  GemmProblem problem{.m = n,
                      .n = m,
                      .k = k,
                      .batch = batch,
                      .a = b.storage,
                      .w = a.storage,
                      .c = c,
                      .d = d,
                      .bias = bias,
                      .alpha = alpha,
                      .beta = beta,
                      .activation = activation,
                      .a_scaling = b.scaling,
                      .w_scaling = a.scaling,
                      .a_scale = b.scales,
                      .w_scale = a.scales,
                      .fast_accum = fast_accum && is_fp8(b.storage.type) && b.scaling != Scaling::block128};
  problem.w.transposed = !a.storage.transposed;  // A column-major [m,k] is a row-major [k,m].
  require_valid(problem);
  return {.problems = {problem}, .notices = std::move(notices)};
}

}  // namespace kw::import
