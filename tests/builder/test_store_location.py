"""A GPUYARD_HOME that is read-only, or whose name the locale cannot encode."""

import os
import subprocess
import sys

from support.projects import library

FILES = {"gpuyard.toml": "", **library("a", folder=".")}
# Permissions bind root only once it has given up this capability.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def test_a_read_only_store_builds_the_cells_that_it_knows(repo, cli, home):
    def build(*flags):
        command = [*UNPRIVILEGED, sys.executable, "-m", "gpuyard", "build", "cpu", *flags]
        return subprocess.run(command, cwd=repo.root, capture_output=True, text=True)

    repo.write(FILES)
    cli("env", "cpu")
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    known, new = build(), build("--build-type=Debug")
    subprocess.run(["chmod", "-R", "u+w", home], check=True)
    assert (known.returncode, "lib/liba.so" in known.stdout) == (0, True), known.stderr
    assert (new.returncode, "cannot write to the store" in new.stderr) == (3, True), new.stderr


def test_a_path_that_the_locale_cannot_encode_is_refused(repo, cli, tmp_path):
    repo.write(FILES)
    home = tmp_path / os.fsdecode(b"h\xf6me")
    assert "cannot be encoded" in cli("build", "cpu", env={"GPUYARD_HOME": home}, code=4).stderr
