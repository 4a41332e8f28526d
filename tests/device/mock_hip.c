/* Stands in for HIP, with two devices of the architecture MOCK_ARCHITECTURE, or none if that is unset. It executes
 * nothing. Each launch adds a line of JSON to the file MOCK_LOG, with the first MOCK_ARGUMENT_BYTES of its argument
 * if the kernel is a plan's. The function named MOCK_FAIL fails, and so does whatever HIP would refuse.
 *
 * The kernel whose code object is the file MOCK_VICTIM misbehaves as MOCK_FAULT says: "crash", "hang", "fault",
 * "wrong" or "overrun". With "late_" in front, it does so only in a graph. */
/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are AMD's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kInvalidValue = 1, kNoDevice = 100, kInvalidDevice = 101, kInvalidImage = 200, kLaunchFailure = 719 };

enum { kEdge = 4096 };

static _Thread_local int current = 0;
static const void* victim = NULL;
static int capturing = 0;
static int faulted = 0;
static int spoils_verdict = 0;
static char* filled_ends[8];
static unsigned fills = 0;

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

static int is_victim(const unsigned char* image) {
  const char* path = getenv("MOCK_VICTIM");
  FILE* file = path == NULL ? NULL : fopen(path, "rb");
  if (file == NULL) return 0;
  int byte = fgetc(file);
  while (byte != EOF && byte == *image++) byte = fgetc(file);
  fclose(file);
  return byte == EOF;
}

static void misbehave(void) {
  const char* fault = getenv("MOCK_FAULT");
  if (fault == NULL || (strstr(fault, "late_") != NULL) != capturing) return;
  if (strstr(fault, "crash") != NULL) abort();
  while (strstr(fault, "hang") != NULL) pause();
  faulted = strstr(fault, "fault") != NULL;
  spoils_verdict = strstr(fault, "wrong") != NULL;
  /* The workspace and then the output were filled last, each with its guard bands. */
  if (strstr(fault, "overrun") != NULL && fills >= 2) filled_ends[(fills - 2) % 8][-1] = 0;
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
  if (module != NULL && is_victim(module)) victim = *function = strdup(name);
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
  if (function == victim) misbehave();
  return status_of(__func__);
}

/* Only fills touch device memory, and only at their edges. So a verdict stays the zeros that it starts as. */
int hipMalloc(void** memory, size_t bytes) {
  *memory = aligned_alloc(256, (bytes + 255) / 256 * 256);
  return *memory == NULL;
}

int hipMemsetD8Async(char* memory, unsigned char value, size_t bytes) {
  for (size_t i = 0; i < bytes && i < kEdge; ++i) memory[i] = memory[bytes - 1 - i] = (char)value;
  filled_ends[fills++ % 8] = memory + bytes;
  return 0;
}

int hipMemcpyDtoHAsync(char* host, const void* memory, size_t bytes) {
  copy(host, memory, bytes);
  if (spoils_verdict) host[0] = 7;
  spoils_verdict = 0;
  return 0;
}

int hipStreamBeginCapture(void) {
  capturing = 1;
  return 0;
}

int hipStreamEndCapture(const void* stream, void** graph) {
  capturing = 0;
  return stream == NULL ? kInvalidValue : create(graph);
}

int hipEventElapsedTime(float* milliseconds) {
  *milliseconds = 1;
  return 0;
}

int hipFree(void* memory) { return destroy(memory); }
int hipMemcpyHtoDAsync(void) { return 0; }
int hipStreamCreateWithFlags(void** stream) { return create(stream); }
int hipStreamDestroy(void* stream) { return destroy(stream); }
int hipStreamSynchronize(void) { return faulted ? kLaunchFailure : status_of(__func__); }
int hipEventCreateWithFlags(void** event) { return create(event); }
int hipEventDestroy(void* event) { return destroy(event); }
int hipEventRecord(void) { return 0; }
int hipGraphInstantiateWithFlags(void** instance) { return create(instance); }
int hipGraphLaunch(void) { return status_of(__func__); }
int hipGraphDestroy(void* graph) { return destroy(graph); }
int hipGraphExecDestroy(void* instance) { return destroy(instance); }
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
