// HIP and hipSOLVER copy the names of CUDA and cuSOLVER, so a prefix is all that tells them apart:
// GPU(Malloc) is cudaMalloc or hipMalloc, and SOLVER(DnCreate) is cusolverDnCreate or its twin.
#pragma once

#ifdef CHOLESKY_USE_HIP
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#define SOLVER(name) hipsolver##name
#define SOLVER_LIBRARY "hipSOLVER"
#define SOLVER_SUCCESS HIPSOLVER_STATUS_SUCCESS
#define SOLVER_UPPER HIPSOLVER_FILL_MODE_UPPER
#define SOLVER_HEADER <hipsolver/hipsolver.h>
#define GPU_KERNEL_HEADER <hip/hip_runtime.h>
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define SOLVER(name) cusolver##name
#define SOLVER_LIBRARY "cuSOLVER"
#define SOLVER_SUCCESS CUSOLVER_STATUS_SUCCESS
#define SOLVER_UPPER CUBLAS_FILL_MODE_UPPER
#define SOLVER_HEADER <cusolverDn.h>
#define GPU_KERNEL_HEADER <cuda_runtime.h>
#endif

namespace cholesky {

using GpuError = GPU(Error_t);
using Stream = GPU(Stream_t);

}  // namespace cholesky
