"""Compare two builds of the same binaries: what grew, and what was lost."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from gpuyard.audit.binary import Binary
from gpuyard.audit.inventory import RESOURCES, Kernel
from gpuyard.model.archs import Arch, sort_archs

# The parts of a path that differ between releases: libx.so.1.2, x-1.2-cp312-linux.whl/.
_VERSIONS = re.compile(r"(?<=\.so)[.0-9]+$|-[^/]*\.whl(?=/)")

# By stable name, then architecture: the most that a kernel takes of each resource.
_Usage = dict[str, dict[Arch, dict[str, int | None]]]


@dataclass(frozen=True)
class Change:
    """`what` is "added", "removed", "unreadable", or the resource whose amount changed."""

    what: str
    file: str = ""
    kernel: str = ""  # empty for a change to a whole architecture
    arch: str = ""
    old: int | None = None
    new: int | None = None
    loss: bool = False


def compare(
    old: Sequence[Binary], old_root: Path, new: Sequence[Binary], new_root: Path
) -> list[Change]:
    """List the changes, losses first. The binaries must have been read with their kernels."""
    before, after = _by_file(old, old_root), _by_file(new, new_root)
    changes = [Change("unreadable", str(b.path), loss=True) for b in (*old, *new) if b.unreadable]
    for file in sorted(before.keys() & after.keys()):
        changes += _compare_files(file, before.pop(file), after.pop(file), set())
    # Code may have moved between the files that are left, so they are compared as one.
    rest = ([binary for files in side.values() for binary in files] for side in (before, after))
    changes += _compare_files("", next(rest), next(rest), _archs(new), known=_archs(old))
    return sorted(changes, key=lambda change: not change.loss)


def _by_file(binaries: Sequence[Binary], root: Path) -> dict[str, list[Binary]]:
    files: dict[str, list[Binary]] = {}
    for binary in binaries:
        name = "" if binary.path == root else _VERSIONS.sub("", str(binary.path.relative_to(root)))
        files.setdefault(name, []).append(binary)
    return files


def _archs(binaries: Iterable[Binary]) -> set[Arch]:
    """Leave out the fat binaries that have no code."""
    found: set[Arch] = set()
    for binary in binaries:
        found.update(*(fat_binary.archs for fat_binary in binary.fat_binaries))
        found.update(image.arch for image in binary.embedded)
    return found


def _compare_files(
    file: str,
    old: Sequence[Binary],
    new: Sequence[Binary],
    kept: set[Arch],
    known: Iterable[Arch] = (),
) -> Iterator[Change]:
    """`kept` and `known` are the architectures in other new and old files, where those count."""
    gone, added = _archs(old) - _archs(new) - kept, _archs(new) - _archs(old) - set(known)
    yield from (Change("removed", file, arch=str(arch), loss=True) for arch in sort_archs(gone))
    yield from (Change("added", file, arch=str(arch)) for arch in sort_archs(added))
    before, after = _usage(old), _usage(new)
    symbols = {k.stable_name: k.name for binary in (*old, *new) for k in binary.kernels}
    for name in sorted(symbols):
        was, now = before.get(name, {}), after.get(name, {})
        used_stack = any(usage["stack_bytes"] != 0 for usage in was.values())
        for arch in sort_archs({*was, *now} - gone):
            where = (file, symbols[name], str(arch))
            if arch not in now:
                # A kernel may be deleted, but one that stays must keep its architectures.
                yield Change("removed", *where, loss=bool(now))
            elif arch in was:
                for resource in RESOURCES:
                    one, other = was[arch][resource], now[arch][resource]
                    if one != other:
                        spills = resource == "stack_bytes" and one == 0
                        yield Change(resource, *where, one, other, loss=spills)
            else:
                if arch not in added:
                    yield Change("added", *where)
                if (stack := now[arch]["stack_bytes"]) != 0 and not used_stack:
                    yield Change("stack_bytes", *where, 0, stack, loss=True)


def _usage(binaries: Iterable[Binary]) -> _Usage:
    """A kernel may be compiled into several sources, with other flags in each."""
    copies: dict[tuple[str, Arch], list[Kernel]] = {}
    for kernel in (kernel for binary in binaries for kernel in binary.kernels):
        copies.setdefault((kernel.stable_name, kernel.arch), []).append(kernel)
    usage: _Usage = {}
    for (name, arch), kernels in copies.items():
        usage.setdefault(name, {})[arch] = {
            resource: max((getattr(k, resource) for k in kernels), key=_amount)
            for resource in RESOURCES
        }
    return usage


def _amount(value: int | None) -> float:
    return inf if value is None else value
