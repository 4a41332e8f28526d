// How kernels read the headers of packed weights. A run may not wait for the device, so the host cannot read them.
#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// The words of problem/gemm/packed_header.hpp, for each matrix of weights of that type.
ir::Tensor packed_headers(DataType type, const std::string& weights = "w",
                          const ir::Expr& matrices = ir::Expr::symbol("batch"));

/// Whether the matrix has the type, target, version and shape that the plan is for.
ir::Value header_matches(ir::Builder& b, const ir::Tensor& headers, ir::Value matrix, const ir::Expr& n,
                         const ir::Expr& k);

/// Whether its MXFP4 needs the decode that takes every scale code. A branch may depend on this.
ir::Value has_wide_scales(ir::Builder& b, const ir::Tensor& headers, ir::Value matrix);

}  // namespace kw::recipe
