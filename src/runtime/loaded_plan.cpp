#include "runtime/loaded_plan.hpp"

#include <algorithm>
#include <cstring>

#include "compile/audit.hpp"
#include "print/source.hpp"

namespace kw::runtime {
namespace {

constexpr int kMostArgumentBytes = 1024;
constexpr int64_t kMostHipThreads = (int64_t{1} << 32) - 1;

}  // namespace

device::TensorMapShape tensor_map_shape(const ir::BoundLaunch& launch, size_t index, void* address) {
  const ir::TensorMap& map = launch.kernel->maps[index];
  const ir::BoundTensor& tensor = launch.tensors[map.tensor];
  const auto wide = [](int64_t value) { return static_cast<uint64_t>(value); };
  const int size = bytes_of(tensor.type);
  const bool heads = map.rank == 4;
  return {.address = address,
          .element_bytes = size,
          .rank = map.rank,
          .extents = {wide(tensor.columns), wide(tensor.rows), wide(heads ? tensor.heads : tensor.batch),
                      wide(tensor.batch)},
          .stride_bytes = {wide(tensor.leading * size), wide((heads ? tensor.head_stride : tensor.batch_stride) * size),
                           wide(tensor.batch_stride * size)},
          .box = {static_cast<uint32_t>(map.box_columns), static_cast<uint32_t>(launch.box_rows[index]),
                  static_cast<uint32_t>(map.box_heads), 1},
          .swizzle_bytes = map.swizzle_bytes};
}

LoadedPlan::LoadedPlan(ir::BoundPlan bound, const device::Device& device, const Sources& source_of)
    : bound_(std::move(bound)), device_(&device), context_(device.context()) {
  load(nullptr, source_of);
}

LoadedPlan::LoadedPlan(ir::BoundPlan bound, const LoadedPlan& like, const Sources& source_of)
    : bound_(std::move(bound)), device_(like.device_), context_(like.context_) {
  load(&like, source_of);
}

void LoadedPlan::load(const LoadedPlan* like, const Sources& source_of) {
  for (const ir::BoundLaunch& launch : bound_.launches) {
    const ir::Kernel& kernel = *launch.kernel;
    if (kernel.wavefronts && launch.blocks > kMostHipThreads / kernel.threads()) {
      fail(ErrorKind::unsupported,
           "a launch needs {} blocks of {} threads; HIP allows {} threads in all. Use a larger tile, or run the "
           "problem in parts.",
           launch.blocks, kernel.threads(), kMostHipThreads);
    }
    if (like != nullptr) {
      const std::vector<ir::BoundLaunch>& others = like->bound_.launches;
      if (const auto same = std::ranges::find(others, &kernel, &ir::BoundLaunch::kernel); same != others.end()) {
        loaded_.push_back(like->loaded_[same - others.begin()]);
        continue;
      }
    }
    const compile::Source source = source_of(kernel);
    const compile::CompilerOutput& compiled = compile::compile_cached(source);
    if (const auto rejection = compile::audit(compiled, kernel, find_target(device_->architecture)).rejection)
      fail(ErrorKind::unsupported, "{}", rejection->message);
    loaded_.push_back(std::make_shared<const Loaded>(
        Loaded{device::Function::load(*device_, source.key, compiled.binary, print::kEntryName, kernel.threads(),
                                      dynamic_shared_bytes(kernel)),
               ir::ArgumentLayout(kernel)}));
    if (loaded_.back()->layout.bytes > kMostArgumentBytes) internal_error("a kernel's arguments outgrow the launcher");
  }
}

void LoadedPlan::run(const ir::Arguments& arguments, size_t first, size_t end, device::Handle stream) const {
  const device::ContextScope scope(context_);
  for (size_t index = first; index < end; ++index) launch(index, arguments, stream);
}

void LoadedPlan::launch(size_t index, const ir::Arguments& arguments, device::Handle stream) const {
  const ir::BoundLaunch& launch = bound_.launches[index];
  const ir::Kernel& kernel = *launch.kernel;
  const auto& [function, layout] = *loaded_[index];
  alignas(ir::ArgumentLayout::kMapBytes) std::array<std::byte, kMostArgumentBytes> block{};
  const auto put = [&](int offset, auto value) {
    std::memcpy(&block[offset], static_cast<const void*>(&value), sizeof value);
  };

  for (size_t i = 0; i < kernel.maps.size(); ++i) {
    std::byte* address = arguments.address_of(launch.tensors[kernel.maps[i].tensor]);
    device::encode_tensor_map(&block[layout.maps[i]], tensor_map_shape(launch, i, address));
  }
  for (size_t i = 0; i < launch.tensors.size(); ++i) {
    put(layout.tensors[i], reinterpret_cast<uintptr_t>(arguments.address_of(launch.tensors[i])));
  }
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    if (parameter.type == ir::Type::f32) {
      put(layout.parameters[i], arguments.scalar(parameter.name));
    } else if (parameter.type == ir::Type::i64) {
      put(layout.parameters[i], launch.parameters[i]);
    } else {
      put(layout.parameters[i], static_cast<int32_t>(launch.parameters[i]));
    }
  }
  function.launch(launch.blocks, block.data(), stream, launch.overlaps);
}

}  // namespace kw::runtime
