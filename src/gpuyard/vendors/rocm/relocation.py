"""Turn unpacked Debian packages into a ROCm that works from any path, on an older glibc.

The prefix is a sysroot. Its usr/bin holds only scripts, which start the real programs on the
prefix's own loader; its lib holds links to ROCm's libraries and to nothing else.
"""

import os
import re
import shutil
from functools import cache, partial
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.model.rows import Sdk
from gpuyard.model.versions import format_version
from gpuyard.store.request import Layout
from gpuyard.vendors.rocm import editing, stubs
from gpuyard.vendors.rocm.editing import fill, link, write
from gpuyard.vendors.rocm.installation import Installation, find_installation

_SCRIPTS = {
    "clang": "clang.sh",
    "clang++": "clang.sh",
    "ld.lld": "linker.sh",
    "hipcc": "hipcc.sh",
    "hipconfig": "hipconfig.sh",
}
_TOOLS = (
    *("lld", "clang-offload-*", "clang-linker-wrapper", "clang-scan-deps"),
    *("llvm-*", "llc", "opt", "amdgpu-arch"),
)
_SET_TO_USR = re.compile(rb'(set\(\w+ ")/usr(?=["/])')


def layout(sdk: Sdk) -> Layout:
    return _layout(editing.fingerprint(sdk.rows))


@cache  # so that requests for one toolkit are equal
def _layout(fingerprint: str) -> Layout:
    return Layout(editing.layout_name(), partial(relocate, fingerprint=fingerprint))


def fingerprint_of(rocm: Installation) -> str | None:
    """Return the hash of a relocated tree's inputs; None for any other tree."""
    path = rocm.root / editing.FINGERPRINT
    return path.read_text(encoding="ascii") if path.is_file() else None


def loader_in(libraries: Path) -> Path:
    for loader in libraries.glob("ld-linux*.so.*"):
        return loader
    raise ToolchainError(
        f"{libraries} has no dynamic loader",
        "pin libc6 with the toolkit, or run `gpuyard verify-sdks --repair`",
    )


def relocate(prefix: Path, fingerprint: str) -> None:
    rocm = find_installation(prefix)
    if rocm.root != prefix / "usr":
        return  # an archive in AMD's or TheRock's layout is relocatable as it comes
    _write_programs(prefix, rocm, fingerprint)
    _link_folders(prefix, rocm)
    for path in rocm.libraries.glob("cmake/**/*.cmake"):
        _reroot_cmake(path, rocm.root)
    _separate_hip_headers(rocm)
    _complete_runtimes(rocm)
    editing.link_rocm_libraries(rocm.libraries, prefix / "lib")
    _write_stubs(prefix, rocm)
    write(rocm.root / editing.FINGERPRINT, fingerprint.encode())


def _write_programs(prefix: Path, rocm: Installation, fingerprint: str) -> None:
    values = {
        "FINGERPRINT": fingerprint,
        "HIP_VERSION": format_version(rocm.hip_version),
        "LOADER": loader_in(rocm.libraries).name,
        "LIBRARIES": str(rocm.libraries.relative_to(prefix)),
        "LLVM": str(rocm.llvm.relative_to(prefix)),
        "RESOURCES": str(rocm.resources.relative_to(prefix)),
        "BITCODE": str(rocm.bitcode.relative_to(prefix)),
    }
    programs = rocm.root / "bin"
    shutil.rmtree(programs)  # none would start on this host, and find_program would pick them
    tools = {path.name: "tool.sh" for name in _TOOLS for path in rocm.llvm.glob(f"bin/{name}")}
    for name, template in (tools | _SCRIPTS).items():
        write(programs / name, fill(values, "prologue.sh", template), mode=0o755)
    for name in ("clang.cfg", "clang++.cfg"):
        write(programs / name, fill(values, "clang.cfg"))


def _link_folders(prefix: Path, rocm: Installation) -> None:
    # The linker scripts libc.so and libm.so name these, inside the sysroot. A link for all of
    # lib would lead clang to header paths whose ".." Ninja resolves wrongly.
    link(prefix / "lib" / rocm.libraries.name, rocm.libraries)
    for loader in rocm.root.glob("lib*/ld-linux*.so.*"):
        link(prefix / loader.relative_to(rocm.root), loader)
    # libLLVM's RUNPATH, $ORIGIN/../lib, hides a program's RPATH: make it lead to the same place.
    link(rocm.libraries.parent / "lib", rocm.libraries)
    # Where projects look in /opt/rocm.
    link(rocm.root / "llvm/bin", rocm.root / "bin")
    link(rocm.root / "amdgcn/bitcode", rocm.bitcode)


def _complete_runtimes(rocm: Installation) -> None:
    """Let -lomp, -lhiprtc and find_package(hiprtc) work, as they do with AMD's own ROCm."""
    for openmp in rocm.llvm.glob("lib/libomp.so"):
        link(rocm.libraries / openmp.name, openmp)
    link(rocm.libraries / "libhiprtc.so", rocm.libraries / "libamdhip64.so")
    if not (config := rocm.libraries / "cmake/hiprtc/hiprtc-config.cmake").exists():
        write(config, fill({}, config.name))


def _write_stubs(prefix: Path, rocm: Installation) -> None:
    cmake = rocm.libraries / "cmake"
    absent = {
        name: soname
        for name, soname in stubs.imported_libraries(cmake)
        if not (rocm.libraries / soname).exists()
    }
    for name, soname in absent.items():
        symbols = stubs.declared_functions(rocm.root / "include", name)
        stub = stubs.write_stub(rocm.root / "bin/clang", prefix / "lib", soname, symbols)
        link(rocm.libraries / f"{name}.so", stub)
    stubs.import_by_link_name(cmake, list(absent))


def _reroot_cmake(path: Path, root: Path) -> None:
    text = path.read_bytes()
    here = os.fsencode("${CMAKE_CURRENT_LIST_DIR}/" + os.path.relpath(root, path.parent))
    rerooted = _SET_TO_USR.sub(lambda match: match[1] + here, text)
    if rerooted != text:
        write(path, rerooted)


def _separate_hip_headers(rocm: Installation) -> None:
    """Give the HIP language an include folder without the C library's headers.

    CMake's first test of the compiler passes it as -isystem, which would put those headers in
    front of libstdc++'s and so break its #include_next.
    """
    link(rocm.root / "hip/include/hip", rocm.root / "include/hip")
    for path in rocm.libraries.glob("cmake/hip-lang/hip-lang-config.cmake"):
        write(path, path.read_bytes().replace(b"_PREFIX}/include", b"_PREFIX}/hip/include"))
