#include <type_traits>

#include "error.hpp"
#include "gpu_kernels.hpp"
#include "solver.hpp"
#include SOLVER_HEADER

namespace cholesky {
namespace {

// The solver is column-major, so its upper triangle is our lower one.
constexpr auto kTriangle = SOLVER_UPPER;

// The solver's batched routine is meant for small matrices; larger ones are factored in turn.
constexpr int32_t kLargestBatchedOrder = 512;

template <typename Real>
struct Potrf;

template <>
struct Potrf<float> {
  static constexpr auto work_size = SOLVER(DnSpotrf_bufferSize);
  static constexpr auto one = SOLVER(DnSpotrf);
  static constexpr auto batched = SOLVER(DnSpotrfBatched);
};

template <>
struct Potrf<double> {
  static constexpr auto work_size = SOLVER(DnDpotrf_bufferSize);
  static constexpr auto one = SOLVER(DnDpotrf);
  static constexpr auto batched = SOLVER(DnDpotrfBatched);
};

void check(GpuError result, const std::string& step) {
  if (result == GPU(Success)) return;
  (void)GPU(GetLastError)();  // Or the next kernel launch would report it again.
  throw Error(CHOLESKY_DEVICE_ERROR, step + " failed: " + GPU(GetErrorString)(result));
}

void check(SOLVER(Status_t) result, const std::string& call) {
  if (result == SOLVER_SUCCESS) return;
  throw Error(CHOLESKY_DEVICE_ERROR,
              call + " returned " SOLVER_LIBRARY " status " + std::to_string(result));
}

// Device memory that only grows, so that repeated calls allocate nothing.
class Scratch {
 public:
  template <typename Item>
  Item* reserve(size_t count) {
    if (const size_t bytes = count * sizeof(Item); bytes > capacity_) {
      void* grown = nullptr;
      check(GPU(Malloc)(&grown, bytes), "allocating scratch memory");
      memory_.reset(grown);
      capacity_ = bytes;
    }
    return static_cast<Item*>(memory_.get());
  }

 private:
  std::unique_ptr<void, GpuError (*)(void*)> memory_{nullptr, GPU(Free)};
  size_t capacity_ = 0;
};

class GpuSolver : public cholesky_solver {
 public:
  GpuSolver() {
    // The runtime says why a device is unusable; the solver would give only a number.
    check(GPU(Free)(nullptr), "opening the device");
    SOLVER(DnHandle_t) handle = nullptr;
    check(SOLVER(DnCreate)(&handle), "DnCreate");
    handle_.reset(handle);
  }

  Minors factor(Batch<float> batch, void* stream) override {
    return factor_on(static_cast<Stream>(stream), batch);
  }

  Minors factor(Batch<double> batch, void* stream) override {
    return factor_on(static_cast<Stream>(stream), batch);
  }

 private:
  template <typename Real>
  Minors factor_on(Stream stream, Batch<Real> batch) {
    check(SOLVER(DnSetStream)(handle_.get(), stream), "DnSetStream");
    int32_t* device_minors = minors_.reserve<int32_t>(batch.count);
    if (batch.count > 1 && batch.n <= kLargestBatchedOrder) {
      factor_together(stream, batch, device_minors);
    } else {
      factor_in_turn(batch, device_minors);
    }
    check(finish_factors(batch.data, batch.n, batch.count, device_minors, stream),
          "the finishing kernel");
    Minors minors(batch.count);
    check(GPU(MemcpyAsync)(minors.data(), device_minors, minors.size() * sizeof(int32_t),
                           GPU(MemcpyDeviceToHost), stream),
          "reading the minors");
    check(GPU(StreamSynchronize)(stream), "the factorization");
    return minors;
  }

  template <typename Real>
  void factor_together(Stream stream, Batch<Real> batch, int32_t* minors) {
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

  std::unique_ptr<std::remove_pointer_t<SOLVER(DnHandle_t)>, decltype(&SOLVER(DnDestroy))> handle_{
      nullptr, SOLVER(DnDestroy)};
  Scratch minors_;
  Scratch work_;
};

}  // namespace

std::unique_ptr<cholesky_solver> make_solver() { return std::make_unique<GpuSolver>(); }

}  // namespace cholesky
