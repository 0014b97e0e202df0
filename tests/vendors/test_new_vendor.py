"""A vendor is one folder and one line: add `toy/` to a copy of gpuyard, and use it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.archives import Program, archive, sha256

import gpuyard
from gpuyard.cache.tools import tool_requests
from gpuyard.model.workspace import load_workspace
from gpuyard.store.store import Store

DRIVER = Program(b"""#!/bin/sh
for word; do
  shift
  case $word in --toy=*) word="-DTOY_ARCHS=\\"${word#--toy=}\\"" ;; esac
  set -- "$@" "$word"
done
exec "$TOY_HOST" -isystem "${0%/bin/*}/include" "$@"
""")
KERNEL = b'[[gnu::used, gnu::section(".toy_fatbin")]] static const char code[] = "TOY:" TOY_ARCHS;'
SDK = {
    "cc": {"bin/toy++": DRIVER, "include/toy.h": KERNEL},
    "math": {"include/toymath.h": b"inline int zero() { return 0; }"},
}
PROJECT = {
    "app/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(app CXX)
        if(NOT TOY_ARCHS STREQUAL "toy1;toy2")
          message(FATAL_ERROR "TOY_ARCHS is ${TOY_ARCHS}")
        endif()
        add_executable(app app.cpp)
        install(TARGETS app)
        enable_testing()
        add_test(NAME on-the-gpu COMMAND app)
        set_tests_properties(on-the-gpu PROPERTIES LABELS gpu)
    """,
    "app/app.cpp": """
        #include <cstdlib>
        #include <toy.h>
        #include <toymath.h>
        int main() { return std::getenv("TOY_SELECTED") ? zero() : 1; }
    """,
}


def add_toy_vendor(folder):
    copy = shutil.copytree(Path(gpuyard.__file__).parent, folder / "gpuyard")
    shutil.copytree(Path(__file__).with_name("toy"), copy / "vendors/toy")
    table = copy / "vendors/__init__.py"
    table.write_text(table.read_text().replace("NAMES = (", 'NAMES = ("toy", '))
    return {"PYTHONPATH": folder}


@pytest.mark.slow
def test_mypy_passes_a_whole_vendor_and_finds_each_mistake(tmp_path):
    add_toy_vendor(tmp_path)
    mistakes = {
        "whole": ("toolkit", "", ""),
        "misspelt": (
            "toolkit",
            "\n\nVENDOR",
            "    @override\n    def limits(self) -> None: ...\nVENDOR",
        ),
        "mistyped": ("toolkit", "components: Sequence[str]", "components: str"),
        "unmarked": ("toolkit", "    @override\n", ""),
        "unknown_setting": ("toolkit", "Toy()", 'Toy(drivers=("toy++",))'),
        "incomplete": ("archs", "def compiler_flags", "def flags"),
        "wrong_constant": ("binary", 'b"toy_register"', '"toy_register"'),
    }
    folder = tmp_path / "gpuyard/vendors"
    for name, (part, old, new) in mistakes.items():
        for file in shutil.copytree(folder / "toy", folder / name).glob("*.py"):
            text = file.read_text().replace("vendors.toy", f"vendors.{name}")
            file.write_text(text.replace(old, new) if file.stem == part else text)
    config = Path(__file__).parents[2] / "pyproject.toml"
    command = [sys.executable, "-m", "mypy", f"--config-file={config}", "--cache-dir=/dev/null"]
    command += [f"gpuyard/vendors/{name}" for name in mistakes]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    failed = set(re.findall(r"^gpuyard/vendors/(\w+)/.*: error:", output, re.MULTILINE))
    assert failed == set(mistakes) - {"whole"}, output


@pytest.mark.sdk  # for ccache
def test_a_new_vendor_is_fetched_built_audited_and_bundled(cli, repo, home, tmp_path):
    env = add_toy_vendor(tmp_path / "source") | {"GPUYARD_HOME": tmp_path / "store"}
    workspace = load_workspace(repo.write({"gpuyard.toml": ""}))
    for prefix in Store(home).fetch(tool_requests(workspace, workspace.backend("cuda-13.2"))):
        shutil.copytree(prefix, tmp_path / "store" / prefix.relative_to(home), symlinks=True)
    config = '[backend."toy-1.0"]\narchs = "toy2 toy1"\n'
    config += '[package.app]\npath = "app"\nlibs = ["toymath"]\n'
    for component, files in SDK.items():
        data = archive("tar.gz", files)
        (repo.root / f"{component}.tar.gz").write_bytes(data)
        config += f'[[sdk]]\nname = "toy"\nversion = "1.0"\ncomponent = "{component}"\n'
        config += f'path = "{component}.tar.gz"\nsha256 = "{sha256(data)}"\n'
    repo.write({"gpuyard.toml": config, **PROJECT})

    cli("build", "toy-1.0", env=env)
    cli("clean", env=env)
    built = cli("build", "toy-1.0", "--json", env=env).json
    cache = built["cells"][0]["cache"]
    assert (cache["hits"], cache["misses"]) == (1, 0)
    [artifact] = built["artifacts"]
    assert artifact["archs"] == ["toy1", "toy2"]
    cli("audit", artifact["path"], "--gpu", "toy2", env=env)
    refused = cli("audit", artifact["path"], "--gpu", "toy3", env=env, code=1)
    assert "it holds toy1, toy2: it has no code for toy3" in refused.stdout

    bundle = tmp_path / "toy.pyz"
    cli("bundle", "toy-1.0", "--output", bundle, env=env)

    def run(**variables):
        command = [sys.executable, "-I", "-S", bundle, "--json"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )

    assert json.loads(run(TOY_GPU="toy2").stdout)["passed"] == 1
    assert json.loads(run().stdout)["skipped"] == 1
    assert "it has no code for toy3" in run(TOY_GPU="toy3").stderr
