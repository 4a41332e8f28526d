/* The host's time for a launch through the C API, and for the driver's own launch of an empty kernel. Needs an NVIDIA
 * GPU.
 *
 * usage: host_time PROBLEM, whose tensors are each under 64 MiB and whose plan has one kernel. */
#include <dlfcn.h>
#include <kernwright/kernwright.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kCalls = 200, kRounds = 201, kTensorBytes = 64 << 20 }; /* So few calls that none waits for room in the queue. */

typedef struct {
  int (*retain_context)(void**, int);
  int (*set_context)(void*);
  int (*allocate)(void**, size_t);
  int (*clear)(void*, unsigned char, size_t);
  int (*create_stream)(void**, unsigned);
  int (*load)(void**, const void*);
  int (*find)(void**, void*, const char*);
  int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
  int (*wait)(void);
} Driver;

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fputs(otherwise, stderr);
  fputc('\n', stderr);
  _Exit(1);
}

static void bind(void* function, const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* symbol = library == NULL ? NULL : dlsym(library, name);
  require(symbol != NULL, "it needs NVIDIA's driver.");
  *(void**)function = symbol;
}

static Driver find_driver(void) {
  Driver driver;
  bind((void*)&driver.retain_context, "cuDevicePrimaryCtxRetain");
  bind((void*)&driver.set_context, "cuCtxSetCurrent");
  bind((void*)&driver.allocate, "cuMemAlloc_v2");
  bind((void*)&driver.clear, "cuMemsetD8_v2");
  bind((void*)&driver.create_stream, "cuStreamCreate");
  bind((void*)&driver.load, "cuModuleLoadData");
  bind((void*)&driver.find, "cuModuleGetFunction");
  bind((void*)&driver.launch, "cuLaunchKernel");
  bind((void*)&driver.wait, "cuCtxSynchronize");
  return driver;
}

static void* zeros(const Driver* driver) {
  void* memory = NULL;
  require(driver->allocate(&memory, kTensorBytes) == 0 && driver->clear(memory, 0, kTensorBytes) == 0, "no memory.");
  return memory;
}

static double now_us(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)(time.tv_sec % 86400) * 1e6 + (double)time.tv_nsec / 1e3;
}

static int ascending(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static double median(double* times) {
  qsort(times, kRounds, sizeof *times, ascending);
  return times[kRounds / 2];
}

int main(int count, char** arguments) {
  require(count == 2, "give one problem line.");
  kw_plan* plan = NULL;
  if (kw_prepare(arguments[1], NULL, &plan) != KW_OK) require(0, kw_last_error());
  const Driver driver = find_driver();
  void* context = NULL;
  void* stream = NULL;
  void* module = NULL;
  void* empty = NULL;
  require(driver.retain_context(&context, 0) == 0 && driver.set_context(context) == 0 &&
              driver.create_stream(&stream, 1) == 0 &&
              driver.load(&module, ".version 7.0\n.target sm_80\n.address_size 64\n.entry empty() { ret; }") == 0 &&
              driver.find(&empty, module, "empty") == 0,
          "the driver cannot load an empty kernel.");

  void* in = zeros(&driver);
  void* out = zeros(&driver);
  void* workspace = zeros(&driver);
  const kw_gemm_arguments gemm = {sizeof gemm, in, in, in, in, out, workspace, kTensorBytes};
  const kw_attention_arguments attention = {sizeof attention, in,          in, in, in, in, in, in, out, out,
                                            workspace,        kTensorBytes};
  const int is_gemm = strncmp(arguments[1], "gemm", 4) == 0;
  double ours[kRounds];
  double bare[kRounds];
  for (int round = 0; round < kRounds; ++round) {
    require(driver.wait() == 0, "a kernel failed.");
    double start = now_us();
    for (int call = 0; call < kCalls; ++call) {
      if ((is_gemm ? kw_run_gemm(plan, &gemm, stream) : kw_run_attention(plan, &attention, stream)) != KW_OK)
        require(0, kw_last_error());
    }
    ours[round] = (now_us() - start) / kCalls;
    driver.wait();
    start = now_us();
    for (int call = 0; call < kCalls; ++call) driver.launch(empty, 1, 1, 1, 32, 1, 1, 0, stream, NULL, NULL);
    bare[round] = (now_us() - start) / kCalls;
  }
  printf("{\"us\": %.2f, \"driver_us\": %.2f}\n", median(ours), median(bare));
  kw_destroy(plan);
  return 0;
}
