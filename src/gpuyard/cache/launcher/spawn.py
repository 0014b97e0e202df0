"""Run a program and collect its diagnostics."""

import os


class Outcome:
    def __init__(self, code: int, messages: bytes = b"") -> None:
        self.code = code
        self.messages = messages


class Capture:
    """A file in memory for a child to write to."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("capture")
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"

    def take(self) -> bytes:
        text = os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)
        os.close(self.descriptor)
        return text


def run(argv: list[str], env: dict[str, str] | None = None) -> Outcome:
    """`env` is the whole environment. Both output streams go into the messages."""
    capture = Capture()
    streams = [(os.POSIX_SPAWN_DUP2, capture.descriptor, stream) for stream in (1, 2)]
    try:
        child = os.posix_spawnp(argv[0], argv, env or os.environ, file_actions=streams)
    except OSError as error:
        return Outcome(127, capture.take() + os.fsencode(f"{error}\n"))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Outcome(code if code >= 0 else 128 - code, capture.take())


def environment_without(prefix: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefix)}
