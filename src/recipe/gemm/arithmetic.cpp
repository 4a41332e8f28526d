#include "recipe/gemm/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe {

Arithmetic::Arithmetic(const GemmProblem& problem, Family family)
    : a(element_type(problem.a.type)),
      w(element_type(problem.w.type)),
      code(problem.w.type),
      group(problem.group),
      mx_block(problem.mx_block),
      tiled(problem.tiled()) {
  const bool mxfp8 = is_mx(problem.a.type) && is_fp8(a);
  if (mxfp8 && family == Family::skinny) {
    if (w == DataType::mxfp4) factor = mxfp4::kShortfall;
    a = w = DataType::bf16;
    decodes_w = true;
  } else if (mxfp8) {  // The scales go on the sums.
    period = 32;
    scaling = BlockScaling::halves;
    stretch = period / problem.mx_block;
    if (w == DataType::mxfp4) {
      w = DataType::e4m3;
      factor = mxfp4::kE4m3Shortfall;
    }
  } else if (w == DataType::mxfp4) {
    factor = mxfp4::kShortfall * (a == DataType::mxfp4 ? mxfp4::kShortfall : 1);
    a = w = DataType::bf16;
    decodes_w = family == Family::skinny;
  } else if (problem.weight_only()) {
    w = a;
    decodes_w = true;
    if (code == DataType::nvfp4) factor = kNvfp4Shortfall;
  } else if (problem.a_scaling == Scaling::block128) {
    period = 128;
    scaling = BlockScaling::floats;
  } else if (is_fp8(a) && !problem.fast_accum && family != Family::staged) {  // mma.sync sums in f32 anyway.
    period = 128;
  }
}

double Arithmetic::w_bytes() const {
  if (!decodes_w) return bytes_of(w);
  if (!tiled) return traits_of(code).bits / 8.0;
  return static_cast<double>(cell().bytes()) / kTileSide / cell().depth();
}

double Arithmetic::decoding_effort() const {
  if (code == DataType::int4) return group.scales == a ? 1.1 : 2.2;
  if (code == DataType::nvfp4) return a == DataType::bf16 ? 1.1 : 1.6;
  return code == DataType::mxfp4 ? (tiled ? 1 : 2) : (is_mx(code) ? 2.4 : 1.6);
}

int Arithmetic::most_decoded_depth() const {
  constexpr int kMostBoxRows = 256;
  return is_4_bit(code) ? kMostBoxRows / (cell().bytes() / kPackedRowBytes) * cell().depth() : 1024;
}

bool maps_shuffled_weights(const GemmProblem& problem, Family family) {
  if (problem.w.shuffle != Shuffle::aiter || family == Family::staged) return false;
  const bool as_it_is = Arithmetic(problem, family).decodes_w || (!is_4_bit(problem.w.type) && problem.mx_block == 32);
  return as_it_is && problem.k * traits_of(problem.w.type).bits % (8 * kFullAlignment) == 0 &&
         row_alignment(problem.tensors().at("w")) == kFullAlignment;
}

Conversion conversion_of(const GemmProblem& problem, const std::string& input, Family family) {
  const Matrix matrix = problem.tensors().at(input);
  if (matrix.type == DataType::f32 || is_always_packed(matrix.type)) return Conversion::none;
  if (input == "a" && problem.quantised_from) return Conversion::quantise;
  if (input == "a" && problem.group.reordered) return Conversion::reorder;
  if (input == "a" && is_fp8(element_type(matrix.type)) && Arithmetic(problem, family).decodes_w)
    return Conversion::dequantise;
  if (matrix.transposed && Arithmetic(problem, family).decodes_w) return Conversion::gather;
  const bool decoded = input == "w" && Arithmetic(problem, family).decodes_w;
  if (matrix.type == DataType::mxfp4 && !decoded) return Conversion::mxfp4;
  if (input == "w" && (problem.tiled() || maps_shuffled_weights(problem, family))) return Conversion::none;
  if (matrix.shuffle == Shuffle::aiter || (problem.mx_block != 32 && !decoded)) return Conversion::gather;
  if (is_16_bit(matrix.type))
    return family != Family::staged && row_alignment(matrix) < kFullAlignment ? Conversion::repack : Conversion::none;
  const int needed = family == Family::staged ? 4 : kFullAlignment;
  return matrix.transposed || row_alignment(matrix) < needed ? Conversion::gather : Conversion::none;
}

