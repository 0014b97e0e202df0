// HIP and hipFFT copy the names of CUDA and cuFFT, so a prefix is all that tells them apart:
// GPU(Malloc) is cudaMalloc or hipMalloc, and FFT(Create) is cufftCreate or hipfftCreate.
#pragma once

#ifdef CUFFT_PLUGIN_USE_HIP
#include <hip/hip_runtime_api.h>
#include <hip/library_types.h>
#include <hipfft/hipfft-version.h>
#include <hipfft/hipfft.h>
#include <hipfft/hipfftXt.h>
#define GPU(name) hip##name
#define GPU_CONSTANT(name) HIP_##name
#define GPU_HALF_HEADER <hip/hip_fp16.h>
#define GPU_KERNEL_HEADER <hip/hip_runtime.h>
#define FFT(name) hipfft##name
#define FFT_CONSTANT(name) HIPFFT_##name
#define FFT_INVERSE HIPFFT_BACKWARD
#define FFT_LIBRARY "hipFFT"
#define FFT_PREFIX "hipfft"
// Every ROCm so far has this one.
#define FFT_SONAME_NUMBERS 0
#else
#include <cuda_runtime_api.h>
#include <cufftXt.h>
#define GPU(name) cuda##name
#define GPU_CONSTANT(name) CUDA_##name
#define GPU_HALF_HEADER <cuda_fp16.h>
#define GPU_KERNEL_HEADER <cuda_runtime.h>
#define FFT(name) cufft##name
#define FFT_CONSTANT(name) CUFFT_##name
#define FFT_INVERSE CUFFT_INVERSE
#define FFT_LIBRARY "cuFFT"
#define FFT_PREFIX "cufft"
// cuFFT's soname is not the toolkit's version: CUDA 13 ships .so.12 and CUDA 12 ships .so.11.
// So our SDK's own goes before TensorRT's list, which gives a CUDA 12 build CUDA 13's cuFFT.
#define FFT_SONAME_NUMBERS CUFFT_VER_MAJOR, CUDART_VERSION / 1000, 12, 11, 10
#endif

namespace cufft_plugin {

using DataType = GPU(DataType);
using GpuError = GPU(Error_t);
using Stream = GPU(Stream_t);

}  // namespace cufft_plugin
