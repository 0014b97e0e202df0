#include "layout.hpp"

#include "error.hpp"

namespace cufft_plugin {
namespace {

// Far beyond any device's memory, and small enough that no byte count overflows.
constexpr int64_t kMaxPoints = int64_t{1} << 48;

Precision precision_of(int32_t precision) {
  switch (precision) {
    case CUFFT_PLUGIN_HALF: return {2, GPU_CONSTANT(R_16F), GPU_CONSTANT(C_16F), scale_half};
    case CUFFT_PLUGIN_SINGLE: return {4, GPU_CONSTANT(R_32F), GPU_CONSTANT(C_32F), scale_single};
    case CUFFT_PLUGIN_DOUBLE: return {8, GPU_CONSTANT(R_64F), GPU_CONSTANT(C_64F), scale_double};
  }
  throw Error(CUFFT_PLUGIN_INVALID_ARGUMENT, "precision must be half, single or double");
}

size_t count_points(const cufft_plugin_transform& transform) {
  require(transform.rank >= 1 && transform.rank <= CUFFT_PLUGIN_MAX_RANK, "rank must be 1, 2 or 3");
  require(transform.batch >= 1, "batch must be at least 1");
  int64_t points = transform.batch;
  for (int axis = 0; axis < transform.rank; ++axis) {
    const int64_t size = transform.sizes[axis];
    require(size >= 1, "every size must be at least 1");
    require(size <= kMaxPoints / points, "the batch has more than 2^48 points");
    require(transform.precision != CUFFT_PLUGIN_HALF || (size & (size - 1)) == 0,
            "half precision takes only sizes that are powers of two");
    points *= size;
  }
  return points;
}

}  // namespace

Layout layout_of(const cufft_plugin_transform& transform) {
  const Precision precision = precision_of(transform.precision);
  const size_t points = count_points(transform);
  const size_t last = transform.sizes[transform.rank - 1];
  const Buffer real{precision.real_type, points};
  const Buffer complex{precision.complex_type, 2 * points};
  const Buffer hermitian{precision.complex_type, 2 * (points / last) * (last / 2 + 1)};
  switch (transform.kind) {
    case CUFFT_PLUGIN_C2C: return {precision, complex, complex};
    case CUFFT_PLUGIN_R2C: return {precision, real, hermitian};
    case CUFFT_PLUGIN_C2R: return {precision, hermitian, real};
  }
  throw Error(CUFFT_PLUGIN_INVALID_ARGUMENT, "kind must be C2C, R2C or C2R");
}

}  // namespace cufft_plugin
