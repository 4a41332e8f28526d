#include "tune/check_kernels.hpp"

#include <cmath>

#include "compile/cache.hpp"

namespace kw::tune {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 1024;  // Every kernel loops over the grid.

// The structs repeat those of the header, and the numbers of types and activations are those of their enums.
constexpr const char* kSource = R"(
typedef long long i64;
typedef unsigned long long u64;
#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define FOR_EACH(i, count) for (i64 i = blockIdx.x * 256LL + threadIdx.x; i < (count); i += gridDim.x * 256LL)
enum { F32, F16, BF16 };
enum { NONE, RELU, GELU, GELU_TANH, SILU };

__device__ unsigned encode(i64 type, float x) {
  unsigned short half;
  if (type == F32) return __float_as_uint(x);
  if (type == F16) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  else asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}
__device__ float decode(i64 type, unsigned bits) {
  if (type != F16) return __uint_as_float(type == F32 ? bits : bits << 16);
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
  return x;
}

struct View {
  void* data;
  i64 planes, outers, inners, plane_stride, outer_stride, inner_stride, type;
  __device__ i64 count() const { return planes * outers * inners; }
  __device__ i64 at(i64 plane, i64 outer, i64 inner) const {
    return plane * plane_stride + outer * outer_stride + inner * inner_stride;
  }
  __device__ i64 at(i64 i) const { return at(i / inners / outers, i / inners % outers, i % inners); }
  __device__ float get(i64 offset) const {
    return decode(type, type == F32 ? ((unsigned*)data)[offset] : ((unsigned short*)data)[offset]);
  }
  __device__ void put(i64 offset, unsigned bits) const {
    if (type == F32) ((unsigned*)data)[offset] = bits;
    else ((unsigned short*)data)[offset] = bits;
  }
};
struct Job { View a, w, c, bias; double alpha, beta; i64 activation; double activation_error; double* exact; float* bound; };
struct Verdict { u64 wrong_elements, stray_writes; double squared_error, squared_exact; };

struct Randomise { View tensor; u64 seed; };
KERNEL randomise(Randomise p) {
  FOR_EACH(i, p.tensor.count()) {
    const i64 offset = p.tensor.at(i);  // Matrices may overlap, so a value depends on its place alone.
    u64 x = (offset + (p.seed << 44)) * 0x9e3779b97f4a7c15ULL;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    x ^= x >> 31;
    const float radius = sqrtf(-2 * logf(((x >> 40) + 0.5f) * 0x1p-24f));
    p.tensor.put(offset, encode(p.tensor.type, radius * cospif((x & 0xffffff) * 0x1p-23f)));
  }
}

__device__ double activate(i64 kind, double x) {
  if (kind == RELU) return x < 0 ? 0 : x;
  if (kind == GELU) return 0.5 * x * erfc(-x * 0.7071067811865476);
  if (kind == GELU_TANH) return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  return kind == SILU ? x / (1 + exp(-x)) : x;
}

// Tensor cores truncate, so each 16 values of k may lose a few units in the last place of the running sum. On data
// of mean zero that sum stays within eight times the root of the sum of the squared products.
__device__ __noinline__ void finish(const Job& p, i64 plane, i64 row, i64 column, double sum, float squares) {
  const double bias = p.bias.data ? p.bias.get(column) : 0;
  const double c = p.c.data ? p.beta * p.c.get(p.c.at(plane, row, column)) : 0;
  const double x = p.alpha * sum + bias + c;
  const double summing = 0x1p-22 * (p.a.inners / 16 + 4) * 8 * sqrtf(squares) * fabs(p.alpha);
  const double adding = 0x1p-22 * (fabs(p.alpha * sum) + fabs(bias) + fabs(c));
  const i64 i = (plane * p.a.outers + row) * p.w.outers + column;
  p.exact[i] = activate(p.activation, x);
  p.bound[i] = 1.13 * (summing + adding) + p.activation_error * fabs(x);  // No activation is steeper than 1.13.
}

KERNEL reference(const __grid_constant__ Job p) {  // Tiles of 64 x 64; each thread has 4 x 4 elements, 16 apart.
  __shared__ float a[16][65], w[16][65];
  const i64 m = p.a.outers, n = p.w.outers, depth = p.a.inners, down = (m + 63) / 64, across = (n + 63) / 64;
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  for (i64 tile = blockIdx.x; tile < p.a.planes * down * across; tile += gridDim.x) {
    const i64 plane = tile / across / down, top = tile / across % down * 64, left = tile % across * 64;
    double sums[4][4] = {};
    float squares[4][4] = {};
    for (i64 k = 0; k < depth; k += 16) {
      __syncthreads();
      for (int i = y; i < 64; i += 16) {
        a[x][i] = k + x < depth && top + i < m ? p.a.get(p.a.at(plane, top + i, k + x)) : 0;
        w[x][i] = k + x < depth && left + i < n ? p.w.get(p.w.at(plane, left + i, k + x)) : 0;
      }
      __syncthreads();
      for (int j = 0; j < 16; ++j) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const float u = a[j][y + i / 4 * 16], v = w[j][x + i % 4 * 16];
          sums[i / 4][i % 4] = fma((double)u, (double)v, sums[i / 4][i % 4]);
          squares[i / 4][i % 4] = fmaf(u * u, v * v, squares[i / 4][i % 4]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const i64 row = top + y + i / 4 * 16, column = left + x + i % 4 * 16;
      if (row < m && column < n) finish(p, plane, row, column, sums[i / 4][i % 4], squares[i / 4][i % 4]);
    }
  }
}

__device__ void add_over_warp(double* total, double mine) {
  for (int step = 16; step > 0; step /= 2) mine += __shfl_xor_sync(~0u, mine, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, mine);
}

struct Compare { View d; const double* exact; const float* bound; Verdict* verdict; };
KERNEL compare(Compare p) {
  double error = 0, norm = 0;
  u64 wrong = 0;
  FOR_EACH(i, p.d.count()) {
    const i64 offset = p.d.at(i);
    const double actual = p.d.get(offset), exact = p.exact[i];
    const float low = decode(p.d.type, encode(p.d.type, exact - p.bound[i]));
    const float high = decode(p.d.type, encode(p.d.type, exact + p.bound[i]));
    wrong += !(actual >= low && actual <= high);
    if (!isinf(low) && !isinf(high)) error += (actual - exact) * (actual - exact), norm += exact * exact;
    p.d.put(offset, ~0u);
  }
  if (wrong) atomicAdd(&p.verdict->wrong_elements, wrong);
  add_over_warp(&p.verdict->squared_error, error);
  add_over_warp(&p.verdict->squared_exact, norm);
}

struct Strays { const unsigned short* data; i64 count; Verdict* verdict; };
KERNEL count_strays(Strays p) {
  FOR_EACH(i, p.count) if (p.data[i] != 0xffff) atomicAdd(&p.verdict->stray_writes, 1ULL);
}
)";

device::Function load(const device::Device& device, const char* entry) {
  const std::string& source = CheckKernels::source();
  return device::Function::load(device, compile::kernel_key(source, device.architecture),
                                compile::compile_cached(source, device.architecture).binary, entry, kThreads, 0);
}

}  // namespace

