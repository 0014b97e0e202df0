# For a project that fetches before project(), which is where CMake includes gpuyard's hooks.
include("${CMAKE_ROOT}/Modules/FetchContent.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/../pinned-sources.cmake")
