/* Prepares a problem on device 0 of a mock driver, launches it a million times from four threads with made-up
 * addresses, and prints how often that allocated and how long a launch took. */
#include <kernwright/kernwright.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <threads.h>
#include <time.h>

enum { kThreads = 4, kLaunches = 250000 };

static _Thread_local int counting = 0;
static atomic_long allocations = 0;
static const kw_plan* shared_plan = NULL;
static int is_gemm = 0;

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-*,misc-use-internal-linkage): it stands in for glibc's. */
void* __libc_malloc(size_t bytes);
void* malloc(size_t bytes) {
  allocations += counting;
  return __libc_malloc(bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,readability-*,misc-use-internal-linkage) */

static int launch(void* stream) {
  static _Alignas(256) char any[1];
  const size_t plenty = (size_t)1 << 40;
  const kw_gemm_arguments gemm = {sizeof gemm, any, any, any, any, any, any, plenty};
  const kw_attention_arguments attention = {sizeof attention, any, any, any, any, any, any, any, any, any, any, plenty};
  kw_status status = KW_OK;
  for (int i = 0; i <= kLaunches && status == KW_OK; ++i) {
    status = is_gemm ? kw_run_gemm(shared_plan, &gemm, stream) : kw_run_attention(shared_plan, &attention, stream);
    counting = 1; /* In a thread's first launch, the loader allocates the mock's own variables. */
  }
  counting = 0;
  if (status != KW_OK) fputs(kw_last_error(), stderr);
  return (int)status;
}

int main(int count, char** arguments) {
  kw_plan* plan = NULL;
  counting = 1;
  if (count != 2 || kw_prepare(arguments[1], NULL, &plan) != KW_OK) {
    fputs(kw_last_error(), stderr);
    return 1;
  }
  counting = 0;
  const long in_preparing = atomic_exchange(&allocations, 0);
  shared_plan = plan;
  is_gemm = strncmp(arguments[1], "gemm", 4) == 0;

  const clock_t start = clock();
  thrd_t threads[kThreads];
  int failures = 0;
  for (int i = 0; i < kThreads; ++i) {
    if (thrd_create(&threads[i], launch, &threads[i]) != thrd_success) return 1;
  }
  for (int i = 0; i < kThreads; ++i) {
    int status = 1;
    thrd_join(threads[i], &status);
    failures += status;
  }
  const double us = (double)(clock() - start) * 1e6 / CLOCKS_PER_SEC / kThreads / kLaunches;
  printf("{\"in_preparing\": %ld, \"in_launching\": %ld, \"us\": %.2f}\n", in_preparing, (long)allocations, us);
  kw_destroy(plan);
  return failures != 0;
}