DeviceView DeviceView::of(const Matrix& matrix, void* data) {
  return {.data = data,
          .planes = matrix.batch,
          .outers = matrix.transposed ? matrix.columns : matrix.rows,
          .inners = matrix.transposed ? matrix.rows : matrix.columns,
          .plane_stride = matrix.batch_stride,
          .outer_stride = matrix.transposed ? 1 : matrix.leading,
          .inner_stride = matrix.transposed ? matrix.leading : 1,
          .type = static_cast<int64_t>(matrix.type)};
}

std::string Verdict::complaint() const {
  return fmt::format("on the GPU, {} elements are wrong and {} places outside the output were written", wrong_elements,
                     stray_writes);
}

double Verdict::relative_error() const { return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_exact); }

const std::string& CheckKernels::source() {
  static const std::string kText = kSource;
  return kText;
}

CheckKernels::CheckKernels(const device::Device& device, const device::Stream& stream)
    : stream_(stream),
      randomise_(load(device, "randomise")),
      reference_(load(device, "reference")),
      compare_(load(device, "compare")),
      count_strays_(load(device, "count_strays")),
      verdict_(sizeof(Verdict)) {}

void CheckKernels::randomise(DeviceView tensor, uint64_t seed) const {
  struct {
    DeviceView tensor;
    uint64_t seed;
  } argument{tensor, seed};
  randomise_.launch(kBlocks, &argument, stream_.handle());
}

void CheckKernels::compute_reference(ReferenceJob job) const { reference_.launch(kBlocks, &job, stream_.handle()); }

Verdict CheckKernels::judge(DeviceView d, const ReferenceJob& reference, std::span<std::byte> surroundings) const {
  struct {
    DeviceView d;
    const double* exact;
    const float* bound;
    void* verdict;
  } comparison{d, reference.exact, reference.bound, verdict_.data()};
  struct {
    const void* data;
    int64_t count;
    void* verdict;
  } strays{surroundings.data(), std::ssize(surroundings) / 2, verdict_.data()};

  Verdict verdict;
  stream_.fill(verdict_.data(), 0, sizeof verdict);
  compare_.launch(kBlocks, &comparison, stream_.handle());
  count_strays_.launch(kBlocks, &strays, stream_.handle());
  stream_.read(&verdict, verdict_.data(), sizeof verdict);
  return verdict;
}

}  // namespace kw::tune
