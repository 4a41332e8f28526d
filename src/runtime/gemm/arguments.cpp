#include "problem/gemm/packing.hpp"
#include "runtime/operations.hpp"

namespace kw::runtime {

void complete(const GemmProblem& problem, Arguments& arguments) {
  if (const float beta = arguments.scalar_or("beta", problem.beta); (beta != 0) != problem.reads_c()) {
    bad_input(
        "beta is {}, but the plan was prepared with beta={}. Whether C is read is part of a plan: prepare another.",
        beta, problem.beta);
  }
  if (const float alpha = arguments.scalar_or("alpha", problem.alpha); alpha != 1 && problem.d.type == DataType::i32)
    fail(ErrorKind::unsupported, "alpha is {}, but out=i32 gives the exact sums. Leave it at 1, or use out=f32.",
         alpha);
  if (problem.w.shuffle == Shuffle::packed) split_headers(arguments, "w", kPackedHeaders);
  if (const auto* w = static_cast<const std::byte*>(arguments.pointer("w")); problem.group.reordered && w != nullptr)
    arguments.set_pointer(kColumnOrder, w + start_of_order(problem));
}

void split_headers(Arguments& arguments, std::string_view weights, std::string_view headers) {
  const auto* header = static_cast<const std::byte*>(arguments.pointer(weights));
  if (header == nullptr || arguments.pointer(headers) != nullptr) return;
  arguments.set_pointer(headers, header);
  arguments.set_pointer(weights, header + kPackedHeaderBytes);
}

void check_in_host_memory(const GemmProblem& problem, const Arguments& arguments, const Target& target) {
  if (problem.w.shuffle == Shuffle::packed && !problem.empty())
    require_headers(problem, target.name, static_cast<const std::byte*>(arguments.pointer(kPackedHeaders)));
}

}  // namespace kw::runtime
