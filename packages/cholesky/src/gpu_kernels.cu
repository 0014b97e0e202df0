#include "gpu_kernels.hpp"
#include GPU_KERNEL_HEADER

namespace cholesky {
namespace {

constexpr size_t kThreads = 256;
constexpr size_t kMaxBlocks = 4096;

unsigned blocks_for(size_t items) {
  const size_t blocks = (items + kThreads - 1) / kThreads;
  return blocks < kMaxBlocks ? blocks : kMaxBlocks;
}

template <typename Real>
__global__ void list(Real* matrices, size_t n, size_t count, Real** addresses) {
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    addresses[i] = matrices + i * n * n;
  }
}

// A minimum in which 0, "no failure", is the greatest value.
__device__ void record_failure(int32_t* first_order, int32_t order) {
  if (atomicCAS(first_order, 0, order) != 0) atomicMin(first_order, order);
}

template <typename Real>
__global__ void finish(Real* matrices, size_t n, size_t elements, int32_t* minors) {
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < elements; i += gridDim.x * kThreads) {
    const size_t row = i / n % n;
    const size_t column = i % n;
    if (column > row) {
      matrices[i] = 0;
    } else if (column == row && !(matrices[i] > 0 && isfinite(matrices[i]))) {
      record_failure(minors + i / (n * n), row + 1);
    }
  }
}

}  // namespace

template <typename Real>
GpuError list_matrices(Real* matrices, int32_t n, int32_t count, Real** addresses, Stream stream) {
  list<<<blocks_for(count), kThreads, 0, stream>>>(matrices, n, count, addresses);
  return GPU(GetLastError)();
}

template <typename Real>
GpuError finish_factors(Real* matrices, int32_t n, int32_t count, int32_t* minors, Stream stream) {
  const size_t elements = static_cast<size_t>(count) * n * n;
  finish<<<blocks_for(elements), kThreads, 0, stream>>>(matrices, n, elements, minors);
  return GPU(GetLastError)();
}

template GpuError list_matrices(float*, int32_t, int32_t, float**, Stream);
template GpuError list_matrices(double*, int32_t, int32_t, double**, Stream);
template GpuError finish_factors(float*, int32_t, int32_t, int32_t*, Stream);
template GpuError finish_factors(double*, int32_t, int32_t, int32_t*, Stream);

}  // namespace cholesky
