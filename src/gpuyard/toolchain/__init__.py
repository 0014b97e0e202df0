"""Resolve a cell's compilers, SDKs and environment, and write them for CMake and Conan."""
