#include "ir/plan.hpp"

#include <algorithm>
#include <limits>

namespace kw::ir {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

Rejection too_large(std::string code, std::string_view what, int64_t value, int64_t limit, std::string_view way_out) {
  return {std::move(code), value, limit, fmt::format("{} is {}; the limit is {}. {}", what, value, limit, way_out)};
}

std::optional<Rejection> first_unmet(const Plan& plan, Evaluator& value_of) {
  for (const Precondition& condition : plan.preconditions) {
    const int64_t value = value_of(condition.value);
    const int64_t limit = value_of(condition.limit);
    if (value > limit) return too_large(condition.code, condition.what, value, limit, condition.way_out);
  }
  constexpr std::string_view kWayOut = "Use a larger tile, or run the problem in parts.";
  for (const Launch& launch : plan.launches) {
    const int64_t blocks = value_of(launch.blocks);
    if (blocks > kInt32Max) return too_large("grid", "the number of blocks", blocks, kInt32Max, kWayOut);
    for (const Parameter& parameter : launch.kernel.parameters) {
      if (parameter.type != Type::i32 || blocks <= 0) continue;
      const int64_t value = value_of(parameter.value);
      if (value > kInt32Max) return too_large("index_range", parameter.name, value, kInt32Max, kWayOut);
    }
  }
  return std::nullopt;
}

BoundTensor bind_tensor(const Tensor& tensor, Evaluator& value_of) {
  const auto& offset = tensor.workspace_offset;
  return {tensor.name,
          tensor.type,
          tensor.alignment,
          value_of(tensor.columns),
          value_of(tensor.rows),
          value_of(tensor.batch),
          value_of(tensor.leading),
          value_of(tensor.batch_stride),
          offset ? std::optional(value_of(*offset)) : std::nullopt,
          value_of(tensor.heads),
          value_of(tensor.head_stride)};
}

void add_launches(BoundPlan& bound, const Plan& plan, Evaluator& value_of) {
  for (const Launch& launch : plan.launches) {
    const Kernel& kernel = launch.kernel;
    BoundLaunch next{.kernel = &kernel, .blocks = value_of(launch.blocks), .overlaps = value_of(launch.overlaps) != 0};
    if (next.blocks == 0) continue;
    next.parameters.reserve(kernel.parameters.size());
    next.tensors.reserve(kernel.tensors.size());
    for (const Parameter& parameter : kernel.parameters) next.parameters.push_back(value_of(parameter.value));
    for (const Tensor& tensor : kernel.tensors) next.tensors.push_back(bind_tensor(tensor, value_of));
    for (const TensorMap& map : kernel.maps) next.box_rows.push_back(static_cast<int>(value_of(map.box_rows)));

    std::vector<int64_t>& corners = next.corner_clusters;
    corners = {0, next.blocks / kernel.cluster - 1};
    for (const Expr& corner : launch.corner_clusters) corners.push_back(value_of(corner));
    std::ranges::sort(corners);
    corners.erase(std::ranges::unique(corners).begin(), corners.end());
    bound.launches.push_back(std::move(next));
  }
}

}  // namespace

Tensor Plan::allocate(Tensor tensor) {
  tensor.batch_stride = tensor.rows * tensor.leading;
  tensor.workspace_offset = workspace_bytes;
  workspace_bytes =
      workspace_bytes + align_up(tensor.batch * tensor.batch_stride * bytes_of(tensor.type), kWorkspaceAlignment);
  return tensor;
}

int64_t Plan::shared_bytes() const {
  int64_t most = 0;
  for (const Launch& launch : launches) most = std::max(most, launch.kernel.shared_bytes());
  return most;
}

std::optional<Rejection> unmet_precondition(const Plan& plan, const Sizes& sizes) {
  Evaluator value_of(sizes);
  return first_unmet(plan, value_of);
}

BoundPlan bind(const Plan& plan, const Sizes& sizes) {
  Evaluator value_of(sizes);
  if (const auto rejection = first_unmet(plan, value_of)) fail(ErrorKind::unsupported, "{}", rejection->message);
  BoundPlan bound{.workspace_bytes = value_of(plan.workspace_bytes)};
  add_launches(bound, plan, value_of);
  for (int64_t round = 1, rounds = value_of(plan.rounds); round < rounds; ++round) {
    Sizes later = sizes;
    later[kRound] = round;
    Evaluator value_then(later);
    add_launches(bound, plan, value_then);
  }
  return bound;
}

std::byte* Arguments::address_of(const BoundTensor& tensor) const {
  const auto given = std::ranges::find(pointers, tensor.name, &Pointer::name);
  const void* base = given == pointers.end() ? nullptr : given->address;
  // Runs that share a schedule keep it outside their workspaces.
  const bool in_workspace = tensor.workspace_offset && (base == nullptr || tensor.name != "schedule");
  if (in_workspace) base = workspace;
  auto* address = static_cast<std::byte*>(const_cast<void*>(base));
  if (tensor.empty()) return address;
  const std::string_view name = in_workspace ? std::string_view("the workspace") : tensor.name;
  if (address == nullptr) bad_input("the pointer to {} is null, but the problem needs it.", name);
  if (reinterpret_cast<uintptr_t>(address) % tensor.alignment != 0) {
    bad_input("the pointer to {} ({}) is not a multiple of {} bytes. Align it{}.", name, base, tensor.alignment,
              tensor.workspace_offset || tensor.alignment <= bytes_of(tensor.type) || tensor.name.size() > 1
                  ? ""
                  : ", or for a plain tensor state its alignment in the problem (with a key such as align_" +
                        tensor.name + ")");
  }
  return in_workspace ? address + tensor.workspace_offset.value_or(0) : address;
}

float Arguments::scalar(std::string_view name) const {
  const auto given = std::ranges::find(scalars, name, &Scalar::name);
  if (given == scalars.end()) internal_error("no value was given for {}", name);
  return given->value;
}

}  // namespace kw::ir
