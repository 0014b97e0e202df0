"""Let a sandbox, which has no network, reach one server: the shared compiler cache.

This file also runs first in the sandbox, as a script. It listens on the loopback there, hands that
socket out, and becomes the command. gpuyard accepts the connections, and relays them.
"""

import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PORT = 61999  # above those that the kernel hands out; each sandbox has a loopback of its own
_CONNECT_SECONDS = 2


@contextmanager
def tunnel(folder: "os.PathLike[str]", server: tuple[str, int]) -> Iterator[list[str]]:
    """Relay `PORT` of a sandbox that can see `folder`. Yield what goes before its command."""
    os.mkdir(folder)  # noqa: PTH102
    with socket.socket(socket.AF_UNIX) as door, _short_path(folder) as path:
        door.bind(path)
        door.listen()
        thread = threading.Thread(target=_serve, args=[door, server], daemon=True)
        thread.start()
        try:
            yield [sys.executable, "-I", "-S", __file__, os.fspath(folder)]
        finally:
            door.shutdown(socket.SHUT_RDWR)
            thread.join()


@contextmanager
def _short_path(folder: "str | os.PathLike[str]") -> Iterator[str]:
    """Name the socket through a descriptor, since its path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def _serve(door: socket.socket, server: tuple[str, int]) -> None:
    """Accept the sandbox's connections until `door` is shut."""
    with suppress(OSError, IndexError):  # the sandbox did not start
        with door.accept()[0] as script:
            descriptor = socket.recv_fds(script, 1, 1)[1][0]
        with socket.socket(fileno=descriptor) as listener:
            while door not in select.select([door, listener], [], [])[0]:
                arguments = [listener.accept()[0], server]
                threading.Thread(target=_relay, args=arguments, daemon=True).start()


def _relay(client: socket.socket, server: tuple[str, int]) -> None:
    # ccache takes a closed connection for a server that is down, and says so.
    with suppress(OSError), client, socket.create_connection(server, _CONNECT_SECONDS) as remote:
        remote.settimeout(None)
        for each in (client, remote):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in select.select([client, remote], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (remote if source is client else client).sendall(data)


def _enter(folder: str, *command: str) -> None:
    with (
        socket.create_server(("127.0.0.1", PORT)) as listener,
        socket.socket(socket.AF_UNIX) as door,
        _short_path(folder) as path,
    ):
        door.connect(path)
        socket.send_fds(door, [b"+"], [listener.fileno()])
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by what it starts
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
