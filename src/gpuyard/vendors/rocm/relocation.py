"""Turn unpacked Debian packages into a ROCm that works from any path, on an older glibc.

The prefix is a sysroot. Its usr/bin holds only scripts, which start the real programs on the
prefix's own loader; its lib holds links to ROCm's libraries and to nothing else.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.model.rows import Sdk
from gpuyard.model.versions import format_version
from gpuyard.store.request import Layout
from gpuyard.vendors.rocm.installation import Installation, find_installation

# Increase it when this module's output changes. The templates are hashed automatically.
_REVISION = 1
_TEMPLATES = Path(__file__).with_name("templates")

_SCRIPTS = {
    "clang": "clang.sh",
    "clang++": "clang.sh",
    "ld.lld": "linker.sh",
    "hipcc": "hipcc.sh",
    "hipconfig": "hipconfig.sh",
}
_TOOLS = ("lld", "clang-offload-*", "clang-linker-wrapper", "clang-scan-deps", "llvm-*")
_ROCM_LIBRARIES = ("libamd*.so*", "libhip*.so*", "libhsa*.so*")
_SET_TO_USR = re.compile(rb'(set\(\w+ ")/usr(?=["/])')


def layout(sdk: Sdk) -> Layout:
    digest = hashlib.sha256(str(_REVISION).encode())
    for template in sorted(_TEMPLATES.iterdir()):
        digest.update(template.read_bytes())
    name = f"rocm-{digest.hexdigest()[:16]}"
    digest.update(" ".join(sorted(row.sha256 or row.path for row in sdk.rows)).encode())
    return Layout(name, partial(relocate, fingerprint=digest.hexdigest()))


def fingerprint_of(rocm: Installation) -> str | None:
    """Return the hash of a relocated tree's inputs; None for any other tree."""
    path = rocm.root / "share/gpuyard/fingerprint"
    return path.read_text(encoding="ascii") if path.is_file() else None


def loader_of(rocm: Installation) -> Path:
    for loader in rocm.libraries.glob("ld-linux*.so.*"):
        return loader
    raise ToolchainError(
        f"{rocm.libraries} has no dynamic loader",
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
    _write(rocm.root / "share/gpuyard/fingerprint", fingerprint.encode())


def _write_programs(prefix: Path, rocm: Installation, fingerprint: str) -> None:
    values = {
        "FINGERPRINT": fingerprint,
        "HIP_VERSION": format_version(rocm.hip_version),
        "LOADER": loader_of(rocm).name,
        "LIBRARIES": str(rocm.libraries.relative_to(prefix)),
        "LLVM": str(rocm.llvm.relative_to(prefix)),
        "RESOURCES": str(rocm.resources.relative_to(prefix)),
        "BITCODE": str(rocm.bitcode.relative_to(prefix)),
    }
    programs = rocm.root / "bin"
    shutil.rmtree(programs)  # none would start on this host, and find_program would pick them
    tools = {path.name: "tool.sh" for name in _TOOLS for path in rocm.llvm.glob(f"bin/{name}")}
    for name, template in (tools | _SCRIPTS).items():
        _write(programs / name, _render(values, "prologue.sh", template), mode=0o755)
    for name in ("clang.cfg", "clang++.cfg"):
        _write(programs / name, _render(values, "clang.cfg"))


def _link_folders(prefix: Path, rocm: Installation) -> None:
    # The linker scripts libc.so and libm.so name these, inside the sysroot. A link for all of
    # lib would lead clang to header paths whose ".." Ninja resolves wrongly.
    _link(prefix / "lib" / rocm.libraries.name, rocm.libraries)
    for loader in rocm.root.glob("lib*/ld-linux*.so.*"):
        _link(prefix / loader.relative_to(rocm.root), loader)
    # libLLVM's RUNPATH, $ORIGIN/../lib, hides a program's RPATH: make it lead to the same place.
    _link(rocm.libraries.parent / "lib", rocm.libraries)
    for pattern in _ROCM_LIBRARIES:
        for library in rocm.libraries.glob(pattern):
            _link(prefix / "lib" / library.name, library)


def _reroot_cmake(path: Path, root: Path) -> None:
    text = path.read_bytes()
    here = os.fsencode("${CMAKE_CURRENT_LIST_DIR}/" + os.path.relpath(root, path.parent))
    rerooted = _SET_TO_USR.sub(lambda match: match[1] + here, text)
    if rerooted != text:
        _write(path, rerooted)


def _separate_hip_headers(rocm: Installation) -> None:
    """Give the HIP language an include folder without the C library's headers.

    CMake's first test of the compiler passes it as -isystem, which would put those headers in
    front of libstdc++'s and so break its #include_next.
    """
    _link(rocm.root / "hip/include/hip", rocm.root / "include/hip")
    for path in rocm.libraries.glob("cmake/hip-lang/hip-lang-config.cmake"):
        _write(path, path.read_bytes().replace(b"_PREFIX}/include", b"_PREFIX}/hip/include"))


def _render(values: Mapping[str, str], *templates: str) -> bytes:
    text = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in templates)
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text).encode()


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a hard link that other prefixes share
    path.write_bytes(content)
    path.chmod(mode)


def _link(link: Path, target: Path) -> None:
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
