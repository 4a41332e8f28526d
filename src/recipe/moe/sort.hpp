// The launches that make a list of tiles.
#pragma once

#include "ir/plan.hpp"
#include "recipe/common/config.hpp"
#include "recipe/moe/routes.hpp"

namespace kw::recipe {

/// What those launches write for any product.
struct Listed {
  ir::Tensor list;
  std::vector<ir::Tensor> tickets;  // Set to 0: one counter for each product, if their blocks draw tiles.

  static Listed allocate(ir::Plan& plan, const ir::Expr& rows, const Config& config, int products);
  [[nodiscard]] std::optional<ir::Tensor> tickets_of(size_t product) const {
    return tickets.empty() ? std::nullopt : std::optional(tickets.at(product));
  }
};

/// From the ends of the groups. An end that falls, or lies outside the rows, is moved to the nearest that does not.
ir::Launch listing_launch(const Target& target, const Config& config, const ir::Tensor& offsets, const ir::Expr& rows,
                          const Listed& listed);

struct SortedRoutes {
  Listed listed;
  ir::Tensor tokens;  // Of each sorted row.
  ir::Tensor rows;    // Of each route, or -1 if it has no expert.
};

/// Sorts the routes by their experts, of which there are `most_experts` at most. Those of one expert come in any order.
ir::Launch sorting_launch(const Target& target, const Config& config, const Routes& routes, int most_experts,
                          const SortedRoutes& sorted);

/// A thread of those launches takes one group at a time.
constexpr int kSortingThreads = 512;

}  // namespace kw::recipe
