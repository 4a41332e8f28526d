/* Multiplies two small matrices through the C API. It uses the emulator, so it runs anywhere. On a GPU, give the
 * device's number, device pointers and your stream instead. */
#include <kernwright/kernwright.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  /* f16 bits. A is {{1, 2, 3}, {4, 5, 6}}; W is {{1, 1, 1}, {1, 0, -1}}. */
  _Alignas(16) const uint16_t a[] = {0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600};
  _Alignas(16) const uint16_t w[] = {0x3c00, 0x3c00, 0x3c00, 0x3c00, 0x0000, 0xbc00};
  _Alignas(16) float d[4] = {0};

  const kw_options options = {.size = sizeof options, .device = KW_DEVICE_EMULATOR};
  kw_gemm_arguments arguments = {.size = sizeof arguments, .a = a, .w = w, .d = d};
  kw_plan* plan = NULL;
  kw_status status = kw_prepare("gemm m=2 n=2 k=3 a=f16 w=f16 out=f32", &options, &plan);
  if (status == KW_OK) status = kw_workspace_bytes(plan, &arguments.workspace_bytes);
  if (status == KW_OK) {
    arguments.workspace = malloc(arguments.workspace_bytes);
    status = kw_run_gemm(plan, &arguments, NULL);
  }

  if (status == KW_OK) {
    printf("%g %g %g %g\n", d[0], d[1], d[2], d[3]);
  } else {
    puts(kw_last_error());
  }
  free(arguments.workspace);
  kw_destroy(plan);
  return status == KW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
