"""Drive a CMake project with Ninja."""
