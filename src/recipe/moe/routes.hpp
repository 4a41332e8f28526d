// How kernels read a layer's routes.
#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// Those of one chunk of tokens. Route r belongs to its token r / `top_k`.
struct Routes {
  ir::Tensor ids;  // Of all tokens, as one row.
  std::optional<ir::Tensor> expert_map;
  int top_k = 1;
  ir::Expr first_token;
  ir::Expr tokens;

  [[nodiscard]] ir::Expr count() const { return tokens * top_k; }

  /// The expert of each, or -1 if it has none or is not `wanted`. All their loads are in flight together.
  [[nodiscard]] ir::Values experts_of(ir::Builder& b, const ir::Values& routes, const ir::Values& wanted) const;
};

}  // namespace kw::recipe
