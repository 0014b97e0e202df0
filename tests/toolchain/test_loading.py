"""The libraries that tests, bundles, archives and wheels take from SDKs."""

import subprocess
from dataclasses import replace

import pytest

from gpuyard.model.cells import Backend, Cell
from gpuyard.toolchain.host import HostToolchain
from gpuyard.toolchain.loading import SdkLibraries
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.stubs import is_real


def library(path, *needed, soname=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-nostdlib", f"-Wl,--no-as-needed,-soname,{soname or path.name}"]
    subprocess.run(["cc", *flags, *needed, "-o", path, "-xc", "/dev/null"], check=True)
    return path


@pytest.mark.slow
def test_a_walk_takes_what_is_linked_or_opened_and_nothing_of_the_machines(tmp_path):
    lib, real = tmp_path / "sdk/lib", tmp_path / "real/lib"
    machines = [library(lib / name) for name in ("libutil.so.1", "libcuda.so.1")]
    stub = library(lib / "stubs/libmath.so", soname="libmath.so.3")
    library(lib / "libjit-builtins.so.1.2", library(lib / "libdeep.so.1"))
    library(lib / "libunused.so.1")
    program = library(tmp_path / "app.so", library(lib / "libjit.so.1", stub, *machines))
    toolchain = Toolchain(
        Cell(Backend("cuda", "13.2"), ()),
        HostToolchain(tmp_path / "g++", "gcc", (12, 2), (2, 36)),
        root=lib.parent,
        library_dirs=(lib, real),
        real_libraries=real,
    )

    loaded = SdkLibraries(toolchain).with_dependencies([program])
    names = ("libjit.so.1", "libjit-builtins.so.1.2", "libdeep.so.1")
    expected = {"app.so": program, "libmath.so.3": real / "libmath.so.3"}
    assert loaded == expected | {name: lib / name for name in names}
    assert not is_real(loaded["libmath.so.3"])
    assert SdkLibraries(toolchain).soname("libjit.so") == "libjit.so.1"

    # Programs may start on a stub, until the real library is fetched.
    stub.with_name("libmath.so.3").symlink_to(stub)
    libraries = SdkLibraries(replace(toolchain, run_dirs=(stub.parent,)))
    assert not is_real(libraries.find("libmath.so.3"))
    fetched = library(real / "libmath.so.3")
    assert libraries.find("libmath.so.3") == fetched and is_real(fetched)
