/* Passes everything on to the NVRTC at SABOTAGE_NVRTC. A source that equals the file SABOTAGE_SOURCE first gets the
 * statement SABOTAGE at the start of its kernel, so that a fault happens on a real GPU. */
/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are NVIDIA's. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int (*Function)(const void*, const void*, const void*, const void*, const void*, const void*);

/* All of NVRTC's arguments travel as pointers do. */
static int pass_on(const char* name, const void* a, const void* b, const void* c, const void* d) {
  /* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the test names the library. */
  void* library = dlopen(getenv("SABOTAGE_NVRTC"), RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) abort();
  return ((Function)dlsym(library, name))(a, b, c, d, NULL, NULL);
}

static int is_victim(const char* source) {
  const char* path = getenv("SABOTAGE_SOURCE");
  FILE* file = path == NULL ? NULL : fopen(path, "rb");
  if (file == NULL) return 0;
  int byte = fgetc(file);
  while (byte != EOF && byte == (unsigned char)*source++) byte = fgetc(file);
  fclose(file);
  return byte == EOF;
}

int nvrtcCreateProgram(void* program, const char* source, const char* name) {
  const char* entry = is_victim(source) ? strstr(source, "kernwright_kernel") : NULL;
  const char* body = entry == NULL ? NULL : strchr(entry, '{');
  char* changed = NULL;
  if (body != NULL && asprintf(&changed, "%.*s{%s%s", (int)(body - source), source, getenv("SABOTAGE"), body + 1) < 0)
    abort();
  const int status = pass_on(__func__, program, changed != NULL ? changed : source, name, NULL);
  free(changed);
  return status;
}

#define PASS_ON(name) \
  int name(const void* a, const void* b, const void* c) { return pass_on(#name, a, b, c, NULL); }

PASS_ON(nvrtcVersion)
PASS_ON(nvrtcDestroyProgram)
PASS_ON(nvrtcCompileProgram)
PASS_ON(nvrtcGetProgramLogSize)
PASS_ON(nvrtcGetProgramLog)
PASS_ON(nvrtcGetCUBINSize)
PASS_ON(nvrtcGetCUBIN)
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
