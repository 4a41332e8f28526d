#include "recipe/gemm/lane_loads.hpp"

#include <algorithm>
#include <numeric>

namespace kw::recipe {
namespace {

int64_t row_bytes_of_w(const GemmProblem& problem) {
  return (problem.w.transposed ? problem.n : problem.k) * traits_of(problem.w.type).bits / 8;
}

// The last load of a row moves back into the one before it, which aiter's layout keeps elsewhere.
bool stages_w_through_registers(const GemmProblem& problem, const Config& config) {
  const int64_t bytes = row_bytes_of_w(problem);
  return config.family == Family::staged && config.copy == tile::CopyMethod::buffer &&
         conversion_of(problem, "w", config) == Conversion::gather &&
         (bytes % kFullAlignment == 0 || (bytes > kFullAlignment && problem.w.shuffle == Shuffle::none));
}

}  // namespace

bool has_loaders(const Config& config) {
  return config.family == Family::skinny && config.copy == tile::CopyMethod::registers;
}

int loaded_piece_bytes(const GemmProblem& problem) {
  const Matrix w = problem.tensors().at("w");
  if (w.transposed) return std::min(whole_bytes(w), is_16_bit(w.type) ? kFullAlignment : 4);
  return static_cast<int>(std::gcd<int64_t>(row_alignment(w), row_bytes_of_w(problem)));
}

bool lanes_load_in_place(const GemmProblem& problem, const std::string& input, const Config& config) {
  // A buffer load may start at any byte: ROCm sets the hardware's alignment mode to allow that, and clang relies on it.
  if (config.on_wavefronts()) {
    if (input == "w") return config.family == Family::skinny || stages_w_through_registers(problem, config);
    return config.family == Family::skinny && !problem.a.transposed && !problem.group.reordered;
  }
  if (has_loaders(config)) return input == "w" && !problem.tiled();
  const bool plain_bytes = traits_of(problem.w.type).bits == 8 && problem.w.shuffle == Shuffle::none &&
                           problem.mx_block == 32 && !problem.weight_only();
  return config.family == Family::staged && input == "w" && plain_bytes &&
         (config.copy == tile::CopyMethod::registers || row_alignment(problem.tensors().at("w")) >= 4);
}

bool is_converted(const GemmProblem& problem, const std::string& input, const Config& config) {
  return !lanes_load_in_place(problem, input, config) && conversion_of(problem, input, config) != Conversion::none;
}

bool copies_w(const GemmProblem& problem, const Config& config) {
  return !problem.empty() && problem.k > 0 && is_converted(problem, "w", config);
}

bool pins_allow_a_copy(const Pins& pins) {
  if (pins.has("copy") || pins.whole()) return true;
  if (pins.has("family")) return pins.values().family != Family::skinny;
  return pins.has("tile") || pins.has("waves") || pins.has("cluster");
}

bool has_ragged_w(const GemmProblem& problem, const Config& config) {
  return stages_w_through_registers(problem, config) && row_bytes_of_w(problem) % kFullAlignment != 0;
}

bool has_tail(const GemmProblem& problem, const Config& config) {
  return config.on_wavefronts() && config.family == Family::skinny &&
         problem.k * traits_of(problem.a.type).bits % (8 * kFullAlignment) != 0;
}

}  // namespace kw::recipe
