"""A made-up vendor. Like SYCL, it is no CMake language: its C++ driver takes a flag."""
