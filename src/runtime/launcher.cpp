#include "runtime/launcher.hpp"

#include <cstring>

#include "print/cuda.hpp"

namespace kw::runtime {
namespace {

constexpr int kMostArgumentBytes = 1024;

}  // namespace

device::TensorMapShape tensor_map_shape(const ir::BoundLaunch& launch, size_t index, void* address) {
  const ir::TensorMap& map = launch.kernel->maps[index];
  const ir::BoundTensor& tensor = launch.tensors[map.tensor];
  const auto wide = [](int64_t value) { return static_cast<uint64_t>(value); };
  const int size = bytes_of(tensor.type);
  return {.address = address,
          .element_bytes = size,
          .rank = map.rank,
          .extents = {wide(tensor.columns), wide(tensor.rows), wide(tensor.batch)},
          .stride_bytes = {wide(tensor.leading * size), wide(tensor.batch_stride * size)},
          .box = {static_cast<uint32_t>(map.box_columns), static_cast<uint32_t>(launch.box_rows[index]), 1},
          .swizzle_bytes = map.swizzle_bytes};
}

Launcher::Launcher(SolutionPointer solution, const device::Device* device)
    : solution_(std::move(solution)), bound_(solution_->bind()) {
  if (device == nullptr) return;
  context_ = device->context();
  const std::vector<CompiledKernel> compiled = solution_->compile();
  for (const ir::BoundLaunch& launch : bound_.launches) {
    const ir::Kernel& kernel = *launch.kernel;
    const size_t index = solution_->index_of(kernel);
    if (const auto& rejection = compiled[index].audit.rejection) fail(ErrorKind::unsupported, "{}", rejection->message);
    loaded_.push_back({device::Function::load(*device, solution_->kernel_keys()[index], *compiled[index].binary,
                                              print::kEntryName, kernel.threads(), kernel.shared_bytes()),
                       ir::ArgumentLayout(kernel)});
    if (loaded_.back().layout.bytes > kMostArgumentBytes) internal_error("a kernel's arguments outgrow the launcher");
  }
}

void Launcher::run(const GemmArguments& arguments, device::Handle stream) const {
  using Pointer = ir::Arguments::Pointer;
  using Scalar = ir::Arguments::Scalar;
  const std::array pointers = {Pointer{"a", arguments.a}, Pointer{"w", arguments.w}, Pointer{"c", arguments.c},
                               Pointer{"bias", arguments.bias}, Pointer{"d", arguments.d}};
  const std::array scalars = {Scalar{"alpha", arguments.alpha}, Scalar{"beta", arguments.beta}};
  const ir::Arguments named{pointers, scalars, arguments.workspace};
  if ((arguments.beta != 0) != solution_->problem().reads_c()) {
    bad_input(
        "beta is {}, but the plan was prepared with beta={}. Whether C is read is part of a plan: prepare another.",
        arguments.beta, solution_->problem().beta);
  }
  // Refuse a bad pointer before anything has been enqueued.
  for (const ir::BoundLaunch& launch : bound_.launches) {
    for (const ir::BoundTensor& tensor : launch.tensors) static_cast<void>(named.address_of(tensor));
  }

  if (context_ == nullptr) {
    if (const auto finding = emulator::run(bound_, named)) internal_error("{}: {}", finding->kind, finding->message);
    return;
  }
  const device::ContextScope scope(context_);
  for (size_t index = 0; index < loaded_.size(); ++index) launch(index, named, stream);
}

void Launcher::launch(size_t index, const ir::Arguments& arguments, device::Handle stream) const {
  const ir::BoundLaunch& launch = bound_.launches[index];
  const ir::Kernel& kernel = *launch.kernel;
  const auto& [function, layout] = loaded_[index];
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
