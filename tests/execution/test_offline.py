"""--offline closes the network to every command of a build."""

import socket
import subprocess
import sys

import pytest
from support.file_server import server  # noqa: F401

from gpuyard.offline import network_closer

CONFIG = {"gpuyard.toml": '[backend.cpu]\n[package.app]\npath = "."\n'}
START = "cmake_minimum_required(VERSION 3.25)\nproject(app NONE)\n"


@pytest.mark.parametrize(
    ("family", "kind", "works"),
    [
        (socket.AF_INET, socket.SOCK_STREAM, False),
        (socket.AF_INET, socket.SOCK_DGRAM, False),
        (socket.AF_INET6, socket.SOCK_STREAM, False),
        (socket.AF_UNIX, socket.SOCK_STREAM, True),
    ],
)
def test_a_grandchild_can_make_only_local_sockets(family, kind, works):
    script = f"import _socket; _socket.socket({int(family)}, {int(kind)})"
    argv = ["sh", "-c", '"$@"; exit', "-", sys.executable, "-S", "-c", script]
    done = subprocess.run(argv, preexec_fn=network_closer(), capture_output=True, text=True)
    assert (done.returncode == 0, "Network is down" in done.stderr) == (works, not works)


@pytest.mark.parametrize(
    "cmake",
    [
        "include(FetchContent)\nFetchContent_Declare(x URL {url})\nFetchContent_MakeAvailable(x)",
        "add_custom_target(x ALL COMMAND {python} ${{CMAKE_SOURCE_DIR}}/get.py {url})",
    ],
    ids=["FetchContent", "a script that ignores proxies"],
)
def test_a_build_that_downloads_fails_and_says_how_to_pin(cli, repo, server, cmake):  # noqa: F811
    text = cmake.format(url=server.serve("/x.tar", b"x"), python=sys.executable)
    script = """
        import sys, urllib.request
        sys.excepthook = lambda kind, error, _: print(error)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1])
    """
    repo.write(CONFIG | {"CMakeLists.txt": START + text, "get.py": script})
    failure = cli("build", "cpu", env={"GPUYARD_OFFLINE": 1}, code=5).stderr
    assert "hint: the network is off" in failure
    assert "gpuyard lock --sources" in failure
    assert not server.requests


@pytest.mark.sdk
def test_only_a_running_test_keeps_the_network(cli, repo, server):  # noqa: F811
    url = server.serve("/", b"x")
    text = """
        enable_language(C)
        add_library(one one.c)
        enable_testing()
        set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_SOURCE_DIR}/discover.cmake)
        add_test(NAME t COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/test.cmake)
    """
    scripts = {f"{it}.cmake": f"file(DOWNLOAD {url}{it})" for it in ("discover", "test")}
    repo.write(CONFIG | scripts | {"CMakeLists.txt": START + text, "one.c": f"int one; // {url}"})
    cli("fetch-sdks", "--only", "ccache")
    tested = cli("test", "cpu", "--offline", env={"GPUYARD_CACHE_REMOTE": f"{url}cache"})
    assert "remote cache" not in tested.stderr
    assert [path for path, _ in server.requests] == ["/test"]
