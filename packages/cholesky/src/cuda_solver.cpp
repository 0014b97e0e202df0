#include <cusolverDn.h>

#include "cuda_kernels.hpp"
#include "error.hpp"
#include "solver.hpp"

namespace cholesky {
namespace {

// cuSOLVER is column-major, so its upper triangle is our lower one.
constexpr cublasFillMode_t kTriangle = CUBLAS_FILL_MODE_UPPER;

// cuSOLVER's batched routine is meant for small matrices; larger ones are factored in turn.
constexpr int32_t kLargestBatchedOrder = 512;

template <typename Real>
struct Potrf;

template <>
struct Potrf<float> {
  static constexpr auto work_size = cusolverDnSpotrf_bufferSize;
  static constexpr auto one = cusolverDnSpotrf;
  static constexpr auto batched = cusolverDnSpotrfBatched;
};

template <>
struct Potrf<double> {
  static constexpr auto work_size = cusolverDnDpotrf_bufferSize;
  static constexpr auto one = cusolverDnDpotrf;
  static constexpr auto batched = cusolverDnDpotrfBatched;
};

void check(cudaError_t result, const std::string& step) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Or the next kernel launch would report it again.
  throw Error(CHOLESKY_DEVICE_ERROR, step + " failed: " + cudaGetErrorString(result));
}

void check(cusolverStatus_t result, const std::string& call) {
  if (result == CUSOLVER_STATUS_SUCCESS) return;
  throw Error(CHOLESKY_DEVICE_ERROR, call + " returned cuSOLVER status " + std::to_string(result));
}

// Device memory that only grows, so that repeated calls allocate nothing.
class Scratch {
 public:
  template <typename Item>
  Item* reserve(size_t count) {
    if (const size_t bytes = count * sizeof(Item); bytes > capacity_) {
      void* grown = nullptr;
      check(cudaMalloc(&grown, bytes), "allocating scratch memory");
      memory_.reset(grown);
      capacity_ = bytes;
    }
    return static_cast<Item*>(memory_.get());
  }

 private:
  std::unique_ptr<void, decltype(&cudaFree)> memory_{nullptr, cudaFree};
  size_t capacity_ = 0;
};

class CudaSolver : public cholesky_solver {
 public:
  CudaSolver() {
    // The runtime says why a device is unusable; cuSOLVER would give only a number.
    check(cudaFree(nullptr), "opening the device");
    cusolverDnHandle_t handle = nullptr;
    check(cusolverDnCreate(&handle), "cusolverDnCreate");
    handle_.reset(handle);
  }

  Minors factor(Batch<float> batch, void* stream) override {
    return factor_on(static_cast<cudaStream_t>(stream), batch);
  }

  Minors factor(Batch<double> batch, void* stream) override {
    return factor_on(static_cast<cudaStream_t>(stream), batch);
  }

 private:
  template <typename Real>
  Minors factor_on(cudaStream_t stream, Batch<Real> batch) {
    check(cusolverDnSetStream(handle_.get(), stream), "cusolverDnSetStream");
    int32_t* device_minors = minors_.reserve<int32_t>(batch.count);
    if (batch.count > 1 && batch.n <= kLargestBatchedOrder) {
      factor_together(stream, batch, device_minors);
    } else {
      factor_in_turn(batch, device_minors);
    }
    check(finish_factors(batch.data, batch.n, batch.count, device_minors, stream),
          "the finishing kernel");
    Minors minors(batch.count);
    check(cudaMemcpyAsync(minors.data(), device_minors, minors.size() * sizeof(int32_t),
                          cudaMemcpyDeviceToHost, stream),
          "reading the minors");
    check(cudaStreamSynchronize(stream), "the factorization");
    return minors;
  }

  template <typename Real>
  void factor_together(cudaStream_t stream, Batch<Real> batch, int32_t* minors) {
    Real** addresses = work_.reserve<Real*>(batch.count);
    check(list_matrices(batch.data, batch.n, batch.count, addresses, stream), "the listing kernel");
    check(Potrf<Real>::batched(handle_.get(), kTriangle, batch.n, addresses, batch.n, minors,
                               batch.count),
          "potrfBatched");
  }

  template <typename Real>
  void factor_in_turn(Batch<Real> batch, int32_t* minors) {
    int size = 0;
    check(Potrf<Real>::work_size(handle_.get(), kTriangle, batch.n, batch.data, batch.n, &size),
          "potrf_bufferSize");
    Real* work = work_.reserve<Real>(size);
    for (int32_t i = 0; i < batch.count; ++i) {
      check(Potrf<Real>::one(handle_.get(), kTriangle, batch.n, batch.matrix(i), batch.n, work,
                             size, minors + i),
            "potrf");
    }
  }

  std::unique_ptr<cusolverDnContext, decltype(&cusolverDnDestroy)> handle_{nullptr,
                                                                           cusolverDnDestroy};
  Scratch minors_;
  Scratch work_;
};

}  // namespace

std::unique_ptr<cholesky_solver> make_solver() { return std::make_unique<CudaSolver>(); }

}  // namespace cholesky
