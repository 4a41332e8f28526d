/* Stands in for HIP, with two devices of the architecture MOCK_ARCHITECTURE, or none if that is unset. It executes
 * nothing. Each launch adds a line of JSON to the file MOCK_LOG, with the first MOCK_ARGUMENT_BYTES of its argument
 * if the kernel is a plan's. The function named MOCK_FAIL fails, and so does whatever HIP would refuse. */
/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are AMD's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kInvalidValue = 1, kNoDevice = 100, kInvalidDevice = 101, kInvalidImage = 200, kLaunchFailure = 719 };

static _Thread_local int current = 0;

static long number(const char* variable, long otherwise) {
  const char* text = getenv(variable);
  return text == NULL ? otherwise : strtol(text, NULL, 10);
}

static int status_of(const char* function) {
  const char* chosen = getenv("MOCK_FAIL");
  return chosen != NULL && strcmp(chosen, function) == 0 ? kLaunchFailure : 0;
}

static void copy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = ((const char*)from)[i];
}

static int create(void** handle) {
  *handle = malloc(1);
  return 0;
}

static int destroy(void* handle) {
  free(handle);
  return 0;
}

int hipInit(void) { return getenv("MOCK_ARCHITECTURE") == NULL ? kNoDevice : 0; }
const char* hipGetErrorName(int status) { return status == kNoDevice ? "hipErrorNoDevice" : "hipErrorMock"; }

int hipGetDeviceCount(int* count) {
  *count = 2;
  return 0;
}

int hipGetDevice(int* device) {
  *device = current;
  return 0;
}

int hipSetDevice(int device) {
  current = device;
  return device == 0 || device == 1 ? 0 : kInvalidDevice;
}

int hipGetDevicePropertiesR0600(char* properties) {
  const char* architecture = getenv("MOCK_ARCHITECTURE");
  const size_t memory = (size_t)24 << 30;
  const size_t shared = number("MOCK_SHARED_BYTES", 65536);
  const int multiprocessors = 38;
  if (architecture == NULL) return kNoDevice;
  copy(properties, "Mock", 5);
  copy(properties + 288, &memory, sizeof memory);
  copy(properties + 296, &shared, sizeof shared);
  copy(properties + 388, &multiprocessors, sizeof multiprocessors);
  copy(properties + 1160, architecture, strlen(architecture) + 1);
  return 0;
}

int hipModuleLoadData(const void** module, const unsigned char* image) {
  *module = image;
  return memcmp(image, "\177ELF", 4) == 0 && image[18] == 0xe0 ? 0 : kInvalidImage;
}

int hipModuleGetFunction(const char** function, const void* module, const char* name) {
  *function = name;
  return module == NULL ? kInvalidValue : 0;
}

int hipModuleLaunchKernel(const char* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, const void* stream,
                          const unsigned char** arguments, const void* extra) {
  if (extra != NULL || block_x > 1024 || (unsigned long long)grid_x * block_x >> 32 != 0) return kInvalidValue;
  const char* path = getenv("MOCK_LOG");
  FILE* log = path == NULL ? NULL : fopen(path, "a");
  if (log != NULL) {
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling) */
    fprintf(log, "{\"entry\":\"%s\",\"device\":%d,\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u],", function, current, grid_x,
            grid_y, grid_z, block_x, block_y, block_z);
    fprintf(log, "\"shared_bytes\":%u,\"stream\":%zu,\"argument\":\"", shared_bytes, (size_t)stream);
    const long bytes = strcmp(function, "kernwright_kernel") == 0 ? number("MOCK_ARGUMENT_BYTES", 0) : 0;
    for (long i = 0; i < bytes; ++i) fprintf(log, "%02x", arguments[0][i]);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling) */
    fputs("\"}\n", log);
    fclose(log);
  }
  return status_of(__func__);
}

/* Device memory is never touched, and reads as zeros. So every check on the card finds nothing wrong. */
int hipMalloc(void** memory, size_t bytes) {
  *memory = aligned_alloc(256, (bytes + 255) / 256 * 256);
  return *memory == NULL;
}

int hipMemcpyDtoHAsync(char* host, const void* memory, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) host[i] = 0;
  return memory == NULL;
}

int hipEventElapsedTime(float* milliseconds) {
  *milliseconds = 1;
  return 0;
}

int hipFree(void* memory) { return destroy(memory); }
int hipMemsetD8Async(void) { return 0; }
int hipMemcpyHtoDAsync(void) { return 0; }
int hipStreamCreateWithFlags(void** stream) { return create(stream); }
int hipStreamDestroy(void* stream) { return destroy(stream); }
int hipStreamSynchronize(void) { return status_of(__func__); }
int hipEventCreateWithFlags(void** event) { return create(event); }
int hipEventDestroy(void* event) { return destroy(event); }
int hipEventRecord(void) { return 0; }
int hipStreamBeginCapture(void) { return 0; }
int hipStreamEndCapture(const void* stream, void** graph) { return stream == NULL ? kInvalidValue : create(graph); }
int hipGraphInstantiateWithFlags(void** instance) { return create(instance); }
int hipGraphLaunch(void) { return status_of(__func__); }
int hipGraphDestroy(void* graph) { return destroy(graph); }
int hipGraphExecDestroy(void* instance) { return destroy(instance); }
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
