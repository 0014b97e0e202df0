cmake_minimum_required(VERSION 3.25)
project(cholesky VERSION 1.0.0 LANGUAGES CXX)

set(GPUYARD_VENDOR cpu CACHE STRING "The backend: cuda, rocm or cpu")
option(BUILD_TESTING "Build the test programs" ON)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(cholesky SHARED)
target_sources(cholesky PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/cholesky.h)
target_compile_features(cholesky PRIVATE cxx_std_17)
set_target_properties(cholesky PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  HIP_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

if(GPUYARD_VENDOR STREQUAL "cuda")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(dependencies CUDAToolkit)
  set(runtime CUDA::cudart_static)
  target_sources(cholesky PRIVATE src/gpu_kernels.cu src/gpu_solver.cpp)
  target_compile_features(cholesky PRIVATE cuda_std_17)
  target_link_libraries(cholesky PRIVATE CUDA::cusolver ${runtime})
elseif(GPUYARD_VENDOR STREQUAL "rocm")
  enable_language(HIP)
  set(dependencies hip hipsolver)
  foreach(dependency IN LISTS dependencies)
    find_package(${dependency} REQUIRED CONFIG)
  endforeach()
  set(runtime hip::host)
  add_compile_definitions(CHOLESKY_USE_HIP)
  target_sources(cholesky PRIVATE src/gpu_kernels.cu src/gpu_solver.cpp)
  set_source_files_properties(src/gpu_kernels.cu PROPERTIES LANGUAGE HIP)
  target_compile_features(cholesky PRIVATE hip_std_17)
  target_link_libraries(cholesky PRIVATE roc::hipsolver ${runtime})
elseif(GPUYARD_VENDOR STREQUAL "cpu")
  set(dependencies "")
  target_sources(cholesky PRIVATE src/cpu_solver.cpp)
  # Vectorizes the marked loop, and needs no OpenMP runtime.
  target_compile_options(cholesky PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-fopenmp-simd>)
else()
  message(FATAL_ERROR "cholesky builds for cuda, rocm and cpu, not for '${GPUYARD_VENDOR}'")
endif()
# Ninja starts sources in the order of their listing, so the slow kernels come first.
target_sources(cholesky PRIVATE src/api.cpp)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cholesky)
configure_file(cholesky-config.cmake.in cholesky-config.cmake @ONLY)
write_basic_package_version_file(cholesky-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS cholesky EXPORT cholesky-targets FILE_SET HEADERS)
install(EXPORT cholesky-targets NAMESPACE cholesky:: DESTINATION ${config_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/cholesky-config.cmake
  ${PROJECT_BINARY_DIR}/cholesky-config-version.cmake
  DESTINATION ${config_dir})

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
