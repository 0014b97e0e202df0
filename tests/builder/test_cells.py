"""Whole builds with the real CMake, Ninja and host compiler."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.projects import library

TWO_PACKAGES = {
    "gpuyard.toml": '[package.top]\nneeds = ["base"]\n[package.base]',
    **library("base", cmake="install(DIRECTORY include/ DESTINATION include)"),
    "packages/base/include/base.h": "#define VALUE 1\nint base();",
    **library(
        "top",
        source='#include <base.h>\nextern "C" int top() { return base() + VALUE; }',
        cmake="find_package(base REQUIRED)\ntarget_link_libraries(top PRIVATE base)",
    ),
}


def build(cli, *args, **options):
    """The prefix, and the packages that had work to do."""
    [cell] = cli("build", "cpu", "--json", *args, **options).json["cells"]
    return Path(cell["prefix"]), {p["name"] for p in cell["packages"] if not p["up_to_date"]}


def call(library_path, function):
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1])[sys.argv[2]]())"
    return int(subprocess.check_output([sys.executable, "-c", code, library_path, function]))


def test_a_change_rebuilds_exactly_what_it_reaches(repo, cli):
    repo.write(TWO_PACKAGES)
    prefix, built = build(cli)
    assert (built, call(prefix / "lib/libtop.so", "top")) == ({"base", "top"}, 2)

    shutil.rmtree(prefix.parent / "logs")
    assert build(cli)[1] == set()
    assert not (prefix.parent / "logs").exists(), "no command may run"

    # A header that its own package only installs, with a time older than the objects.
    header = repo.root / "packages/base/include/base.h"
    before = header.stat().st_mtime_ns
    header.write_text("#define VALUE 5\nint base();")
    os.utime(header, ns=(before + 1000, before + 1000))
    assert build(cli)[1] == {"base", "top"}
    assert call(prefix / "lib/libtop.so", "top") == 6

    with (repo.root / "packages/top/CMakeLists.txt").open("a") as cmake:
        cmake.write("\ntarget_compile_definitions(top PRIVATE CHANGED)")
    assert build(cli)[1] == {"top"}

    (prefix / "lib/libtop.so").unlink()
    assert build(cli)[1] == {"top"}
    assert call(prefix / "lib/libtop.so", "top") == 6


def test_the_prefix_holds_only_what_is_still_installed(repo, cli):
    repo.write(TWO_PACKAGES | {"packages/base/include/old.h": ""})
    prefix, _ = build(cli)
    assert (prefix / "include/old.h").exists()
    (repo.root / "packages/base/include/old.h").unlink()
    repo.write({"gpuyard.toml": "[package.base]"})
    build(cli)
    assert not (prefix / "include/old.h").exists()
    assert sorted(path.name for path in prefix.glob("lib/*.so")) == ["libbase.so"]


def test_nothing_is_installed_outside_the_prefix(repo, cli, tmp_path):
    cmake = f'install(FILES a.cpp DESTINATION "{tmp_path}/elsewhere")'
    repo.write({"gpuyard.toml": "[package.a]", **library("a", cmake=cmake)})
    assert "elsewhere/a.cpp is outside the prefix" in cli("build", "cpu").stderr
    assert not (tmp_path / "elsewhere").exists()


def test_options_arrive_as_text_and_leave_when_removed(repo, cli):
    text = 'a "b" ${c} ]] ]=] \\ #'
    cmake = 'file(WRITE ${CMAKE_BINARY_DIR}/seen "${TEXT}|${FLAG}|${CMAKE_BUILD_TYPE}")'
    options = f"options = {{ TEXT = {json.dumps(text)}, FLAG = true }}"
    repo.write({"gpuyard.toml": f"[package.a]\n{options}", **library("a", cmake=cmake)})
    seen = build(cli, "--build-type", "debug")[0].parent / "packages/a/seen"
    assert seen.read_text() == f"{text}|ON|Debug"
    repo.write({"gpuyard.toml": "[package.a]"})
    build(cli, "--build-type", "debug")
    assert seen.read_text() == "||Debug"


def test_a_glob_that_cmake_rechecks_still_sees_a_new_file(repo, cli):
    cmake = "file(GLOB more CONFIGURE_DEPENDS more/*.cpp)\ntarget_sources(a PRIVATE ${more})"
    repo.write({"gpuyard.toml": "[package.a]", **library("a", cmake=cmake)})
    build(cli)
    repo.write({"packages/a/more/new.cpp": 'extern "C" int added() { return 7; }'})
    prefix, _ = build(cli)
    assert ctypes.CDLL(str(prefix / "lib/liba.so")).added() == 7


def test_a_failure_stops_only_its_dependents(repo, cli):
    repo.write(TWO_PACKAGES | library("other") | {"packages/base/base.cpp": "not C++"})
    repo.write({"gpuyard.toml": TWO_PACKAGES["gpuyard.toml"] + "\n[package.other]"})
    result = cli("build", "cpu", "--json", code=5)
    assert result.stdout == ""
    assert all(
        part in result.stderr for part in ("base.cpp", " -c ", "logs/base.log", "failed: top")
    )
    assert [path.name for path in repo.root.glob("build/*/prefix/lib/*.so")] == ["libother.so"]


def test_one_package_is_built_with_what_it_needs(repo, cli):
    repo.write(TWO_PACKAGES)
    assert 'did you mean "base"' in cli("build", "cpu", "--package", "bsae", code=2).stderr
    assert build(cli, "--package", "base")[1] == {"base"}


def test_shared_compiler_detection_builds_the_same_bytes(repo, cli):
    repo.write({"gpuyard.toml": "[package.a]", **library("a")})
    shared = (build(cli)[0] / "lib/liba.so").read_bytes()
    shutil.rmtree(repo.root / "build")
    assert (build(cli, "--no-cache")[0] / "lib/liba.so").read_bytes() == shared


@pytest.mark.parametrize("jobs", [1, 3])
def test_all_packages_and_cells_share_one_job_limit(repo, cli, jobs):
    naps = """
        cmake_minimum_required(VERSION 3.25)
        project(naps NONE)
        foreach(n 1 2)
          add_custom_command(OUTPUT nap${n} COMMAND sh ${CMAKE_SOURCE_DIR}/nap.sh nap${n})
          add_custom_target(run${n} ALL DEPENDS nap${n})
        endforeach()
    """
    repo.write(
        {
            "gpuyard.toml": '[backend.cpu]\nbuild_types = ["Release", "Debug"]\n'
            '[package]\na.path = "naps"\nb.path = "naps"\n[build]\npass_env = ["EVENTS"]',
            "naps/CMakeLists.txt": naps,
            "naps/nap.sh": 'echo 1 >>"$EVENTS"; sleep 0.2; echo -1 >>"$EVENTS"; touch $1',
        }
    )
    events = repo.root / "events"
    cli("build", "cpu", "--jobs", jobs, "--trace", "trace.json", env={"EVENTS": events})
    changes = list(map(int, events.read_text().split()))
    most = max(sum(changes[:end]) for end in range(len(changes)))
    assert len(changes) == 16
    assert min(jobs, 2) <= most <= jobs
    trace = json.loads((repo.root / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"].endswith(("nap1", "nap2")) for event in trace) == 8


@pytest.mark.skipif(not shutil.which("make"), reason="GNU Make is not installed")
def test_a_package_may_run_make(repo, cli):
    cmake = "add_custom_target(legacy ALL COMMAND make -f ${CMAKE_SOURCE_DIR}/Makefile)"
    repo.write({"gpuyard.toml": "[package.a]", **library("a", cmake=cmake)})
    (repo.root / "packages/a/Makefile").write_text("made:\n\ttouch made\n")
    assert (build(cli)[0].parent / "packages/a/made").exists()


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_every_compiler_and_frees_the_cell(repo, cli, number):
    pid_file, launcher = repo.root / "pid", repo.root / "stubborn"
    # A compiler's child that ignores the polite signals.
    child = 'sh -c \'trap "" TERM INT; echo $$ >"$PID_FILE"; exec sleep 60\' & wait'
    repo.write({"stubborn": f'#!/bin/sh\n[ -z "$PID_FILE" ] && exec "$@"\n{child}'})
    launcher.chmod(0o755)
    options = f'options.CMAKE_CXX_COMPILER_LAUNCHER = "{launcher}"'
    repo.write({"gpuyard.toml": f"[package.a]\n{options}\n[build]\npass_env = ['PID_FILE']"})
    repo.write(library("a"))
    process = subprocess.Popen(
        [sys.executable, "-m", "gpuyard", "build", "cpu"],
        cwd=repo.root,
        env=os.environ | {"PID_FILE": str(pid_file)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not (pid_file.exists() and pid_file.read_text()):
        time.sleep(0.05)
    process.send_signal(number)
    _, stderr = process.communicate(timeout=50)
    assert process.returncode == 128 + number, stderr
    assert "interrupted" in stderr and "Traceback" not in stderr
    assert not is_running(int(pid_file.read_text()))
    assert build(cli)[1] == {"a"}


@pytest.mark.slow
def test_two_builds_of_one_cell_take_turns(repo):
    repo.write(TWO_PACKAGES)
    argv = [sys.executable, "-m", "gpuyard", "build", "cpu", "--json"]
    both = [subprocess.Popen(argv, cwd=repo.root, stdout=subprocess.PIPE) for _ in range(2)]
    cells = [json.loads(process.communicate()[0])["cells"][0] for process in both]
    assert sorted(cell["packages"][0]["up_to_date"] for cell in cells) == [False, True]


def test_an_sdk_may_need_the_newer_libstdcxx_that_it_brings(repo, cli):
    repo.write(
        {
            "sdk/lib/runtime.c": "int newer() { return 42; }",
            "sdk/lib/v.c": "int newer(); int vendor() { return newer(); }",
            "gpuyard.toml": '[package.a]\npath = "a"\nlibs = ["my-sdk"]\n'
            '[[sdk]]\nname = "my-sdk"\nversion = "1"\npath = "sdk"',
            "a/main.cpp": 'extern "C" int vendor();\nint main() { return vendor(); }',
            "a/CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.25)
                project(a CXX)
                find_library(VENDOR vendor REQUIRED)
                add_executable(a main.cpp)
                target_link_libraries(a -Wl,--no-as-needed ${VENDOR})
                install(TARGETS a)
            """,
        }
    )
    for name, *inputs in [
        ("libstdc++.so.6", "runtime.c"),
        ("libvendor.so", "v.c", "libstdc++.so.6"),
    ]:
        argv = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name, *inputs]
        subprocess.run(argv, cwd=repo.root / "sdk/lib", check=True)
    assert subprocess.call([build(cli)[0] / "bin/a"]) == 42