bool cuts_bands_of_w(const GemmProblem& problem, const Config& config) {
  const bool takes_bands = config.tile.n % 16 == 0 && 8 % config.cluster.m == 0;
  return !config.on_wavefronts() && maps_shuffled_weights(problem, config.family) && !takes_bands;
}

Conversion conversion_of(const GemmProblem& problem, const std::string& input, const Config& config) {
  if (!config.on_wavefronts() || problem.a.type == DataType::f32) {
    if (input == "w" && cuts_bands_of_w(problem, config)) return Conversion::gather;
    return conversion_of(problem, input, config.family);
  }
  if (input == "a" && problem.group.reordered) return Conversion::reorder;
  const Matrix matrix = problem.tensors().at(input);
  if (input == "w" && matrix.transposed && config.family == Family::staged)
    return whole_bytes(matrix) == kFullAlignment ? Conversion::none : Conversion::gather;
  const bool whole_vectors = matrix.shuffle == Shuffle::packed || piece_bytes(problem, matrix) == kFullAlignment;
  return whole_vectors ? Conversion::none : Conversion::gather;
}

Arithmetic arithmetic_of(const GemmProblem& problem, const Config& config) {
  if (!config.on_wavefronts()) return {problem, config.family};
  Arithmetic arithmetic(problem, Family::staged);
  arithmetic.a = problem.a.type;
  arithmetic.decodes_w = problem.weight_only();
  arithmetic.w = arithmetic.decodes_w ? problem.a.type : problem.w.type;
  arithmetic.factor = problem.w.type == DataType::mxfp4 && problem.a.type == DataType::bf16 ? mxfp4::kShortfall : 1;
  if (!is_mx(problem.a.type)) return arithmetic;
  arithmetic.period = problem.mx_block;
  arithmetic.scaling = BlockScaling::codes;
  arithmetic.stretch = 1;
  return arithmetic;
}

bool splits_lines(const GemmProblem& problem, Family family) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  return std::ranges::any_of(std::array{"a", "w"}, [&](const char* name) {
    const Matrix& input = tensors.at(name);
    return conversion_of(problem, name, family) == Conversion::none && input.shuffle != Shuffle::aiter &&
           row_alignment(input) == kFullAlignment && input.leading * bytes_of(input.type) % 128 != 0;
  });
}

bool takes_whole_steps(const GemmProblem& problem, const Config& config) {
  return config.on_wavefronts() && config.family == Family::staged && problem.k > 0 && problem.k % config.tile.k == 0;
}

bool scales_lie_in_words(const GemmProblem& problem, const std::string& input) {
  Matrix scales = problem.tensors().at(input + "_scale");
  scales.alignment = (input == "a" ? problem.a_scale : problem.w_scale).alignment;
  return !scales.transposed && whole_bytes(scales) >= 4;
}

// The skinny family loads each scale for itself. The staged one copies words, and in aiter's layout runs of 8 blocks.
bool scales_stay_in_place(const GemmProblem& problem, const std::string& input, const Config& config) {
  if (config.family == Family::skinny) return true;
  if (!scales_lie_in_words(problem, input)) return false;
  const int run = 8 * problem.mx_block;
  return (input == "a" ? problem.a_scale : problem.w_scale).shuffle == Shuffle::none || config.tile.k % run == 0 ||
         run % config.tile.k == 0;
}

int piece_bytes(const GemmProblem& problem, const Matrix& input) {
  if (input.type == DataType::mxfp4) return row_alignment(input) == kFullAlignment ? kFullAlignment : 1;
  if (input.transposed) return bytes_of(input.type);
  return static_cast<int>(std::gcd<int64_t>(row_alignment(input), problem.k * bytes_of(input.type)));
}

}  // namespace kw::recipe
