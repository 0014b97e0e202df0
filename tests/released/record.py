"""Record what a release wrote and offers. Run it in tests/, with the checkout's own Python.

    python -m released.record RELEASE/.venv/bin/python NAME [SCENARIO]...

It writes workspace-NAME.tar.xz, and a list for each scenario named. The lists are from 03fd2e5.
"""

import io
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from released.scenarios import PROJECT, SCENARIOS, Checkout

DATA = Path(__file__).with_name("data")
_ENVIRONMENT = "import sys, pathlib, gpuyard; print(pathlib.Path(gpuyard.__file__).parent, sys.prefix, sys.base_prefix)"  # noqa: E501


def forward_cmake(folder):
    """Write a `cmake` package of scripts that start the real programs.

    A bundle carries ctest, which is too large to commit, and not ours.
    """
    (folder / "cmake/data/bin").mkdir(parents=True)
    (folder / "cmake/__init__.py").touch()
    for name in ("cmake", "ctest"):
        script = folder / "cmake/data/bin" / name
        script.write_text(f'#!/bin/sh\nexec "$REAL_CMAKE_BIN/{name}" "$@"\n')
        script.chmod(0o755)
    return folder


def record_workspace(python, directory, output):
    """Save a store, a lock file, a build directory and a bundle, with placeholders for paths."""
    checkout = Checkout(python, directory)
    checkout.write(PROJECT)
    checkout.lock_sdks()
    real_cmake = checkout.start("-c", "import cmake; print(cmake.CMAKE_BIN_DIR)").stdout.strip()
    checkout.env["GPUYARD_MIRROR_ARCHIVES"] = mirror = checkout.mirror()
    tools = forward_cmake(directory / "tools")
    checkout.env |= {"PYTHONPATH": tools, "REAL_CMAKE_BIN": real_cmake}
    for line in ("fetch-sdks", "test cpu", "bundle cpu --output tests.pyz", "build cpu"):
        checkout.gpuyard(line)
    shutil.rmtree(mirror)
    shutil.rmtree(tools)
    paths = [str(directory), *checkout.start("-c", _ENVIRONMENT).stdout.split()]
    places = dict(zip(paths, ("@TOP@", "@SOURCE@", "@VENV@", "@PYTHON@"), strict=True))
    with tarfile.open(output, "w:xz") as tar:
        for path in sorted(directory.rglob("*")):
            member = tar.gettarinfo(path, path.relative_to(directory))
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            member.mtime -= 10 * 365 * 86400  # in the past by any clock
            content = original = path.read_bytes() if member.isfile() else b""
            for old, new in places.items():
                content = content.replace(os.fsencode(old), new.encode())
                member.linkname = member.linkname.replace(old, new)
            # A binary cannot be given paths of another length.
            movable = content == original or b"\0" not in content
            if movable and not re.search(r"CompilerId|\.yaml$|\.log$", member.name):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def main(python, name, *scenarios):
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary)
        record_workspace(python, top / "workspace", DATA / f"workspace-{name}.tar.xz")
        for scenario in (each for each in SCENARIOS if each.__name__ in scenarios):
            lines = set(scenario(Checkout(python, top / scenario.__name__)))
            # A typed line implies the one that only names the field.
            lines -= {line.rpartition(" is ")[0] for line in lines}
            (DATA / f"{scenario.__name__}.txt").write_text("\n".join(sorted(lines)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
