"""The `gpuyard` command: the Invoke tasks, without a tasks.py."""

import signal
import sys
from contextlib import suppress


def main() -> None:
    if output := _idle_build(sys.argv[1:]):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        print(output, end="")
    else:
        from gpuyard.cli.program import program

        program.run()


def _idle_build(arguments: list[str]) -> str | None:
    """Importing Invoke takes several times as long as finding that there is nothing to build."""
    match arguments:
        case ["build", backends] | ["build", backends, "--json"]:
            from pathlib import Path

            from gpuyard.builder.receipt import Receipt

            with suppress(OSError):  # the task will report it
                return Receipt(Path.cwd(), backends).output(json="--json" in arguments)
    return None


if __name__ == "__main__":
    main()
