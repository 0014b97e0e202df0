cmake_minimum_required(VERSION 3.25)
project(rng VERSION 1.0.0 LANGUAGES CXX)

set(GPUYARD_VENDOR cpu CACHE STRING "The backend: cuda, rocm or cpu")
option(BUILD_TESTING "Build the test programs" ON)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(rng SHARED)
target_sources(rng PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/rng.h)
target_compile_features(rng PRIVATE cxx_std_17)
set_target_properties(rng PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  HIP_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

if(GPUYARD_VENDOR STREQUAL "cuda")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(dependencies CUDAToolkit)
  target_sources(rng PRIVATE src/philox_kernel.cu src/gpu_backend.cpp)
  target_compile_features(rng PRIVATE cuda_std_17)
  target_link_libraries(rng PRIVATE CUDA::curand CUDA::cudart_static)
elseif(GPUYARD_VENDOR STREQUAL "rocm")
  enable_language(HIP)
  # hipRAND's device header is written over rocRAND's.
  set(dependencies hip rocrand hiprand)
  foreach(dependency IN LISTS dependencies)
    find_package(${dependency} REQUIRED CONFIG)
  endforeach()
  target_sources(rng PRIVATE src/philox_kernel.cu src/gpu_backend.cpp)
  set_source_files_properties(src/philox_kernel.cu PROPERTIES LANGUAGE HIP)
  target_compile_features(rng PRIVATE hip_std_17)
  target_compile_definitions(rng PRIVATE RNG_USE_HIP)
  target_link_libraries(rng PRIVATE hip::hiprand roc::rocrand hip::host)
elseif(GPUYARD_VENDOR STREQUAL "cpu")
  set(dependencies "")
  target_sources(rng PRIVATE src/cpu_backend.cpp)
else()
  message(FATAL_ERROR "rng builds for cuda, rocm and cpu, not for '${GPUYARD_VENDOR}'")
endif()
# Ninja starts sources in the order of their listing, so the slow kernels come first.
target_sources(rng PRIVATE src/api.cpp)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rng)
configure_file(rng-config.cmake.in rng-config.cmake @ONLY)
write_basic_package_version_file(rng-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS rng EXPORT rng-targets FILE_SET HEADERS)
install(EXPORT rng-targets NAMESPACE rng:: DESTINATION ${config_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/rng-config.cmake
  ${PROJECT_BINARY_DIR}/rng-config-version.cmake
  DESTINATION ${config_dir})

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
