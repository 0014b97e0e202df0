"""Give a back end a virtual environment with its project's build requirements."""

import hashlib
import os
import sys
from collections.abc import Collection

from packaging.requirements import InvalidRequirement, Requirement

from gpuyard import process
from gpuyard.errors import ConfigError, FetchError
from gpuyard.execution.context import CellContext
from gpuyard.files import remove
from gpuyard.offline import network_closer
from gpuyard.toolchain.python import Python, Torch


class Environment:
    """Holds a project's build requirements. It is kept, so that a later build needs no index."""

    def __init__(
        self, context: CellContext, python: Python, requires: Collection[str], torch: Torch | None
    ) -> None:
        self._context, self._torch = context, torch
        name = _digest(python.executable, python.build, sorted(requires), torch)
        self.folder = context.folder / "environments" / f"{python.version}-{name}"
        self.python = self.folder / "bin" / "python"
        if not (ready := self.folder / "ready").exists():
            remove(self.folder)
            argv = [python.executable, "-m", "venv", "--without-pip", str(self.folder)]
            context.run(f"preparing Python {python.version}", argv, log=context.log("python"))
            # An extension must be compiled against the very torch that will load it.
            for packages in self.folder.glob("lib/python*/site-packages") if torch else ():
                lines = [f"import site; site.addsitedir({it!a})\n" for it in python.site_packages]
                (packages / "user-environment.pth").write_text("".join(lines))
            ready.touch()
        self.install(requires)

    def install(self, requires: Collection[str]) -> None:
        wanted = sorted(filter(self._is_to_install, requires))
        if not wanted or (done := self.folder / f"installed-{_digest(wanted)}").exists():
            return
        offline = ["--no-index"] if self._context.store.offline else []
        pip = [sys.executable, "-m", "pip", "--python", str(self.python), "install", *offline]
        self._context.reporter.note(
            f"installing {', '.join(Requirement(it).name for it in wanted)}"
        )
        # Not in the cell's environment: a back end that comes as source is for this machine.
        ran = process.run(
            [*pip, "--no-input", "--", *wanted],
            env={**os.environ, "PYTHONPATH": ""},
            before_exec=network_closer() if offline else None,
        )
        if ran.returncode:
            raise FetchError(
                "\n  | ".join(["pip cannot install them:", *ran.stderr.splitlines()[-10:]]),
                "build once without --offline, or set PIP_FIND_LINKS"
                if offline
                else "check [build-system] in pyproject.toml, and pip's settings",
            )
        done.touch()

    def _is_to_install(self, text: str) -> bool:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise ConfigError(
                f'the build requirement "{text}" is not valid: {str(error).splitlines()[0]}',
                "correct [build-system] in pyproject.toml",
            ) from None
        if not self._torch or requirement.name.lower() != "torch":
            return True
        if not requirement.marker and self._torch.version not in requirement.specifier:
            self._context.reporter.warn(f"{text} is asked for; using torch {self._torch.version}")
        return False


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]
