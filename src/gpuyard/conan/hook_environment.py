"""A Conan hook that keeps proxies and credentials from the programs that recipes start.

`os.unsetenv` takes a variable from child processes and leaves it in `os.environ`, where Conan's own
downloads read it: some recipes download in build().
"""

import os

from gpuyard.conan.messages import FOR_DOWNLOADS, FOR_DRIVER


def pre_source(conanfile: object) -> None:
    """Let source() download with programs such as git."""
    _withhold(conanfile)
    for name in os.environ.get(FOR_DOWNLOADS, "").split():
        os.putenv(name, os.environ.get(name, ""))


def _withhold(conanfile: object) -> None:
    for name in os.environ.get(FOR_DOWNLOADS, "").split():
        os.unsetenv(name)
    for name in os.environ.get(FOR_DRIVER, "").split():  # it restores them for its next command
        os.environ.pop(name, None)


pre_generate = pre_build = pre_package = _withhold
