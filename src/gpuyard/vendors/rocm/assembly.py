"""Assemble a tree like /opt/rocm from a pinned clang and Debian's ROCm packages.

Programs are linked against the pinned sysroot and against stubs, so they are ordinary ones.
Debian's runtime, which needs a newer glibc, stays under usr with its own loader.
"""

import re
from functools import cache, partial
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.files import remove
from gpuyard.model.rows import Sdk
from gpuyard.model.versions import format_version, parse_version
from gpuyard.store.request import Layout, PrefixRequest
from gpuyard.toolchain.pinned import PinnedToolchain
from gpuyard.vendors.rocm import editing, stubs
from gpuyard.vendors.rocm.editing import fill, link, write
from gpuyard.vendors.rocm.installation import Installation, find_installation
from gpuyard.vendors.rocm.relocation import loader_in

RUNTIME = "lib/runtime"  # links to Debian's ROCm libraries, and to nothing else
_CLIMB = re.compile(r'get_filename_component\((\w+) "\$\{\1\}" PATH\)\n')
# Headers that count on libstdc++ 16, or on one before 14, to include this for them.
_MISSING_INCLUDES = {"rocprim/config.hpp": "cstring"}


def request(sdk: Sdk, clang: PinnedToolchain, tools: Sdk) -> PrefixRequest:
    assert clang.request.layout is not None
    rows = (*sdk.rows, *tools.rows, *clang.request.sdk.rows)
    fingerprint = editing.fingerprint(rows, clang.request.layout.name)
    release = next((row.release for row in sdk.rows if row.component == "libamdhip64-dev"), "")
    version = format_version(parse_version(release or sdk.version)[:3])
    layout = _layout(clang.request.layout, version, fingerprint)
    return PrefixRequest(Sdk(sdk.name, sdk.version, rows), layout)


def is_assembled(rocm: Installation) -> bool:
    return (rocm.root / RUNTIME).is_dir() and (rocm.root / editing.FINGERPRINT).is_file()


def debian_libraries(prefix: Path) -> Path:
    for folder in prefix.glob("usr/lib/*-linux-gnu"):
        return folder
    raise ToolchainError("the toolkit's rows hold no HIP runtime", "pin libamdhip64-dev with them")


@cache  # so that requests for one toolkit are equal
def _layout(host: Layout, version: str, fingerprint: str) -> Layout:
    name = f"{editing.layout_name()}-{host.name}"
    return Layout(name, partial(_assemble, host, version, fingerprint))


def _assemble(host: Layout, version: str, fingerprint: str, prefix: Path) -> None:
    llvm = prefix / "llvm"
    others = [path for path in prefix.iterdir() if path.name != "usr"]
    llvm.mkdir()
    for path in others:
        path.rename(llvm / path.name)
    host.apply(llvm)
    _move_development_files(prefix)
    _write_stubs(prefix)
    editing.link_rocm_libraries(debian_libraries(prefix), prefix / RUNTIME)
    _write_programs(find_installation(prefix), fingerprint)
    write(prefix / ".info/version", f"{version}\n".encode())
    write(prefix / editing.FINGERPRINT, fingerprint.encode())


def _move_development_files(prefix: Path) -> None:
    usr, libraries, cmake = prefix / "usr", debian_libraries(prefix), prefix / "lib/cmake"
    for name in ("lib", "share"):
        (prefix / name).mkdir()
    (usr / "include").rename(prefix / "include")
    (libraries / "cmake").rename(cmake)
    for pattern, folder in [
        ("lib/llvm-*/lib/clang/*/amdgcn", prefix),
        ("lib/llvm-*/lib/cmake/AMDDeviceLibs", cmake),
        *((f"share/{name}", prefix / "share") for name in ("cmake", "hip", "rocm*")),
    ]:
        for path in list(usr.glob(pattern)):
            path.rename(folder / path.name)
    link(prefix / "lib/llvm", prefix / "llvm")
    remove(prefix / "include/clang")  # of Debian's LLVM
    # These lay one folder deeper, and climb from there to the prefix.
    for script in cmake.glob("*/*.cmake"):
        text = script.read_text(encoding="utf-8").replace(f"lib/{libraries.name}", "lib")
        text = _CLIMB.sub("", text.replace("/../../../../", "/../../../"), count=1)
        write(script, text.encode())
    for name, missing in _MISSING_INCLUDES.items():
        if (header := prefix / "include" / name).exists():
            write(header, f"#include <{missing}>\n#line 1\n".encode() + header.read_bytes())


def _write_stubs(prefix: Path) -> None:
    programs, real, folder = prefix / "llvm/bin", debian_libraries(prefix), prefix / "lib"
    libraries = dict(stubs.imported_libraries(folder / "cmake"))
    for name, soname in libraries.items():
        if (real / soname).exists():
            symbols = stubs.exported_symbols(programs / "llvm-nm", real / soname)
        else:
            symbols = stubs.declared_functions(prefix / "include", name)
        stubs.write_stub(programs / "clang", folder, soname, symbols)
    stubs.import_by_link_name(folder / "cmake", list(libraries))


def _write_programs(rocm: Installation, fingerprint: str) -> None:
    values = {"FINGERPRINT": fingerprint, "HIP_VERSION": format_version(rocm.hip_version)}
    for name in ("hipcc", "hipconfig"):
        write(rocm.root / "bin" / name, fill(values, "assembled.sh", f"{name}.sh"), mode=0o755)
    for translator in rocm.root.glob("usr/bin/llvm-spirv-*"):
        libraries = debian_libraries(rocm.root)
        paths = {"TRANSLATOR": translator, "LIBRARIES": libraries, "LOADER": loader_in(libraries)}
        values |= {key: str(path.relative_to(rocm.root)) for key, path in paths.items()}
        script = rocm.root / "bin/llvm-spirv"
        write(script, fill(values, "assembled.sh", "translator.sh"), mode=0o755)
        link(rocm.llvm / "bin" / script.name, script)
    for name in ("clang", "clang++"):
        config = rocm.llvm / "bin" / f"{name}.cfg"
        write(config, config.read_bytes() + fill(values, "assembled.cfg"))
        for folder in (rocm.root, rocm.llvm):
            link(folder / "bin" / f"amd{name}", rocm.llvm / "bin" / name)
