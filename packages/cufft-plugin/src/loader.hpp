#pragma once

#include <string>

#include "vendor.hpp"

#define CUFFT_PLUGIN_ENTRY_POINTS(X) \
  X(Create)                          \
  X(Destroy)                         \
  X(SetAutoAllocation)               \
  X(SetStream)                       \
  X(SetWorkArea)                     \
  X(XtMakePlanMany)                  \
  X(XtExec)

namespace cufft_plugin {

struct Cufft {
  std::string path;
#define CUFFT_PLUGIN_DECLARE(name) decltype(&FFT(name)) name = nullptr;
  CUFFT_PLUGIN_ENTRY_POINTS(CUFFT_PLUGIN_DECLARE)
#undef CUFFT_PLUGIN_DECLARE
};

// Loads the library on the first call from any thread. If that failed, every call throws its error.
const Cufft& cufft();

}  // namespace cufft_plugin
