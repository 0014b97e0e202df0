"""Start one GPU test for CTest: on the GPUs that CTest allotted, and under the sanitizer if any.

Arguments: a JSON file of settings, the test's number, and its command. Beside the settings, a file
of that number gets the GPU's index and, on a second line, why the test failed, if that is known.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from gpuyard.testing.runner.allotment import confine


def main() -> None:
    try:
        _launch(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
    except Exception as error:
        print(reason := f"gpuyard cannot start the test: {error}", flush=True)
        Path(sys.argv[1]).with_name(sys.argv[2]).write_text(f"\n{reason}", errors="replace")
        _exit(-signal.SIGKILL)  # WILL_FAIL would take any exit code for a pass


def _launch(file: Path, number: str, command: list[str]) -> None:
    settings, note = json.loads(file.read_bytes()), file.with_name(number)
    # Not os.environ, to which Python may have added a locale.
    entries = filter(None, Path("/proc/self/environ").read_bytes().split(b"\0"))
    env = dict(os.fsdecode(entry).partition("=")[::2] for entry in entries)
    command, gpu = confine(command, env, settings["selections"], int(number) in settings["asking"])
    note.write_text(f"{gpu}\n")
    if settings["sanitizer"]:
        _exit(_sanitize(settings["sanitizer"], command, env, note))
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by what it starts
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(command[0], command, env)


def _sanitize(sanitizer: Any, command: list[str], env: dict[str, str], note: Path) -> int:
    """Keep the sanitizer's remarks from CTest, which matches the output against expressions."""
    argv = [sanitizer["program"], *sanitizer["arguments"], *command]
    own_lines, remarks = re.compile(sanitizer["own_lines"].encode()), b""
    # CTest ends this process and its children; they are in its session.
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout or ():
            remarks += b"".join(own_lines.findall(line))
            sys.stdout.buffer.write(own_lines.sub(b"", line))
            sys.stdout.buffer.flush()
    text = remarks.decode("ascii", "backslashreplace")
    if found := re.search(sanitizer["findings"], text, re.MULTILINE):
        print(text, flush=True)
        note.write_text(f"{note.read_text()}{sanitizer['name']}: {found[1]}")
        return -signal.SIGKILL
    if sanitizer["lost_exit_code"] in text:
        null = subprocess.DEVNULL
        return subprocess.call(command, env=env, stdout=null, stderr=null)
    return child.returncode


def _exit(code: int) -> NoReturn:
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)
