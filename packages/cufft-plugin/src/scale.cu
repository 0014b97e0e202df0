#include "scale.hpp"
#include GPU_HALF_HEADER
#include GPU_KERNEL_HEADER

namespace cufft_plugin {
namespace {

constexpr size_t kThreads = 256;
constexpr size_t kMaxBlocks = 4096;

template <typename Stored, typename Computed>
__global__ void scale(Stored* values, size_t count, Computed factor) {
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    values[i] = static_cast<Stored>(static_cast<Computed>(values[i]) * factor);
  }
}

template <typename Stored, typename Computed>
GpuError launch(void* values, size_t count, double factor, Stream stream) {
  const size_t needed = (count + kThreads - 1) / kThreads;
  const unsigned blocks = needed < kMaxBlocks ? needed : kMaxBlocks;
  scale<<<blocks, kThreads, 0, stream>>>(static_cast<Stored*>(values), count,
                                         static_cast<Computed>(factor));
  return GPU(GetLastError)();
}

}  // namespace

GpuError scale_half(void* values, size_t count, double factor, Stream stream) {
  // Multiplied as floats: 1/n is not a normal half beyond n = 16384.
  return launch<__half, float>(values, count, factor, stream);
}

GpuError scale_single(void* values, size_t count, double factor, Stream stream) {
  return launch<float, float>(values, count, factor, stream);
}

GpuError scale_double(void* values, size_t count, double factor, Stream stream) {
  return launch<double, double>(values, count, factor, stream);
}

}  // namespace cufft_plugin
