#include "plan.hpp"

#include <algorithm>
#include <cstdint>

#include "error.hpp"

namespace cufft_plugin {
namespace {

constexpr size_t kAlignment = CUFFT_PLUGIN_WORKSPACE_ALIGNMENT;

const char* describe(cufftResult result) {
  switch (result) {
    case CUFFT_ALLOC_FAILED: return "out of memory";
    case CUFFT_INVALID_VALUE: return "invalid pointer or parameter";
    case CUFFT_INTERNAL_ERROR: return "driver or internal error; is there a usable GPU?";
    case CUFFT_EXEC_FAILED: return "the transform could not be launched";
    case CUFFT_SETUP_FAILED: return "cuFFT could not start; is there a usable GPU?";
    case CUFFT_INVALID_SIZE: return "unsupported size";
    case CUFFT_NOT_SUPPORTED: return "unsupported transform";
    default: return "see cufftResult in cufft.h";
  }
}

void check(cufftResult result, const std::string& call) {
  if (result == CUFFT_SUCCESS) return;
  throw Error(CUFFT_PLUGIN_DEVICE_ERROR,
              call + " returned " + std::to_string(result) + ": " + describe(result));
}

void check(cudaError_t result, const std::string& step) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Or the next kernel launch would report it again.
  throw Error(CUFFT_PLUGIN_DEVICE_ERROR, step + " failed: " + cudaGetErrorString(result));
}

bool is_aligned(const void* pointer, size_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

}  // namespace

#define CALL_CUFFT(name, ...) check(cufft().name(__VA_ARGS__), #name)

Plan::Handle::Handle() { CALL_CUFFT(cufftCreate, &value); }

Plan::Handle::~Handle() { cufft().cufftDestroy(value); }

Plan::Plan(const cufft_plugin_transform& transform)
    : kind_(transform.kind), layout_(layout_of(transform)) {
  long long sizes[CUFFT_PLUGIN_MAX_RANK];
  std::copy_n(transform.sizes, transform.rank, sizes);
  CALL_CUFFT(cufftSetAutoAllocation, handle_.value, 0);
  CALL_CUFFT(cufftXtMakePlanMany, handle_.value, transform.rank, sizes, nullptr, 1, 0,
             layout_.input.type, nullptr, 1, 0, layout_.output.type, transform.batch,
             &work_area_bytes_, layout_.precision.complex_type);
  // cuFFT's C2R overwrites its input, so it is given a copy.
  if (kind_ == CUFFT_PLUGIN_C2R) {
    input_copy_bytes_ = (input_bytes() + kAlignment - 1) / kAlignment * kAlignment;
  }
}

void Plan::validate(const Execution& execution) const {
  const bool forward = execution.direction == CUFFT_PLUGIN_FORWARD;
  require(forward || execution.direction == CUFFT_PLUGIN_INVERSE,
          "direction must be forward or inverse");
  require(kind_ != CUFFT_PLUGIN_R2C || forward, "an R2C transform must be forward");
  require(kind_ != CUFFT_PLUGIN_C2R || !forward, "a C2R transform must be inverse");
  require(execution.input && execution.output, "input and output must not be null");
  require(kind_ == CUFFT_PLUGIN_C2C || execution.input != execution.output,
          "only a C2C transform can run in place");
  const size_t complex_bytes = 2 * layout_.precision.real_bytes;
  require(is_aligned(execution.input, complex_bytes) && is_aligned(execution.output, complex_bytes),
          "input and output must be aligned to the size of a complex number");
  require(is_aligned(execution.workspace, kAlignment), "workspace must be aligned to 256 bytes");
  const size_t given = execution.workspace ? execution.workspace_bytes : 0;
  if (given < workspace_bytes()) {
    throw Error(CUFFT_PLUGIN_WORKSPACE_TOO_SMALL, "the workspace has " + std::to_string(given) +
                                                      " bytes, and the plan needs " +
                                                      std::to_string(workspace_bytes()));
  }
}

void Plan::execute(const Execution& execution) {
  validate(execution);
  void* input = const_cast<void*>(execution.input);
  if (input_copy_bytes_ > 0) {
    check(cudaMemcpyAsync(execution.workspace, input, input_bytes(), cudaMemcpyDeviceToDevice,
                          execution.stream),
          "copying the input");
    input = execution.workspace;
  }
  {
    const std::lock_guard lock(launching_);
    CALL_CUFFT(cufftSetStream, handle_.value, execution.stream);
    if (work_area_bytes_ > 0) {
      CALL_CUFFT(cufftSetWorkArea, handle_.value,
                 static_cast<char*>(execution.workspace) + input_copy_bytes_);
    }
    CALL_CUFFT(cufftXtExec, handle_.value, input, execution.output,
               execution.direction == CUFFT_PLUGIN_FORWARD ? CUFFT_FORWARD : CUFFT_INVERSE);
  }
  if (execution.scale != 1.0) {
    check(layout_.precision.scale(execution.output, layout_.output.reals, execution.scale,
                                  execution.stream),
          "the scaling kernel");
  }
}

}  // namespace cufft_plugin
