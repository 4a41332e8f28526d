#include "runtime/platform.hpp"

#include <algorithm>
#include <limits>

#include "base/files.hpp"

namespace kw::runtime {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

Target target_named(const std::optional<std::string>& name) { return find_target(name.value_or("sm_90a")); }

// The target of the first of `devices` that has one.
std::optional<std::string> target_among(std::span<const device::Device> devices) {
  for (const device::Device& device : devices) {
    try {
      return find_target(device.architecture).name;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

recipe::WorkspaceLimit workspace_limit(const device::Device* device, std::optional<int64_t> callers) {
  if (callers) return {*callers, "the caller's max_workspace_bytes", "max_workspace_bytes"};
  for (const char* variable : {"KERNWRIGHT_MAX_WORKSPACE_BYTES", "ROCMLIR_ATTENTION_SPLITKV_MAX_EXTRA_BYTES"}) {
    if (const auto text = environment(variable))
      return {parse_integer(variable, *text, 0, std::numeric_limits<int64_t>::max()), variable, variable};
  }
  if (device == nullptr) return {3 * kGiB / 2, "the default without a device"};
  return {std::clamp(device->memory_bytes / 8, kGiB, 8 * kGiB), "an eighth of device memory, kept within 1 to 8 GiB"};
}

}  // namespace

Platform make_platform(Target target, const device::Device* device, std::optional<int64_t> max_workspace_bytes) {
  if (device != nullptr) {
    target.compute_units = device->compute_units;
    target.shared_bytes = device->shared_bytes;
    target.shared_bytes_source = fmt::format("device {} ({})", device->ordinal, device->name);
  }
  return {std::move(target), workspace_limit(device, max_workspace_bytes), device};
}

Platform Platform::detect(const std::optional<std::string>& target) {
  Target wanted = target_named(target ? target : target_among(device::devices()));
  const std::vector<device::Device>& all = device::devices();
  const auto found = std::ranges::find(all, wanted.name, &device::Device::architecture);
  return make_platform(std::move(wanted), found == all.end() ? nullptr : &*found);
}

Platform Platform::emulated(const std::optional<std::string>& target, std::optional<int64_t> max_workspace_bytes) {
  return make_platform(target_named(target), nullptr, max_workspace_bytes);
}

Platform Platform::on_device(int ordinal, const std::optional<std::string>& target,
                             std::optional<int64_t> max_workspace_bytes) {
  Target wanted = target_named(target);
  const std::vector<device::Device>& all = device::devices();
  if (all.empty()) fail(ErrorKind::system, "there is no GPU: {}. Use the emulator.", device::Driver::why_absent());
  if (ordinal < 0 || ordinal >= std::ssize(all))
    bad_input("there is no device {}. Give 0 to {}.", ordinal, all.size() - 1);
  const device::Device& chosen = all[ordinal];
  if (!target) wanted = target_named(target_among({&chosen, 1}));
  if (chosen.architecture != wanted.name) {
    fail(ErrorKind::unsupported, "device {} ({}) is {}, but the kernels are for {}.", ordinal, chosen.name,
         chosen.architecture, wanted.name);
  }
  return make_platform(std::move(wanted), &chosen, max_workspace_bytes);
}

}  // namespace kw::runtime
