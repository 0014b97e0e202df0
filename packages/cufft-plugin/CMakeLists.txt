cmake_minimum_required(VERSION 3.25)
project(cufft-plugin VERSION 1.0.0 LANGUAGES CXX CUDA)

option(BUILD_TESTING "Build the test programs" ON)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
find_package(CUDAToolkit REQUIRED)

# Ninja starts sources in the order of their listing, so the slow kernels come first.
add_library(cufft-plugin SHARED src/scale.cu src/api.cpp src/layout.cpp src/loader.cpp src/plan.cpp)
target_sources(cufft-plugin PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/cufft_plugin.h)
target_compile_features(cufft-plugin PRIVATE cxx_std_17 cuda_std_17)
# cuFFT gives its headers alone: the library is loaded at run time.
target_include_directories(cufft-plugin SYSTEM PRIVATE
  $<TARGET_PROPERTY:CUDA::cufft,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(cufft-plugin PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(cufft-plugin PROPERTIES
  OUTPUT_NAME cufft_plugin
  SOVERSION ${PROJECT_VERSION_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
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
