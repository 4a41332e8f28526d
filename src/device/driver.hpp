// The part of the CUDA driver's interface that we use, declared here so that building needs no toolkit.
// Where there is no NVIDIA GPU, hip.cpp fills the same table with HIP's functions. A process uses one vendor's GPUs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace kw::device {

using Handle = void*;  // A context, module, function, stream, event or graph.

struct LaunchAttribute {
  static constexpr int kOverlapPrevious = 6;

  int id = 0;
  alignas(8) std::array<int, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// A function of the driver. Calling it throws a system error if it fails.
template <typename... Args>
struct Call {
  const char* name;
  int (*unchecked)(Args...) = nullptr;

  void operator()(Args... args) const;
};

[[noreturn]] void report_failure(const char* name, int status);

template <typename... Args>
void Call<Args...>::operator()(Args... args) const {
  if (const int status = unchecked(args...); status != 0) report_failure(name, status);
}

struct Driver {
  /// Null if there is no driver or it does not start; `why_absent` then says which.
  static const Driver* find();
  static std::string why_absent();

  bool hip = false;  // It then lacks the calls that describe a device, set an attribute or encode a map.

  Call<unsigned> initialise{"cuInit"};
  Call<int, const char**> error_string{"cuGetErrorString"};
  Call<int*> device_count{"cuDeviceGetCount"};
  Call<char*, int, int> device_name{"cuDeviceGetName"};
  Call<int*, int, int> device_attribute{"cuDeviceGetAttribute"};
  Call<size_t*, int> device_memory{"cuDeviceTotalMem_v2"};
  Call<Handle*, int> retain_context{"cuDevicePrimaryCtxRetain"};
  Call<Handle*> current_context{"cuCtxGetCurrent"};
  Call<Handle> set_context{"cuCtxSetCurrent"};

  Call<Handle*, const void*> load_module{"cuModuleLoadData"};
  Call<Handle*, Handle, const char*> get_function{"cuModuleGetFunction"};
  Call<Handle, int, int> set_function_attribute{"cuFuncSetAttribute"};
  Call<const LaunchConfig*, Handle, void**, void**> launch{"cuLaunchKernelEx"};
  Call<void*, int, unsigned, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*, int, int, int,
       int>
      encode_tensor_map{"cuTensorMapEncodeTiled"};

  Call<void**, size_t> allocate{"cuMemAlloc_v2"};
  Call<void*> free{"cuMemFree_v2"};
  Call<void*, unsigned char, size_t, Handle> fill{"cuMemsetD8Async"};
  Call<void*, const void*, size_t, Handle> copy_to_device{"cuMemcpyHtoDAsync_v2"};
  Call<void*, const void*, size_t, Handle> copy_to_host{"cuMemcpyDtoHAsync_v2"};

  Call<Handle*, unsigned> create_stream{"cuStreamCreate"};
  Call<Handle> destroy_stream{"cuStreamDestroy_v2"};
  Call<Handle> synchronise_stream{"cuStreamSynchronize"};
  Call<Handle*, unsigned> create_event{"cuEventCreate"};
  Call<Handle> destroy_event{"cuEventDestroy_v2"};
  Call<Handle, Handle> record_event{"cuEventRecord"};
  Call<float*, Handle, Handle> elapsed_milliseconds{"cuEventElapsedTime"};

  Call<Handle, int> begin_capture{"cuStreamBeginCapture_v2"};
  Call<Handle, Handle*> end_capture{"cuStreamEndCapture"};
  Call<Handle*, Handle, unsigned long long> instantiate_graph{"cuGraphInstantiateWithFlags"};
  Call<Handle, Handle> launch_graph{"cuGraphLaunch"};
  Call<Handle> destroy_graph{"cuGraphDestroy"};
  Call<Handle> destroy_instance{"cuGraphExecDestroy"};
};

/// The driver, for code that already holds a device.
const Driver& driver();

}  // namespace kw::device
