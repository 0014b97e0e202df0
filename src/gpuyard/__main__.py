"""The `gpuyard` command."""

import atexit
import gc
import signal
import sys

from gpuyard.noop import Shortcut


def main() -> None:
    words = sys.argv[1:]
    shortcut = Shortcut(words)
    if output := shortcut.output():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        print(output, end="")
    else:
        gc.set_threshold(100_000)  # imports make many objects and no garbage
        atexit.register(gc.freeze)  # nor is there any worth collecting at the end
        from gpuyard.cli.program import run_program  # a run with nothing to do needs none of it

        run_program(words, shortcut)


if __name__ == "__main__":
    main()
