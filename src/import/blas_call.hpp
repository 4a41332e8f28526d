// A GEMM in the column-major terms of BLAS, which hipBLASLt, cuBLASLt and PyTorch's TunableOp all speak.
#pragma once

#include "import/tally.hpp"

namespace kw::import {

/// D[m,n] = activation(alpha * op(A)[m,k] * op(B)[k,n] + beta * C + bias[m]).
struct BlasCall {
  struct Input {
    Storage storage;  // It is `transposed` if its op is T. With MX scales, its type may be that of the elements.
    Scaling scaling = Scaling::none;
    Storage scales;
  };

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Input a;
  Input b;
  Storage c;
  Storage d;
  std::optional<DataType> bias;
  float alpha = 1;
  float beta = 0;
  Activation activation = Activation::none;
  bool fast_accum = false;
  std::vector<std::string> notices;

  /// Notes that the library was allowed to round more than our kernels do.
  void note_less_precision(std::string_view setting);

  /// The same bytes in row-major terms: D^T = op(B)^T * op(A)^T. So B is our A, A is our W, and m and n change places.
  /// Refuses a call that is no valid problem.
  [[nodiscard]] Reading reading() &&;
};

}  // namespace kw::import
