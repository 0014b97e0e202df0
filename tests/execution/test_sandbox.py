"""Builds with --sandbox, on the real bubblewrap."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from support.recipes import LOGIN, conan_server, header_recipe, origins
from support.shelf import shelf

from gpuyard.execution.sandbox import bubblewrap_request
from gpuyard.model.workspace import load_workspace
from gpuyard.store.store import Store

pytestmark = pytest.mark.sdk

PINNED = '[backend.cpu]\nhost_compiler = "gcc/14"\n'
HEAD = "cmake_minimum_required(VERSION 3.25)\nproject(app C)\n"
APP = HEAD + "add_executable(app main.c)\ninstall(TARGETS app)\n"
# It writes what a build step can do, as JSON.
SURVEY = """
    import json, os, socket, sys
    port, source, store, outside, external, report = sys.argv[1:]
    def can_write(folder):
        return os.access(folder, os.W_OK)
    with socket.socket() as client, open(report, "w") as file:
        json.dump({
            "network": client.connect_ex(("127.0.0.1", int(port))) == 0,
            "write sources": can_write(source),
            "write the store": can_write(store),
            "read headers": os.path.exists("/usr/include/stdio.h"),
            "read elsewhere": os.path.exists(outside),
            "read the external": os.path.exists(external),
            "write the external": can_write(external),
            "take jobs": can_write(os.environ["MAKEFLAGS"].partition("fifo:")[2]),
        }, file)
"""
ALLOWED = {"read the external", "take jobs"}


@pytest.fixture
def bubblewrap(repo, home):
    [prefix] = Store(home).fetch([bubblewrap_request(load_workspace(repo.root, required=False))])
    program = prefix / "bin/bwrap"
    trial = [program, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if subprocess.run(trial).returncode:
        pytest.skip("this machine forbids user namespaces")
    return program


@pytest.fixture
def survey(repo, home, tmp_path, bubblewrap):
    """Yields the survey's command without its last word, and the tables that it needs."""
    for name in ("outside", "external"):
        (tmp_path / name).mkdir()
    repo.write({"survey.py": SURVEY})
    with socket.create_server(("127.0.0.1", 0)) as server:
        words = [sys.executable, repo.root / "survey.py", server.getsockname()[1], repo.root]
        words += [home / "prefixes", tmp_path / "outside", tmp_path / "external"]
        yield " ".join(f'"{it}"' for it in words), f'[external.e]\npath = "{tmp_path}/external"\n'


def abilities(report):
    return {name for name, works in json.loads(report.read_text()).items() if works}


def test_a_package_is_built_again_to_the_same_bytes(repo, cli, survey, tmp_path):
    command, tables = survey
    (tmp_path / "disk").mkdir()
    (repo.root / "build").symlink_to(tmp_path / "disk")
    cmake = f"""
        add_custom_command(OUTPUT report COMMAND {command} report VERBATIM)
        add_custom_target(survey ALL DEPENDS report)
        install(FILES ${{CMAKE_BINARY_DIR}}/report DESTINATION .)
    """
    source = "#include <stdio.h>\nint main() { return puts(__FILE__) < 0; }"
    repo.write({"gpuyard.toml": PINNED + tables, "CMakeLists.txt": APP + cmake, "main.c": source})
    cli("fetch-sdks", "--only", "ccache")
    prefix = Path(cli("build", "cpu", "--json").json["prefix"])
    plain = (prefix / "bin/app").read_bytes()
    assert abilities(prefix / "report") == json.loads((prefix / "report").read_text()).keys()

    [cell] = cli("build", "cpu", "--sandbox", "--json").json["cells"]
    assert "sandbox" in cell["packages"][0]["reason"]
    assert (cell["cache"]["hits"], cell["cache"]["misses"]) == (1, 0)
    assert abilities(prefix / "report") == ALLOWED
    assert "0 built" in cli("build", "cpu", "--sandbox", "--offline").stdout

    repo.write({"main.c": f"{source}\n// {tmp_path}"})
    [cell] = cli("build", "cpu", "--sandbox", "--offline", "--json").json["cells"]
    assert cell["cache"]["misses"] == 1 and (prefix / "bin/app").read_bytes() == plain

    repo.write({"CMakeLists.txt": APP + "file(WRITE ${CMAKE_SOURCE_DIR}/made.h x)"})
    assert "it ran in the sandbox" in cli("build", "cpu", "--sandbox", code=5).stderr
    assert not (repo.root / "made.h").exists()


