#include "plan.hpp"

#include <algorithm>
#include <cstdint>

#include "error.hpp"

namespace cufft_plugin {
namespace {

constexpr size_t kAlignment = CUFFT_PLUGIN_WORKSPACE_ALIGNMENT;

const char* describe(FFT(Result) result) {
  switch (result) {
    case FFT_CONSTANT(ALLOC_FAILED): return "out of memory";
    case FFT_CONSTANT(INVALID_VALUE): return "invalid pointer or parameter";
    case FFT_CONSTANT(INTERNAL_ERROR): return "driver or internal error; is there a usable GPU?";
    case FFT_CONSTANT(EXEC_FAILED): return "the transform could not be launched";
    case FFT_CONSTANT(SETUP_FAILED): return FFT_LIBRARY " could not start; is there a usable GPU?";
    case FFT_CONSTANT(INVALID_SIZE): return "unsupported size";
    case FFT_CONSTANT(NOT_SUPPORTED): return "unsupported transform";
    default: return "see the results in " FFT_PREFIX ".h";
  }
}

void check(FFT(Result) result, const std::string& call) {
  if (result == FFT_CONSTANT(SUCCESS)) return;
  throw Error(CUFFT_PLUGIN_DEVICE_ERROR,
              call + " returned " + std::to_string(result) + ": " + describe(result));
}

void check(GpuError result, const std::string& step) {
  if (result == GPU(Success)) return;
  (void)GPU(GetLastError)();  // Or the next kernel launch would report it again.
  throw Error(CUFFT_PLUGIN_DEVICE_ERROR, step + " failed: " + GPU(GetErrorString)(result));
}

bool is_aligned(const void* pointer, size_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

}  // namespace

#define CALL_FFT(name, ...) check(cufft().name(__VA_ARGS__), FFT_PREFIX #name)

Plan::Handle::Handle() { CALL_FFT(Create, &value); }

Plan::Handle::~Handle() { cufft().Destroy(value); }

Plan::Plan(const cufft_plugin_transform& transform)
    : kind_(transform.kind), layout_(layout_of(transform)) {
  long long sizes[CUFFT_PLUGIN_MAX_RANK];
  std::copy_n(transform.sizes, transform.rank, sizes);
  CALL_FFT(SetAutoAllocation, handle_.value, 0);
  CALL_FFT(XtMakePlanMany, handle_.value, transform.rank, sizes, nullptr, 1, 0, layout_.input.type,
           nullptr, 1, 0, layout_.output.type, transform.batch, &work_area_bytes_,
           layout_.precision.complex_type);
  // The library's C2R overwrites its input, so it is given a copy.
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
    check(GPU(MemcpyAsync)(execution.workspace, input, input_bytes(), GPU(MemcpyDeviceToDevice),
                           execution.stream),
          "copying the input");
    input = execution.workspace;
  }
  {
    const std::lock_guard lock(launching_);
    CALL_FFT(SetStream, handle_.value, execution.stream);
    if (work_area_bytes_ > 0) {
      CALL_FFT(SetWorkArea, handle_.value,
               static_cast<char*>(execution.workspace) + input_copy_bytes_);
    }
    CALL_FFT(XtExec, handle_.value, input, execution.output,
             execution.direction == CUFFT_PLUGIN_FORWARD ? FFT_CONSTANT(FORWARD) : FFT_INVERSE);
  }
  if (execution.scale != 1.0) {
    check(layout_.precision.scale(execution.output, layout_.output.reals, execution.scale,
                                  execution.stream),
          "the scaling kernel");
  }
}

}  // namespace cufft_plugin
