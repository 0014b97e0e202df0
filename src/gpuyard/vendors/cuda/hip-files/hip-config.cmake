# Written by gpuyard: HIP's headers over the CUDA runtime.
include(CMakeFindDependencyMacro)
find_dependency(CUDAToolkit)
cmake_path(SET hip_INCLUDE_DIR NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../../include")
foreach(_hip_name IN ITEMS hip_INCLUDE_DIRS HIP_INCLUDE_DIR HIP_INCLUDE_DIRS)
  set(${_hip_name} "${hip_INCLUDE_DIR}")
endforeach()
set(hip_LIBRARIES hip::host hip::device)
if(TARGET hip::host)
  return()
endif()

add_library(hip::host INTERFACE IMPORTED)
target_include_directories(hip::host INTERFACE "${hip_INCLUDE_DIR}")
target_compile_definitions(hip::host INTERFACE __HIP_PLATFORM_NVIDIA__)
# A few HIP calls are the driver's. A program that makes none must start without a driver.
target_link_libraries(hip::host INTERFACE CUDA::cudart_static
  "-Wl,--push-state,--as-needed,$<TARGET_FILE:CUDA::cuda_driver>,--pop-state")
add_library(hip::device INTERFACE IMPORTED)
target_link_libraries(hip::device INTERFACE hip::host)
