"""Bundles of hand-made plans, which put the runner through cases without a build."""

import json
import os
import subprocess
import sys
import venv
from xml.etree import ElementTree

from gpuyard.checkout import Checkout
from gpuyard.testing.bundling import BundleContents
from gpuyard.testing.packing import write_bundle
from gpuyard.testing.pytest_scope import find_pytest_scope
from gpuyard.testing.runner.run import PLATFORM
from gpuyard.toolchain.programs import cmake_program


def shell_test(name, script, **properties):
    command = ["/bin/sh", "-c", script]
    return {
        "name": name,
        "command": command,
        "properties": properties,
        "machine_tool": True,
    }


def make_bundle(root, ctests=(), *, vendor="cuda", home=None, plan=None, **suite):
    """One suite, with the pytest tests in `root` if there are any."""
    pytests = find_pytest_scope(root, root)
    suite = {
        "name": "solver",
        "ctests": list(ctests),
        "hooks": [],
        "pytest_folder": pytests.folder,
        "pytest_arguments": pytests.arguments,
        "pytest_inputs": pytests.inputs,
        "library_path": [],
        "device_code": [],
        "libraries": [],
    } | suite
    plan = {
        "cell": f"{vendor}-cell",
        "vendor": vendor,
        "platform": PLATFORM,
        "prefix": str(root / "prefix"),
        "library_path": [],
        "python_path": [],
        "sanitizer": "",
        "ctest": str(cmake_program("ctest")),  # not packed, which saves a second
        "suites": [suite],
    } | (plan or {})
    contents = BundleContents({root: "repository"}, Checkout([root]))
    contents.add_tests(plan)
    path = root.parent / "my bündle.pyz"
    write_bundle(
        path,
        contents.relocate(plan, home or root.parent / "home"),
        contents.files,
        contents.links,
        contents.folders,
    )
    return path


class Run:
    """Runs a bundle. With `bare`, on a Python that has only its standard library."""

    def __init__(self, bundle, *flags, env=None, bare=False):
        self.junit = bundle.with_name("junit.xml")
        python = [sys.executable]
        if bare:
            venv.create(folder := bundle.with_name("bare"), symlinks=True)
            python = [folder / "bin" / "python", "-I"]
        quiet = {"CUDA_VISIBLE_DEVICES": ""} if "FAKE_GPUS" not in (env or {}) else {}
        own = {k: v for k, v in os.environ.items() if not k.endswith("_VISIBLE_DEVICES")}
        done = subprocess.run(
            [*python, bundle, "--json", "--junit", self.junit, *flags],
            env=own | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | quiet | (env or {}),
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert not done.stderr.startswith("Traceback"), done.stderr
        self.code, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def counts(self):
        return self.json["passed"], self.json["failed"], self.json["skipped"]

    @property
    def cases(self):
        return read_cases(self.junit)


def read_cases(junit):
    """By each test's name: "passed", or its status and reason."""
    cases = {}
    for case in ElementTree.parse(junit).iter("testcase"):
        notes = [f"{n.tag}: {n.get('message')}" for n in case if n.tag in ("failure", "skipped")]
        cases[case.get("name")] = notes[0] if notes else "passed"
    return cases
