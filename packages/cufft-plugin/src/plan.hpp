#pragma once

#include <mutex>

#include "layout.hpp"
#include "loader.hpp"

namespace cufft_plugin {

struct Execution {
  int32_t direction;
  double scale;
  const void* input;
  void* output;
  void* workspace;
  size_t workspace_bytes;
  Stream stream;
};

class Plan {
 public:
  explicit Plan(const cufft_plugin_transform& transform);

  size_t workspace_bytes() const { return input_copy_bytes_ + work_area_bytes_; }
  void execute(const Execution& execution);

 private:
  struct Handle {
    Handle();
    ~Handle();
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    FFT(Handle) value {};
  };

  void validate(const Execution& execution) const;
  size_t input_bytes() const { return layout_.input.reals * layout_.precision.real_bytes; }

  const int32_t kind_;
  const Layout layout_;
  Handle handle_;
  // The workspace holds a copy of the input (C2R only), then the library's work area.
  size_t input_copy_bytes_ = 0;
  size_t work_area_bytes_ = 0;
  // The stream and the work area are state of the handle, from being set until the launch.
  std::mutex launching_;
};

}  // namespace cufft_plugin
