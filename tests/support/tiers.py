"""The quick tier: which tests are in it, and the guard that keeps it quick.

A test is `quick` unless it is marked `sdk` or `slow`, or starts gpuyard through the `cli` fixture;
a cheap test of that last kind may be marked `quick` itself. In every run, a quick test finds only
failing stubs for compilers, and can download only from 127.0.0.1.
"""

import os
import socket
import tempfile
from pathlib import Path

import pytest

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "hipcc", "ar", "llvm-objcopy")
# It names itself, so that no pinned compiler is chosen in its place, but compiles nothing.
_STUB = """#!/bin/sh
[ "$2" = -dM ] && exec printf '#define __%s\\n' 'GNUC__ 12' 'GLIBC__ 2' 'GLIBC_MINOR__ 36'
echo 'a quick test has no compiler: mark it @pytest.mark.slow' >&2
exit 1
"""


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if not marks & {"sdk", "slow"} and "cli" not in item.fixturenames:
            item.add_marker("quick")


@pytest.hookimpl(wrapper=True)  # a fixture would not cover the fixtures of wider scope
def pytest_runtest_protocol(item):
    if not item.get_closest_marker("quick"):
        return (yield)
    with (
        tempfile.TemporaryDirectory() as stubs,
        socket.socket() as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in _COMPILERS:
            Path(stubs, name).write_text(_STUB)
            Path(stubs, name).chmod(0o755)
        patch.setenv("PATH", stubs, prepend=os.pathsep)
        for name in ("CC", "CXX", "http_proxy", "https_proxy", "no_proxy"):
            patch.delenv(name, raising=False)
        proxy.bind(("127.0.0.1", 0))  # it never listens, so it refuses every connection
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        patch.setenv("NO_PROXY", "127.0.0.1")
        return (yield)
