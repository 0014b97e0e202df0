cmake_minimum_required(VERSION 3.25)
project(cufft-plugin VERSION 1.0.0 LANGUAGES CXX)

set(GPUYARD_VENDOR cuda CACHE STRING "The backend: cuda or rocm")
option(BUILD_TESTING "Build the test programs" ON)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Ninja starts sources in the order of their listing, so the slow kernels come first.
add_library(cufft-plugin SHARED src/scale.cu src/api.cpp src/layout.cpp src/loader.cpp src/plan.cpp)
if(GPUYARD_VENDOR STREQUAL "cuda")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(fft CUDA::cufft)
  set(runtime CUDA::cudart_static)
  target_compile_features(cufft-plugin PRIVATE cuda_std_17)
elseif(GPUYARD_VENDOR STREQUAL "rocm")
  enable_language(HIP)
  find_package(hip REQUIRED CONFIG)
  find_package(hipfft REQUIRED CONFIG)
  set(fft hip::hipfft)
  set(runtime hip::host)
  add_compile_definitions(CUFFT_PLUGIN_USE_HIP)
  set_source_files_properties(src/scale.cu PROPERTIES LANGUAGE HIP)
  target_compile_features(cufft-plugin PRIVATE hip_std_17)
else()
  message(FATAL_ERROR "cufft-plugin builds for cuda and rocm, not for '${GPUYARD_VENDOR}'")
endif()
# Headers alone: the library is loaded at run time, and the tests call no runtime.
include_directories(SYSTEM
  $<TARGET_PROPERTY:${fft},INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:${runtime},INTERFACE_INCLUDE_DIRECTORIES>)
add_compile_definitions($<TARGET_PROPERTY:${runtime},INTERFACE_COMPILE_DEFINITIONS>)

target_sources(cufft-plugin PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/cufft_plugin.h)
target_compile_features(cufft-plugin PRIVATE cxx_std_17)
target_link_libraries(cufft-plugin PRIVATE ${runtime} ${CMAKE_DL_LIBS})
set_target_properties(cufft-plugin PROPERTIES
  OUTPUT_NAME cufft_plugin
  SOVERSION ${PROJECT_VERSION_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  HIP_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cufft-plugin)
write_basic_package_version_file(cufft-plugin-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS cufft-plugin EXPORT targets FILE_SET HEADERS)
install(EXPORT targets
  NAMESPACE cufft-plugin:: FILE cufft-plugin-config.cmake DESTINATION ${config_dir})
install(FILES ${PROJECT_BINARY_DIR}/cufft-plugin-config-version.cmake DESTINATION ${config_dir})
install(DIRECTORY python DESTINATION ${CMAKE_INSTALL_LIBDIR} PATTERN __pycache__ EXCLUDE)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
