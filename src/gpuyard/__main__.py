"""The `gpuyard` command: the Invoke tasks, without a tasks.py."""

import atexit
import gc
import signal
import sys

from gpuyard.noop import Shortcut


def main() -> None:
    if output := _no_op_output(sys.argv[1:]):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        print(output, end="")
    else:
        gc.set_threshold(100_000)  # imports make many objects and no garbage
        atexit.register(gc.freeze)  # nor is there any worth collecting at the end
        from gpuyard.cli.program import program  # Invoke takes longer to import than a no-op run

        program.run()


def _no_op_output(words: list[str]) -> str | None:
    """Try the shortcut for the plainest command lines. The command table tries it for the rest."""
    match words:
        case ["build", backend] | ["build", backend, "--json" | "--offline"]:
            return Shortcut("build", {"backend": backend, "json": "--json" in words}).output()
        case ["fetch-sdks"] | ["fetch-sdks", "--json" | "--offline"]:
            return Shortcut("fetch-sdks", {"json": "--json" in words}).output()
    return None


if __name__ == "__main__":
    main()
