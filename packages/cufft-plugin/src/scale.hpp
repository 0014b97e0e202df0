#pragma once

#include <cstddef>

#include "vendor.hpp"

namespace cufft_plugin {

// Each queues a kernel that multiplies `count` real numbers by `factor`.
GpuError scale_half(void* values, size_t count, double factor, Stream stream);
GpuError scale_single(void* values, size_t count, double factor, Stream stream);
GpuError scale_double(void* values, size_t count, double factor, Stream stream);

}  // namespace cufft_plugin
