#include <type_traits>

#include "backend.hpp"
#include "error.hpp"
#include "philox_kernel.hpp"

#include RAND_HOST_HEADER

namespace rng {
namespace {

using Handle = RAND(Generator_t);
using RandStatus = RAND(Status_t);
using RandType = RAND(RngType_t);

// Indexed by RNG_PHILOX, RNG_XORWOW and RNG_MRG32K3A.
constexpr RandType kTypes[] = {RAND_CONSTANT(RNG_PSEUDO_PHILOX4_32_10),
                               RAND_CONSTANT(RNG_PSEUDO_XORWOW),
                               RAND_CONSTANT(RNG_PSEUDO_MRG32K3A)};

void check(GpuError result, const std::string& step) {
  if (result == GPU(Success)) return;
  (void)GPU(GetLastError)();  // Or the next kernel launch would report it again.
  throw Error(RNG_DEVICE_ERROR, step + " failed: " + GPU(GetErrorString)(result));
}

void check(RandStatus result, const std::string& step) {
  if (result == RAND_CONSTANT(STATUS_SUCCESS)) return;
  throw Error(RNG_DEVICE_ERROR,
              step + " failed: " RAND_LIBRARY " status " + std::to_string(result));
}

class GpuGenerator : public rng_generator {
 public:
  GpuGenerator(RandType type, uint64_t seed, uint64_t offset) {
    // First, because the runtime says why a device is unusable, and the library does not.
    void* pair = nullptr;
    check(GPU(Malloc)(&pair, 2 * sizeof(double)), "allocating device memory");
    spare_pair_.reset(pair);
    Handle handle = nullptr;
    check(RAND(CreateGenerator)(&handle, type), "creating the generator");
    handle_.reset(handle);
    check(RAND(SetPseudoRandomGeneratorSeed)(handle, seed), "setting the seed");
    check(RAND(SetGeneratorOffset)(handle, offset), "setting the offset");
  }

  void uniform(float* out, size_t count, void* stream) override {
    check(RAND(GenerateUniform)(on(stream), out, count), "drawing uniform numbers");
  }

  void uniform(double* out, size_t count, void* stream) override {
    check(RAND(GenerateUniformDouble)(on(stream), out, count), "drawing uniform numbers");
  }

  void normal(float* out, size_t count, float mean, float stddev, void* stream) override {
    draw_in_pairs(RAND(GenerateNormal), out, count, mean, stddev, stream);
  }

  void normal(double* out, size_t count, double mean, double stddev, void* stream) override {
    draw_in_pairs(RAND(GenerateNormalDouble), out, count, mean, stddev, stream);
  }

 private:
  Handle on(void* stream) {
    check(RAND(SetStream)(handle_.get(), static_cast<Stream>(stream)), "setting the stream");
    return handle_.get();
  }

  // cuRAND refuses an odd count, so an odd last number is copied from a pair of its own.
  template <typename Generate, typename Real>
  void draw_in_pairs(Generate generate, Real* out, size_t count, Real mean, Real stddev,
                     void* stream) {
    const Handle handle = on(stream);
    const size_t even = count - count % 2;
    if (even > 0) check(generate(handle, out, even, mean, stddev), "drawing normal numbers");
    if (even == count) return;
    Real* pair = static_cast<Real*>(spare_pair_.get());
    check(generate(handle, pair, 2, mean, stddev), "drawing normal numbers");
    check(GPU(MemcpyAsync)(out + even, pair, sizeof(Real), GPU(MemcpyDeviceToDevice),
                           static_cast<Stream>(stream)),
          "copying the last number");
  }

  std::unique_ptr<void, GpuError (*)(void*)> spare_pair_{nullptr, GPU(Free)};
  std::unique_ptr<std::remove_pointer_t<Handle>, RandStatus (*)(Handle)> handle_{
      nullptr, RAND(DestroyGenerator)};
};

}  // namespace

std::unique_ptr<rng_generator> make_generator(int32_t algorithm, uint64_t seed, uint64_t offset) {
  return std::make_unique<GpuGenerator>(kTypes[algorithm], seed, offset);
}

void fill_philox(PhiloxPosition start, uint32_t* out, size_t count, void* stream) {
  check(launch_philox(start, out, count, static_cast<Stream>(stream)), "the Philox kernel");
}

}  // namespace rng
