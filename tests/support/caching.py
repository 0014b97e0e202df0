"""Run real compilers through the real cache, with command lines like CMake's."""

import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.cache.compiler_cache import CacheStats, CompilerCache
from gpuyard.cache.tools import tool_requests
from gpuyard.events import Reporter
from gpuyard.model.workspace import gpuyard_home, load_workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.environment import compose
from gpuyard.toolchain.needs import backend_requests
from gpuyard.toolchain.prepare import prepare_toolchains

CUDA, ROCM = "cuda-13.2", "rocm-5.7"


@dataclass
class Warnings(Reporter):
    seen: list = field(default_factory=list)

    def warn(self, text):
        self.seen.append(text)


@dataclass
class Compiled:
    code: int
    messages: str
    stats: CacheStats | None
    warnings: list
    object: Path

    @property
    def counts(self):
        return self.stats.hits, self.stats.misses

    @property
    def slices(self):
        return self.stats.slice_hits, self.stats.slice_misses

    @property
    def depfile(self):
        return Path(f"{self.object}.d")


class User:
    """A checkout, and a GPUYARD_HOME that holds the SDKs and nothing else."""

    def __init__(self, folder, files, backend="cpu"):
        self.root, self.home, self.backend = folder / "my répo", folder / "gpuyard höme", backend
        self.write({"gpuyard.toml": "", **files})
        self.workspace = workspace = load_workspace(self.root)
        requests = tool_requests(workspace, workspace.backend(CUDA))
        requests += backend_requests(workspace, workspace.backend(backend)).values()
        for prefix in Store(gpuyard_home()).fetch(requests):
            copy = self.home / prefix.relative_to(gpuyard_home())
            shutil.copytree(prefix, copy, symlinks=True, copy_function=_link_or_copy)
        cell = workspace.cell(backend, {"cuda": "90", "rocm": "gfx1030"}.get(backend[:4], ""))
        (self.toolchain,) = prepare_toolchains(workspace, [cell], Store(self.home))

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_text(text)

    def tool(self, name):
        return next(self.home.glob(f"prefixes/{name}-*/bin/{name}"))

    @contextmanager
    def cache(self, cell="cell", enabled=True, reporter=None):
        store = Store(self.home, reporter=reporter)
        folder = self.root / "build" / cell
        with closing(
            CompilerCache(self.workspace, self.toolchain, folder, store, enabled)
        ) as cache:
            cache.start()
            yield cache

    def command(self, cache, source, flags, compiler=None):
        compiler = compiler or self.toolchain.compilers[self.toolchain.language or "CXX"]
        files = ["-MD", "-MT", "a.o", "-MF", "a.o.d", "-o", "a.o", "-c", self.root / source]
        include = f"-I{self.root / 'include'}"
        return [*cache.launchers.get("CXX", ()), compiler, include, *flags, *files]

    def folder(self, cell="cell"):
        folder = self.root / "build" / cell / "packages" / "p"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def compile(self, source, *flags, cell="cell", enabled=True, compiler=None, env=None, code=0):
        """One build of one source, in a wiped build folder."""
        shutil.rmtree(self.folder(cell))
        warnings = Warnings()
        with self.cache(cell, enabled, warnings) as cache:
            done = subprocess.run(
                self.command(cache, source, flags, compiler),
                cwd=self.folder(cell),
                env={**compose(self.toolchain).variables, **cache.env, **(env or {})},
                capture_output=True,
                text=True,
            )
            stats = cache.stats()
        assert code in (None, done.returncode), done.stderr
        messages = done.stdout + done.stderr
        return Compiled(done.returncode, messages, stats, warnings.seen, self.folder(cell) / "a.o")


def write_script(path, body):
    """Replaces, never rewrites: the file may be a hard link into the real store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def section(path, name):
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        return ELFFile(file).get_section_by_name(name).data()


def _link_or_copy(source, copy):
    try:
        os.link(source, copy)
    except OSError:
        shutil.copy2(source, copy)
