#include "ir/plan.hpp"

#include <algorithm>
#include <limits>

namespace kw::ir {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

std::optional<Rejection> broken(const Precondition& condition, const Sizes& sizes) {
  const int64_t value = condition.value.evaluate(sizes);
  const int64_t limit = condition.limit.evaluate(sizes);
  if (value <= limit) return std::nullopt;
  return Rejection{condition.code, value, limit,
                   fmt::format("{} is {}; the limit is {}. {}", condition.what, value, limit, condition.way_out)};
}

BoundTensor bind_tensor(const Tensor& tensor, const Sizes& sizes) {
  const auto& offset = tensor.workspace_offset;
  return {tensor.name,
          tensor.type,
          tensor.alignment,
          tensor.columns.evaluate(sizes),
          tensor.rows.evaluate(sizes),
          tensor.batch.evaluate(sizes),
          tensor.leading.evaluate(sizes),
          tensor.batch_stride.evaluate(sizes),
          offset ? std::optional(offset->evaluate(sizes)) : std::nullopt,
          tensor.heads.evaluate(sizes),
          tensor.head_stride.evaluate(sizes)};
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
  for (const Precondition& condition : plan.preconditions) {
    if (auto rejection = broken(condition, sizes)) return rejection;
  }
  const std::string way_out = "Use a larger tile, or run the problem in parts.";
  for (const Launch& launch : plan.launches) {
    if (auto rejection = broken({"grid", launch.blocks, kInt32Max, "the number of blocks", way_out}, sizes)) {
      return rejection;
    }
    const bool launched = launch.blocks.evaluate(sizes) > 0;
    for (const Parameter& parameter : launch.kernel.parameters) {
      if (parameter.type != Type::i32 || !launched) continue;
      if (auto rejection = broken({"index_range", parameter.value, kInt32Max, parameter.name, way_out}, sizes)) {
        return rejection;
      }
    }
  }
  return std::nullopt;
}

BoundPlan bind(const Plan& plan, const Sizes& sizes) {
  if (const auto rejection = unmet_precondition(plan, sizes)) fail(ErrorKind::unsupported, "{}", rejection->message);
  BoundPlan bound{.workspace_bytes = plan.workspace_bytes.evaluate(sizes)};
  for (const Launch& launch : plan.launches) {
    const Kernel& kernel = launch.kernel;
    BoundLaunch next{
        .kernel = &kernel, .blocks = launch.blocks.evaluate(sizes), .overlaps = launch.overlaps.evaluate(sizes) != 0};
    if (next.blocks == 0) continue;
    for (const Parameter& parameter : kernel.parameters) next.parameters.push_back(parameter.value.evaluate(sizes));
    for (const Tensor& tensor : kernel.tensors) next.tensors.push_back(bind_tensor(tensor, sizes));
    for (const TensorMap& map : kernel.maps) next.box_rows.push_back(static_cast<int>(map.box_rows.evaluate(sizes)));

    std::vector<int64_t>& corners = next.corner_clusters;
    corners = {0, next.blocks / kernel.cluster - 1};
    for (const Expr& corner : launch.corner_clusters) corners.push_back(corner.evaluate(sizes));
    std::ranges::sort(corners);
    corners.erase(std::ranges::unique(corners).begin(), corners.end());
    bound.launches.push_back(std::move(next));
  }
  return bound;
}

std::byte* Arguments::address_of(const BoundTensor& tensor) const {
  const auto given = std::ranges::find(pointers, tensor.name, &Pointer::name);
  const void* base = given == pointers.end() ? nullptr : given->address;
  if (tensor.workspace_offset) base = workspace;
  auto* address = static_cast<std::byte*>(const_cast<void*>(base));
  if (tensor.empty()) return address;
  const std::string_view name = tensor.workspace_offset ? std::string_view("the workspace") : tensor.name;
  if (address == nullptr) bad_input("the pointer to {} is null, but the problem needs it.", name);
  if (reinterpret_cast<uintptr_t>(address) % tensor.alignment != 0) {
    bad_input("the pointer to {} ({}) is not a multiple of {} bytes. Align it{}.", name, base, tensor.alignment,
              tensor.workspace_offset || tensor.alignment <= bytes_of(tensor.type) || tensor.name.size() > 1
                  ? ""
                  : ", or for a plain tensor state its alignment in the problem (with a key such as align_" +
                        tensor.name + ")");
  }
  return address + tensor.workspace_offset.value_or(0);
}

float Arguments::scalar(std::string_view name) const {
  const auto given = std::ranges::find(scalars, name, &Scalar::name);
  if (given == scalars.end()) internal_error("no value was given for {}", name);
  return given->value;
}

}  // namespace kw::ir
