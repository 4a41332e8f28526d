// Any offset and any route is safe, so only the headers of packed weights are checked.
#include "problem/gemm/packing.hpp"
#include "runtime/operations.hpp"

namespace kw::runtime {
namespace {

// The names of slots must outlive the arguments.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kHeaders = {
    {{"gate_up", "gate_up_header"}, {"down", "down_header"}}};

}  // namespace

void complete(const GroupedProblem& problem, Arguments& arguments) { complete(problem.gemm, arguments); }

void complete(const MoeProblem& problem, Arguments& arguments) {
  for (const auto& [weights, headers] : kHeaders) {
    if (problem.weights(weights).w.shuffle == Shuffle::packed) split_headers(arguments, weights, headers);
  }
}

void check_in_host_memory(const GroupedProblem& problem, const Arguments& arguments, const Target& target) {
  check_in_host_memory(problem.as_batch(), arguments, target);
}

void check_in_host_memory(const MoeProblem& problem, const Arguments& arguments, const Target& target) {
  for (const auto& [weights, headers] : kHeaders) {
    const Arguments of_product({{kPackedHeaders, arguments.pointer(headers)}});
    with_context(fmt::format("{} (as w)", weights),
                 [&] { check_in_host_memory(problem.product(weights), of_product, target); });
  }
}

}  // namespace kw::runtime
