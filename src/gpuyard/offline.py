"""Keep a command, and all that it starts, off the network.

A seccomp filter lets it make only local sockets. That needs no root and no namespace, and no
descendant can lift it. Loopback is closed too, since a proxy may listen there.
"""

import ctypes
import errno
import os
import re
import socket
import struct
from collections.abc import Callable
from functools import cache

from gpuyard.errors import ToolchainError

HINT = (
    "the network is off (--offline): if the build downloads something, run "
    "`gpuyard lock --sources` online, which pins it and puts it in the store"
)
# curl gives up at once on a malformed proxy, and quotes it. Otherwise CMake retries for 85 s.
_NO_PROXY = "gpuyard is offline: see gpuyard lock --sources"
ENV = {"http_proxy": _NO_PROXY, "https_proxy": _NO_PROXY, "no_proxy": "", "NO_PROXY": ""}

# By processor: the kernel's name for its calling convention, and the number of `socket`.
_NATIVE = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_SOCKET_CALLS_32_BIT = (102, 359, 281)  # i386's socketcall and socket, and ARM's socket
_IO_URING_SETUP = 425  # a ring makes sockets with no system call
_X32_BIT = 0x40000000

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_CALL, _CONVENTION, _FIRST_ARGUMENT = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2

Instruction = tuple[int, int, int, int]  # the code, how far to jump if true and if false, a value


def blame(output: str) -> str:
    """Return a hint for a command that failed without the network, unless a compiler did."""
    return "" if re.search(r"^FAILED: .*\.o\b", output, re.MULTILINE) else HINT


@cache
def network_closer() -> Callable[[], None]:
    """Return the function that a child calls between fork and exec."""
    if (machine := os.uname().machine) not in _NATIVE:
        raise ToolchainError(
            f"--offline cannot close the network on {machine}", "build without --offline"
        )
    program = _program(*_NATIVE[machine])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in program))
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_ulong]

    def close() -> None:
        header = struct.pack("HP", len(program), ctypes.addressof(code))
        prctl(_PR_SET_NO_NEW_PRIVS, 1, None, 0, 0)
        if prctl(_PR_SET_SECCOMP, _MODE_FILTER, header, 0, 0):
            os.write(2, b"--offline needs seccomp filters, which this kernel or emulator refuses\n")
            os._exit(ToolchainError.exit_code)

    return close


def _program(convention: int, socket_call: int) -> list[Instruction]:
    refuse = _FAIL | errno.ENETDOWN
    foreign = [it for call in _SOCKET_CALLS_32_BIT for it in _return_if(call, refuse)]
    return [
        (_LOAD, 0, 0, _CALL),
        (_AND, 0, 0, ~_X32_BIT & 0xFFFFFFFF),
        *_return_if(_IO_URING_SETUP, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _CONVENTION),
        (_IF_EQUAL, len(foreign) + 2, 0, convention),
        (_LOAD, 0, 0, _CALL),
        *foreign,
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _CALL),
        (_AND, 0, 0, ~_X32_BIT & 0xFFFFFFFF),
        (_IF_EQUAL, 1, 0, socket_call),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        *_return_if(socket.AF_UNIX, _ALLOW),
        *_return_if(socket.AF_NETLINK, _ALLOW),  # it only talks to the kernel
        (_RETURN, 0, 0, refuse),
    ]


def _return_if(value: int, result: int) -> list[Instruction]:
    return [(_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, result)]
