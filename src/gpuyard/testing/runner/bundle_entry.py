"""A bundle's __main__.py. It checks the whole file before it imports anything from it."""

import hashlib
import sys

_DIGEST_SIZE = 64
_RUN_ERROR = 7  # the exit code of errors.RunError


def is_intact(path: str) -> bool:
    digest = hashlib.sha256()
    with open(path, "rb") as file:  # noqa: PTH123
        left = file.seek(0, 2) - _DIGEST_SIZE
        file.seek(0)
        while left > 0 and (chunk := file.read(min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
        return file.read() == digest.hexdigest().encode()


def _refuse(message: str, hint: str) -> None:
    sys.stderr.write(f"error: {message}\n  hint: {hint}\n")
    sys.exit(_RUN_ERROR)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        _refuse(f"{sys.executable} is older than Python 3.11", "run the bundle with a newer one")
    if not is_intact(sys.argv[0]):
        _refuse(f"{sys.argv[0]} was changed after it was made", "copy the bundle again")
    from gpuyard.testing.runner.bundle import main

    sys.exit(main())
