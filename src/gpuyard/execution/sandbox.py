"""Run a command under bubblewrap: with no network, and only the folders that a build may use."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuyard import process
from gpuyard.cache.tunnel import tunnel
from gpuyard.errors import ConfigError, ToolchainError
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.readable import checkout_of

BUBBLEWRAP = "bubblewrap"
_FAILED_INSIDE = (
    "it ran in the sandbox, which has no network (`gpuyard lock --sources` pins downloads), cannot "
    "write to the sources, and shows only the checkout, the store, [external] folders and programs"
)

_ISOLATION = (
    *("--unshare-all", "--unshare-user"),
    *("--cap-drop", "ALL"),  # or root could mount the sources writable again
    "--die-with-parent",
    "--as-pid-1",  # or the command's CPU time would not reach its parents
    *("--proc", "/proc", "--dev", "/dev"),
)
# What the machine's programs need to run.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys", "/nix/store", "/gnu/store")
_ALLOW_IT = (
    "allow user namespaces: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` on "
    "Ubuntu, `sudo sysctl user.max_user_namespaces=15000` elsewhere, and for Docker "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`. Or build without --sandbox and `[build] sandbox`"
)
_UNREADABLE = ("--ro-bind", os.devnull)  # since such a mount allows no devices
_LIBRARY_FOLDERS = ("lib", "lib64", f"lib/{os.uname().machine}-linux-gnu")
_MOST_LINKS = 40  # as the kernel follows


@dataclass(frozen=True)
class Access:
    """What one command needs beyond the cell's folder and the folders that builds may read."""

    writes: Sequence[Path] = ()
    python: Path | None = None  # the one that it builds for, if not the active one


def sandbox_blame(log: str) -> str:
    """Return a hint for a command that failed inside, unless a compiler refused the code."""
    is_compile = re.search(r"^FAILED: .*\.o\b", log, re.MULTILINE)
    return "" if is_compile and not re.search("No such file|not found", log) else _FAILED_INSIDE


def bubblewrap_request(workspace: Workspace) -> PrefixRequest:
    try:
        return PrefixRequest(workspace.catalog.resolve(BUBBLEWRAP))
    except ConfigError as error:
        hint = f"pin it with `gpuyard lock {BUBBLEWRAP} 0.11 --conda {BUBBLEWRAP}`"
        raise ConfigError(f"the sandbox cannot start: {error.message}", hint) from None


class Sandbox:
    """The sandbox of one cell. It fetches and tries nothing until the first command."""

    def __init__(self, workspace: Workspace, toolchain: Toolchain, store: Store) -> None:
        self._workspace, self._toolchain, self._store = workspace, toolchain, store
        self._lock = threading.Lock()
        self._program: Path | None = None

    @contextmanager
    def command(
        self,
        argv: process.Argv,
        env: Mapping[str, str],
        cwd: Path,
        jobserver: Path,
        *,
        reads: Iterable[Path],
        writes: Iterable[Path],
        server: tuple[str, int] | None,
    ) -> Iterator[process.Argv]:
        """Yield the command line that runs `argv` inside. It can connect to `server` alone."""
        bubblewrap, reads = self._working_program(), list(reads)
        prefixes = list(self._program_prefixes(Path(argv[0]), env))
        with ExitStack() as stack:
            # On a disk, since a compiler's temporary files are large.
            scratch = stack.enter_context(process.temporary_directory())
            view = _View([*writes, jobserver])
            if server:
                argv = [*stack.enter_context(tunnel(scratch / "tunnel", server)), *argv]
                reads.append(scratch / "tunnel")
            for path in (*reads, *_git_files(self._workspace.root)):
                view.show(path)
            for number, folder in enumerate(_private_folders(env)):
                (own := scratch / str(number)).mkdir()
                view.replace(folder, own)
            for path in prefixes:
                view.show(path)
            if self._toolchain.host.pinned:
                view.hide(_development_files(prefixes), but=reads)
            yield [bubblewrap, *_ISOLATION, *view.flags(), "--chdir", cwd, "--", *argv]

    def _working_program(self) -> Path:
        with self._lock:
            if not self._program:
                [prefix] = self._store.fetch([bubblewrap_request(self._workspace)])
                program = prefix / "bin/bwrap"
                flags = ["--ro-bind", "/", "/", *_ISOLATION, "--"]
                if (tried := process.run([program, *flags, program, "--version"])).returncode:
                    reason = tried.stderr.strip().removeprefix("bwrap: ")
                    raise ToolchainError(f"this machine forbids the sandbox: {reason}", _ALLOW_IT)
                if not self._toolchain.host.pinned:
                    self._store.reporter.note(
                        f"{self._toolchain.cell.backend.label}: the sandbox shows this machine's "
                        "headers, which its compiler needs; `glibc` pins one that does not"
                    )
                self._program = program
            return self._program

    def _program_prefixes(self, program: Path, env: Mapping[str, str]) -> Iterator[Path]:
        """Yield the folders that the machine's programs, gpuyard and the command run from."""
        yield from map(Path, (*_SYSTEM, "/usr/local", sys.prefix, sys.base_prefix, *sys.path))
        files = [program, Path(sys.executable), *self._toolchain.compilers.values()]
        yield from files  # for the links that lead to them
        folders = [path.parent for file in files for path in (file, file.resolve())]
        for name in ("PATH", "LD_LIBRARY_PATH"):
            folders += map(Path, env.get(name, "").split(os.pathsep))
        private = _private_folders(env)
        for folder in filter(Path.is_absolute, folders):
            # A program needs what lies beside its bin/, unless that is everything.
            is_too_wide = any(it.is_relative_to(folder.parent) for it in private)
            yield folder if is_too_wide else folder.parent


