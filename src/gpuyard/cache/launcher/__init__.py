"""The program that CMake runs in place of each compiler.

It starts for every source, so it imports little more than `os`.
"""