@pytest.mark.parametrize(
    "cmake",
    [
        "find_package(my-sdk REQUIRED)\ntarget_link_libraries(a PRIVATE my-sdk::my-sdk)",
        "find_path(H vendor.h REQUIRED)\nfind_library(L vendor REQUIRED)\n"
        "target_include_directories(a PRIVATE ${H})\ntarget_link_libraries(a PRIVATE ${L})",
    ],
    ids=["target", "find_library"],
)
def test_an_sdk_named_in_libs_is_found_by_cmake(repo, cli, cmake):
    repo.write(
        {
            "sdk/include/vendor.h": 'extern "C" int vendor();',
            "sdk/lib/v.c": "int vendor() { return 42; }",
        }
    )
    compile_sdk = ["cc", "-shared", "-Wl,-soname,libvendor.so.3", "-o", "libvendor.so.3", "v.c"]
    subprocess.run(compile_sdk, cwd=repo.root / "sdk/lib", check=True)
    repo.write(
        {
            "gpuyard.toml": '[package.a]\nlibs = ["my-sdk"]\n'
            '[[sdk]]\nname = "my-sdk"\nversion = "1"\npath = "sdk"',
            **library(
                "a",
                source='#include <vendor.h>\nextern "C" int a() { return vendor(); }',
                cmake=cmake,
            ),
        }
    )
    assert call(build(cli)[0] / "lib/liba.so", "a") == 42
