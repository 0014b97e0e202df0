"""Build cells with CMake, Ninja and Conan."""
