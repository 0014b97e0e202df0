#pragma once

#include <cstddef>

#include "cufft_plugin.h"
#include "scale.hpp"

namespace cufft_plugin {

struct Precision {
  size_t real_bytes;
  DataType real_type;
  DataType complex_type;
  decltype(&scale_single) scale;
};

// The input or the output of a whole batch.
struct Buffer {
  DataType type;
  size_t reals;
};

struct Layout {
  Precision precision;
  Buffer input;
  Buffer output;
};

// Throws if the transform is not one that can be computed.
Layout layout_of(const cufft_plugin_transform& transform);

}  // namespace cufft_plugin
