#include "runtime/launcher.hpp"

#include "runtime/verdict.hpp"

namespace kw::runtime {

Launcher::Launcher(SolutionPointer solution, const device::Device* device)
    : solution_(std::move(solution)), bound_(solution_->bind()) {
  require_verified(*solution_);
  if (device != nullptr) loaded_.emplace(bound_, *device);
}

void Launcher::run(const GemmArguments& arguments, device::Handle stream) const {
  using Pointer = ir::Arguments::Pointer;
  using Scalar = ir::Arguments::Scalar;
  const std::array pointers = {Pointer{"a", arguments.a},
                               Pointer{"w", arguments.w},
                               Pointer{"c", arguments.c},
                               Pointer{"bias", arguments.bias},
                               Pointer{"d", arguments.d},
                               Pointer{"a_scale", arguments.a_scale},
                               Pointer{"w_scale", arguments.w_scale}};
  const std::array scalars = {Scalar{"alpha", arguments.alpha}, Scalar{"beta", arguments.beta}};
  const ir::Arguments named{pointers, scalars, arguments.workspace};
  if ((arguments.beta != 0) != solution_->problem().reads_c()) {
    bad_input(
        "beta is {}, but the plan was prepared with beta={}. Whether C is read is part of a plan: prepare another.",
        arguments.beta, solution_->problem().beta);
  }
  if (arguments.alpha != 1 && solution_->problem().d.type == DataType::i32)
    fail(ErrorKind::unsupported, "alpha is {}, but out=i32 gives the exact sums. Leave it at 1, or use out=f32.",
         arguments.alpha);
  // Refuse a bad pointer before anything has been enqueued.
  for (const ir::BoundLaunch& launch : bound_.launches) {
    for (const ir::BoundTensor& tensor : launch.tensors) static_cast<void>(named.address_of(tensor));
  }

  if (loaded_) {
    loaded_->run(named, stream);
  } else if (const auto finding = emulator::run(bound_, named)) {
    internal_error("{}: {}", finding->kind, finding->message);
  }
}

}  // namespace kw::runtime
