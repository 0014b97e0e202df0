// Has the library's entry points and computes nothing: for the loader's tests alone.
#include <unistd.h>

#include "vendor.hpp"

using namespace cufft_plugin;

// Holds the loader inside dlopen long enough for other threads to arrive.
__attribute__((constructor)) static void load_slowly() { usleep(20'000); }

FFT(Result) FFT(Create)(FFT(Handle) *) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
FFT(Result) FFT(Destroy)(FFT(Handle)) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
FFT(Result) FFT(SetAutoAllocation)(FFT(Handle), int) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
FFT(Result) FFT(SetStream)(FFT(Handle), Stream) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
FFT(Result) FFT(SetWorkArea)(FFT(Handle), void*) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
FFT(Result)
FFT(XtMakePlanMany)(FFT(Handle), int, long long*, long long*, long long, long long, DataType,
                    long long*, long long, long long, DataType, long long, size_t*, DataType) {
  return FFT_CONSTANT(NOT_IMPLEMENTED);
}
#ifndef WITHOUT_EXEC
FFT(Result) FFT(XtExec)(FFT(Handle), void*, void*, int) { return FFT_CONSTANT(NOT_IMPLEMENTED); }
#endif