class _View:
    """The file system as a command sees it. A path is the same inside, and its first use wins."""

    def __init__(self, writes: Iterable[Path]) -> None:
        self._mounts: dict[str, Sequence[str | Path]] = {}  # by real path: the flag and its source
        self._links: dict[str, str] = {}
        self._mounts |= {self._follow(path): ("--bind", path) for path in writes}
        self._writable = tuple(f"{real}/" for real in self._mounts)

    def replace(self, path: Path, other: Path) -> None:
        self._mounts.setdefault(self._follow(path), ("--bind", other))

    def show(self, path: Path) -> None:
        if path.is_absolute() and os.access(path, os.F_OK):
            real = self._follow(path)
            if not real.startswith(self._writable):
                self._mounts.setdefault(real, ("--ro-bind", path))

    def hide(self, paths: Iterable[Path], *, but: Iterable[Path]) -> None:
        """Make folders empty, and files unreadable."""
        kept = tuple(f"{os.path.realpath(path).rstrip('/')}/" for path in but)
        for real in map(os.path.realpath, paths):
            if not f"{real}/".startswith(kept) and self._above(real)[:1] == ("--ro-bind",):
                self._mounts[real] = ("--tmpfs",) if Path(real).is_dir() else _UNREADABLE

    def flags(self) -> Iterator[str | Path]:
        """Yield bubblewrap's flags, each folder before those in it."""
        self._mounts.pop("/", None)
        for real, flag in sorted(self._mounts.items()):
            is_shown = flag[0] == "--ro-bind" and self._above(real)[:1] == ("--ro-bind",)
            if flag is _UNREADABLE or not is_shown:
                yield from (*flag, real)
        for link, target in self._links.items():
            source = self._above(link)[1:]
            if not (source and link.startswith(f"{os.path.realpath(source[0])}/")):
                yield from ("--symlink", target, link)
        yield from ("--remount-ro", "/")

    def _above(self, path: str) -> Sequence[str | Path]:
        """Return the flag of the nearest mount that holds a path."""
        while path := path.rpartition("/")[0]:
            if path in self._mounts:
                return self._mounts[path]
        return ()

    def _follow(self, path: Path) -> str:
        """Return the real path, and note each link on the way, which must be there too."""
        real, pending, followed = "", str(path).split("/"), 0
        while pending:
            name = pending.pop(0)
            if name == "..":
                real = real.rpartition("/")[0]
            elif os.path.islink(step := f"{real}/{name}") and followed < _MOST_LINKS:  # noqa: PTH114
                self._links[step] = target = os.readlink(step)  # noqa: PTH115
                real, followed = "" if target.startswith("/") else real, followed + 1
                pending[:0] = target.split("/")
            elif name not in ("", "."):
                real = step
        return real or "/"


def _private_folders(env: Mapping[str, str]) -> list[Path]:
    """List where programs expect to write. Each command gets empty ones, which are thrown away."""
    names = ("/tmp", "/var/tmp", env.get("TMPDIR", tempfile.gettempdir()), env.get("HOME", ""))
    return [Path(name) for name in dict.fromkeys(names) if name.startswith("/") and name != "/"]


def _development_files(prefixes: Iterable[Path]) -> Iterator[Path]:
    """Yield what builds use and programs do not. Shared libraries serve both, so they stay."""
    for prefix in dict.fromkeys(it.resolve() for it in prefixes if it.is_absolute()):
        yield from _installed_for_builds(prefix)


@cache
def _installed_for_builds(prefix: Path) -> list[Path]:
    # Toolkits are installed beside the system's own folders there.
    tops = [prefix, *prefix.glob("*/")] if prefix == Path("/usr/local") else [prefix]
    libraries = [top / name for top in tops for name in _LIBRARY_FOLDERS]
    folders = [top / name for top in tops for name in ("include", "share/pkgconfig")]
    folders += [folder / name for folder in libraries for name in ("cmake", "pkgconfig")]
    archives = (file for folder in libraries for file in folder.glob("*.a"))
    return [*filter(os.path.isdir, folders), *filter(os.path.isfile, archives)]


def _git_files(root: Path) -> Iterator[Path]:
    """Yield what `git describe` reads outside the checkout, as in a worktree or a submodule."""
    yield Path.home() / ".gitconfig"
    if (pointer := checkout_of(root) / ".git").is_file():
        own = pointer.parent / os.fsdecode(pointer.read_bytes()).removeprefix("gitdir:").strip()
        yield own
        if (common := own / "commondir").is_file():
            yield own / os.fsdecode(common.read_bytes()).strip()
