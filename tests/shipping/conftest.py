import pytest

CORE = {
    "core/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(core VERSION 1.0 LANGUAGES CXX)
        add_library(core SHARED core.cpp)
        set_target_properties(core PROPERTIES SOVERSION 1)
        target_sources(core PUBLIC FILE_SET HEADERS FILES core.h)
        install(TARGETS core EXPORT core FILE_SET HEADERS)
        install(EXPORT core FILE core-config.cmake DESTINATION lib/cmake/core)
        file(WRITE ${PROJECT_BINARY_DIR}/core.pc "prefix=${CMAKE_INSTALL_PREFIX}\\n")
        install(FILES ${PROJECT_BINARY_DIR}/core.pc DESTINATION lib/pkgconfig)
    """,
    "core/core.h": "int answer();",
    "core/core.cpp": "int answer() { return 42; }",
    "LICENSE": "Do as you like.",
}


@pytest.fixture
def core(repo):
    """A repository with a shared library, `core`, that other packages can need."""
    repo.write(CORE)
    return repo
