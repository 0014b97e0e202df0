"""The program that CMake runs in place of each compiler.

It starts for every source, so it imports little more than `os`. A vendor has two parts for it:

    slicer   `normalize(argv)` rewrites a command of its own compiler in the usual spelling,
             `claims(command)` tells device code from host code, and `check(command)` raises
             `UncacheableError` for what cannot be cached. It must be as cheap to import.
    slices   `compile_sliced(build, command)` returns a `Result`. Imported only on a miss. In a
             shard it compiles the parts that `build.owns`, and raises `OnlyPartError`.
"""
