"""Copy a command's output to its log, without the credentials in it."""

import os
import re
import selectors
import subprocess
from collections.abc import Iterator, Mapping
from typing import IO

from gpuyard.store.download.addresses import redacted

_HIDDEN = "***"
_URL = re.compile(r"""://[^\s"'`<>]*(?:[@?]|/t/)[^\s"'`<>]*""")
# After a failed download, CMake quotes the request that it sent.
_HEADER = re.compile(r"^([ \t]*(?:[\w-]*authorization|[\w-]+-(?:token|key)): )\S.*", re.I | re.M)
_QUERY = re.compile(r"(\bGET /[^\s?]*)\?\S+")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|SECRET)_?KEY)$", re.I)
_SHORTEST_SECRET = 8  # a shorter value may as well be a word of the output
_MORE_THAN_A_PIPE_HOLDS = 1 << 20
_POLL_SECONDS = 0.1


class Log:
    """The log of one command that runs with `env`."""

    def __init__(self, stream: IO[bytes], env: Mapping[str, str]) -> None:
        self._stream = stream
        values = (value for name, value in env.items() if _SECRET_NAME.search(name))
        self._secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]

    def write(self, data: bytes) -> str:
        """Append whole lines, and return them as they were written."""
        text = os.fsdecode(data)
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        text = _URL.sub(lambda found: redacted(found[0]), text)
        text = _QUERY.sub(r"\1", _HEADER.sub(rf"\1{_HIDDEN}", text))
        self._stream.write(data := os.fsencode(text))
        self._stream.flush()
        return data.decode(errors="replace")

    def follow(self, process: "subprocess.Popen[bytes]") -> str:
        """Append the output as it comes, and return all of it."""
        written, pending = [], bytearray()
        for data in _output(process):
            lines, newline, rest = data.rpartition(b"\n")
            if newline:
                written.append(self.write(bytes(pending) + lines + newline))
                pending.clear()
            pending += rest
        return "".join([*written, self.write(bytes(pending))])


def _output(process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Read until the command ends, since a daemon that it started may keep the pipe open."""
    assert process.stdout
    pipe, has_ended = process.stdout.fileno(), False
    with selectors.PollSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while not has_ended:
            has_ended = process.poll() is not None
            if selector.select(0 if has_ended else _POLL_SECONDS):
                if not (data := os.read(pipe, _MORE_THAN_A_PIPE_HOLDS)):
                    return
                yield data
