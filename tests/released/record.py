"""Write this directory's data with a release: `python -m released.record RELEASE/.venv/bin/python`.

Run it in tests/, with the checkout's own Python. The data now here is from commit 03fd2e5.
"""

import io
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from released.scenarios import PROJECT, SCENARIOS, Checkout

DATA = Path(__file__).with_name("data")
_ARCHIVES = """
import json
from gpuyard.build.downloads import default_downloads
from gpuyard.model.workspace import load_workspace
from released.needs import BACKENDS, archives
print(json.dumps({b: archives(b, load_workspace, default_downloads) for b in BACKENDS}, indent=1))
"""
_ENVIRONMENT = "import sys, pathlib, gpuyard; print(pathlib.Path(gpuyard.__file__).parent, sys.prefix, sys.base_prefix)"  # noqa: E501


def record_workspace(python, directory):
    """Save a store, a lock file, a build directory and a bundle, with placeholders for paths."""
    checkout = Checkout(python, directory)
    checkout.write(PROJECT)
    checkout.lock_sdks()
    checkout.env["GPUYARD_MIRROR_ARCHIVES"] = mirror = checkout.mirror()
    for line in ("fetch-sdks", "test cpu", "bundle cpu --output tests.pyz", "build cpu"):
        checkout.gpuyard(line)
    shutil.rmtree(mirror)
    paths = [str(directory), *checkout.start("-c", _ENVIRONMENT).stdout.split()]
    places = dict(zip(paths, ("@TOP@", "@SOURCE@", "@VENV@", "@PYTHON@"), strict=True))
    with tarfile.open(DATA / "workspace.tar.xz", "w:xz") as tar:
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


def main(python):
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary)
        record_workspace(python, top / "workspace")
        listed = Checkout(python, top).start("-c", _ARCHIVES, PYTHONPATH=DATA.parents[1]).stdout
        (DATA / "archives.json").write_text(json.dumps(json.loads(listed), indent=1) + "\n")
        for scenario in SCENARIOS:
            lines = set(scenario(Checkout(python, top / scenario.__name__)))
            # A typed line implies the one that only names the field.
            lines -= {line.rpartition(" is ")[0] for line in lines}
            lines = {line for line in lines if "GPUYARD_EXPORTED_CXX" not in line}  # internal
            (DATA / f"{scenario.__name__}.txt").write_text("\n".join(sorted(lines)) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
