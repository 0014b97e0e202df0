#pragma once

#include <cstdint>

#include "vendor.hpp"

namespace cholesky {

// Queues writing the address of each matrix, as the solver's batched routine wants them.
template <typename Real>
GpuError list_matrices(Real* matrices, int32_t n, int32_t count, Real** addresses, Stream stream);

// Queues zeroing the upper triangles, and adding to `minors` each pivot that is NaN or infinite,
// which the solver can let through.
template <typename Real>
GpuError finish_factors(Real* matrices, int32_t n, int32_t count, int32_t* minors, Stream stream);

}  // namespace cholesky
