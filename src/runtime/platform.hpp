// The target with its limits as they apply here, and the GPU of that architecture if there is one.
#pragma once

#include "compile/compiler.hpp"
#include "device/device.hpp"
#include "recipe/dispatch.hpp"

namespace kw::runtime {

struct Platform {
  Target target;
  recipe::WorkspaceLimit workspace;
  const device::Device* device = nullptr;

  /// With the first GPU of the target's architecture, if any. The target defaults to a GPU's, else to sm_90a.
  static Platform detect(const std::optional<std::string>& target);

  /// Never touches a driver.
  static Platform emulated(const std::optional<std::string>& target, std::optional<int64_t> max_workspace_bytes = {});

  /// An error unless that GPU exists and is of the target's architecture. The target defaults to its own.
  static Platform on_device(int ordinal, const std::optional<std::string>& target,
                            std::optional<int64_t> max_workspace_bytes = {});

  /// The target's. Null if there is none.
  [[nodiscard]] const compile::Compiler* compiler() const { return compile::Compiler::find(target.name); }

  /// As table rows name it.
  [[nodiscard]] std::string device_name() const { return device != nullptr ? device->name : "none"; }

  [[nodiscard]] recipe::SearchSpace space(const recipe::Pins& pins) const { return {target, workspace, pins}; }
};

/// The table's limits, overridden by those of `device` if it is given.
Platform make_platform(Target target, const device::Device* device, std::optional<int64_t> max_workspace_bytes = {});

}  // namespace kw::runtime
