#include "device/driver.hpp"

#include <optional>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "device/hip.hpp"

namespace kw::device {
namespace {

struct Loaded {
  std::optional<Driver> driver;
  std::string why_absent;
};

Driver bound_to(const SharedLibrary& library) {
  Driver d;
  const auto bind = [&](auto&... calls) { (library.bind(calls.unchecked, calls.name), ...); };
  bind(d.initialise, d.error_string, d.device_count, d.device_name, d.device_attribute, d.device_memory,
       d.retain_context, d.current_context, d.set_context, d.load_module, d.get_function, d.set_function_attribute,
       d.launch, d.encode_tensor_map, d.allocate, d.free, d.fill, d.copy_to_device, d.copy_to_host, d.create_stream,
       d.destroy_stream, d.synchronise_stream, d.create_event, d.destroy_event, d.record_event, d.elapsed_milliseconds,
       d.begin_capture, d.end_capture, d.instantiate_graph, d.launch_graph, d.destroy_graph, d.destroy_instance);
  return d;
}

std::string explain(const Driver& driver, int status) {
  if (driver.hip) return explain_hip_status(status);
  const char* text = nullptr;
  driver.error_string.unchecked(status, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown", status);
}

Loaded load_cuda() try {
  const auto library = SharedLibrary::open({"libcuda.so.1"});
  if (!library) return {std::nullopt, "no NVIDIA driver is installed"};
  const Driver driver = bound_to(*library);
  if (const int status = driver.initialise.unchecked(0); status != 0) return {std::nullopt, explain(driver, status)};
  return {driver, {}};
} catch (const Error& error) {
  return {std::nullopt, error.what()};
}

Loaded load() {
  Loaded cuda = hip_is_chosen() ? Loaded{} : load_cuda();
  if (cuda.driver) return cuda;
  std::string why = "HIP is not installed";
  try {
    if (const std::optional<Driver> hip = load_hip()) return {hip, {}};
  } catch (const Error& error) {
    why = error.what();
  }
  return {std::nullopt, cuda.why_absent.empty() ? why : fmt::format("{}, and {}", cuda.why_absent, why)};
}

const Loaded& loaded() {
  static const Loaded kLoaded = load();
  return kLoaded;
}

}  // namespace

const Driver* Driver::find() {
  const std::optional<Driver>& found = loaded().driver;
  return found ? &*found : nullptr;
}

std::string Driver::why_absent() { return loaded().why_absent; }

const Driver& driver() {
  const Driver* found = Driver::find();
  if (found == nullptr) fail(ErrorKind::system, "there is no GPU: {}.", Driver::why_absent());
  return *found;
}

void report_failure(const char* name, int status) {
  fail(ErrorKind::system, "{} failed: {}.", name, explain(driver(), status));
}

}  // namespace kw::device
