# Before ROCm 6, Debian has hipRTC's functions only in the HIP runtime.
include(CMakeFindDependencyMacro)
find_dependency(hip)
if(NOT TARGET hiprtc::hiprtc)
  add_library(hiprtc::hiprtc INTERFACE IMPORTED)
  target_link_libraries(hiprtc::hiprtc INTERFACE hip::host)
endif()