def test_of_a_programs_prefix_only_what_runs_is_shown(repo, cli, bubblewrap, tmp_path):
    shown = ["bin/tool", "lib/libz.so.1"]
    hidden = ["include/z.h", "lib/libz.a", "lib64/cmake/z/z-config.cmake", "lib/pkgconfig/z.pc"]
    for name in shown + hidden:
        (file := tmp_path / "tools" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{name}\n")
    cmake = f"""
        execute_process(COMMAND cat {" ".join(shown + hidden)} WORKING_DIRECTORY {tmp_path}/tools
                        OUTPUT_FILE ${{CMAKE_BINARY_DIR}}/read)
        install(FILES ${{CMAKE_BINARY_DIR}}/read DESTINATION .)
    """
    repo.write({"gpuyard.toml": PINNED, "CMakeLists.txt": HEAD + cmake})
    env = {"PATH": f"{os.environ['PATH']}:{tmp_path}/tools/bin"}
    prefix = cli("build", "cpu", "--sandbox", "--json", env=env).json["prefix"]
    assert Path(prefix, "read").read_text().split() == shown


def test_a_recipe_is_built_again_inside(repo, cli, survey):
    command, tables = survey
    recipe = f"""
        from conan import ConanFile

        class Recipe(ConanFile):
            name, version = "surveyor", "1.0"

            def package(self):
                self.run('{command} report', cwd=self.package_folder)
    """
    config = f'{PINNED}needs = ["surveyor"]\n{tables}'
    repo.write({"gpuyard.toml": config, "third_party/surveyor/conanfile.py": recipe})
    report = Path(cli("build", "cpu", "--json").json["prefix"], "report")
    assert "network" in abilities(report)
    repo.write({"gpuyard.toml": f"{config}[build]\nsandbox = true"})
    assert origins(cli("build", "cpu", "--json")) == {"surveyor": "built"}
    assert abilities(report) == ALLOWED


def test_conan_reaches_its_remote_only_before_and_after_it_builds(repo, cli, bubblewrap, tmp_path):
    (record := tmp_path / "built").touch()  # a recipe that sees this file writes to it
    unique = f'version = "1.0"  # {time.time()}'
    (far,), (whole,) = (header_recipe(name, unique).values() for name in ("far", "whole"))
    repo.write({"upstream/conanfile.py": far, "conanfile.py": whole})
    env = LOGIN | {"TMPDIR": str(tmp_path)}
    with conan_server(tmp_path / "server") as url:
        for words in (f"remote add team {url}", "export upstream -nr", "upload far/1.0 -r team"):
            argv = [sys.executable, "-m", "conans.conan", *words.split()]
            author = os.environ | LOGIN | {"CONAN_HOME": str(tmp_path / "author")}
            subprocess.run(argv, cwd=repo.root, env=author, check=True)
        remote = f'[conan]\nremote = "{url}"\ndefault_remote = false\n'
        repo.write({"gpuyard.toml": f'{PINNED}needs = ["far/1.0"]\n{remote}'})
        cli("publish", "cpu", "--sandbox", "--no-cache", env=env)
    sent = (tmp_path / "server/data").rglob("conan_package.tgz")
    assert {file.relative_to(tmp_path).parts[2] for file in sent} == {"far", "whole"}
    assert "far/1.0" in (repo.root / "conan.lock").read_text() and not record.read_text()


def test_a_wheels_back_end_runs_inside(repo, cli, survey):
    command, tables = survey
    setup = f"""
        import subprocess, sys, tempfile
        from setuptools import Extension, setup
        report = tempfile.mkdtemp() + "/report"
        subprocess.run(f'{command} {{report}}', shell=True, check=True)
        setup(name="ext", version="1", ext_modules=[Extension("ext", ["ext.c"])],
              long_description=open(report).read())
    """
    source = "#include <Python.h>\nvoid* PyInit_ext() { return PyErr_NoMemory(); }"
    config = f'{PINNED}{tables}[package.ext]\npath = "."'
    repo.write({"gpuyard.toml": config, "setup.py": setup, "ext.c": source})
    cli("wheel", "cpu", "--sandbox")
    with zipfile.ZipFile(next(repo.root.glob("dist/*/*.whl"))) as wheel:
        report = wheel.read(next(it for it in wheel.namelist() if it.endswith("/METADATA")))
    found = json.loads(report[report.index(b"{") :])
    assert {name for name in found if found[name]} == ALLOWED


def test_the_shared_cache_is_reached_from_inside(repo, cli, bubblewrap, tmp_path):
    source = f"int main() {{}}\n// {tmp_path} {time.time()}"
    repo.write({"gpuyard.toml": PINNED, "CMakeLists.txt": APP, "main.c": source})
    with shelf() as server:
        env = {"GPUYARD_CACHE_REMOTE": f"http://me:secret@{server.address}/team", "no_proxy": "*"}
        assert "warning" not in cli("build", "cpu", "--sandbox", env=env).stderr
    assert server.entries and all(path.startswith("/team/") for path in server.entries)
    assert {request["Host"] for request in server.requests} == {server.address}
    assert all(request["Authorization"] for request in server.requests)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_build_that_is_ended(repo, bubblewrap, ending):
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(app NONE)
        execute_process(COMMAND setsid sh -c "trap '' TERM; mkfifo held; sleep 120 > held")
    """
    repo.write({"gpuyard.toml": PINNED, "CMakeLists.txt": lists})
    held = repo.root / "build/cpu-release/held"
    argv = [sys.executable, "-m", "gpuyard", "build", "cpu", "--sandbox", "--no-cache"]
    with subprocess.Popen(
        argv,
        cwd=repo.root,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as build:
        while not held.exists():
            assert build.poll() is None, build.stderr.read()
            time.sleep(0.05)
        with held.open() as pipe:  # it is at its end once no process has it open
            build.send_signal(ending)
            assert select.select([pipe], [], [], 60)[0]
        assert "Traceback" not in build.stderr.read() and build.wait()


def test_without_user_namespaces_only_the_sandbox_fails(repo, bubblewrap):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(app NONE)"
    repo.write({"gpuyard.toml": PINNED, "CMakeLists.txt": lists})
    argv = [bubblewrap, "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    argv += [sys.executable, "-m", "gpuyard", "build", "cpu", "--no-cache"]
    refused = subprocess.run([*argv, "--sandbox"], cwd=repo.root, capture_output=True, text=True)
    assert refused.returncode == 4
    assert "forbids the sandbox" in refused.stderr and "sysctl" in refused.stderr
    subprocess.run(argv, cwd=repo.root, check=True, capture_output=True)
