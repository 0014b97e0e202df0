"""Give a CMake project its pinned downloads, and find out which it asks for."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.files import file_sha256
from gpuyard.model.packages import HOOKS
from gpuyard.model.sources import Request, SourcePin
from gpuyard.store.download.addresses import redacted
from gpuyard.store.store import Store
from gpuyard.systems.cmake.commands import TEMPLATES, Value

_FOLDER = "gpuyard-sources"  # in the build directory
_VERSIONED_CPM = re.compile(r"CPM_[\w.-]+\.cmake")
_TRACED = re.compile(rb'"DOWNLOAD"|"EXISTS"|"externalproject_add"', re.IGNORECASE)


@dataclass
class Found:
    """What configuring a package has downloaded."""

    requests: list[Request]
    unpinnable: list[str]  # each in words
    text: str  # of the build files that are not generated


@dataclass(frozen=True)
class _Download:
    """A call of file(DOWNLOAD)."""

    url: str
    file: Path
    expected: str  # ALGORITHM=DIGEST, or empty
    can_be_pinned: bool

    def accepts(self, content: Path) -> bool:
        algorithm, _, digest = self.expected.lower().partition("=")
        with content.open("rb") as stream:
            return not digest or hashlib.file_digest(stream, algorithm).hexdigest() == digest


def with_pins(
    variables: Mapping[str, Value],
    context: CellContext,
    pins: Iterable[SourcePin] | None,
    folder: Path,
) -> dict[str, Value]:
    """Add the cache variables with which FetchContent takes `pins`. With None it downloads."""
    added: dict[str, Value] = {
        HOOKS: _with_first(TEMPLATES / "pinned-sources.cmake", variables.get(HOOKS)),
        "GPUYARD_SOURCES": "unpinned" if pins is None else "pinned",
        "GPUYARD_CHECKOUT": context.workspace.root,
        "GPUYARD_SOURCES_BACKEND": context.cell.backend.name,
        "GPUYARD_SOURCES_DIR": folder / _FOLDER,
    }
    if pins is not None:
        modules = _with_first(TEMPLATES / "modules", variables.get("CMAKE_MODULE_PATH"))
        added |= {"CMAKE_MODULE_PATH": modules, "CPM_SOURCE_CACHE": ""}
    for pin in pins or ():
        key = hashlib.sha256(os.fsencode(_request_line(pin))).hexdigest()
        added[f"GPUYARD_SOURCE_{key}"] = context.store.folders.archives / pin.sha256
        if pin.is_tag:
            added[f"GPUYARD_TAG_{key}"] = pin.version
    return {**variables, **added}


def provide(store: Store, pins: Iterable[SourcePin] | None, folder: Path) -> None:
    """Have each archive whole in the store, and put in place what file(DOWNLOAD) would fetch."""
    stored = {pin: store.folders.archives / pin.sha256 for pin in pins or ()}
    # Only for these is the store written to, which may be read-only.
    store.archives(
        [pin for pin, it in stored.items() if not (it.is_file() and file_sha256(it) == pin.sha256)]
    )
    for pin in (pin for pin in stored if pin.file):
        (folder / pin.file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(stored[pin], folder / pin.file)


def populated(folder: Path) -> dict[str, Path]:
    """Map the name of each source that a build directory has populated to its directory."""
    return {name: Path(source) for name, source, *_ in _recorded(folder)}


def downloaded(folder: Path) -> list[str]:
    """Name the sources of a build directory that could be pinned."""
    return [name for name, _, kind, *_ in _recorded(folder) if kind in ("git", "url")]


def copied_files(folder: Path) -> Iterator[Path]:
    """Yield the files of the folders that FetchContent has copied, which cannot be pinned."""
    for _, _, kind, *request in _recorded(folder):
        if kind == "local" and (top := Path(request[0].removeprefix("file://"))).is_absolute():
            yield from top.rglob("*")


def require_pinned_files(
    context: CellContext, pins: Collection[SourcePin], folder: Path, trace: Path
) -> None:
    """Fail if a file(DOWNLOAD) that can be pinned, or once was, asks for other than its pin.

    CMake has no hook for that command, and fetches whatever differs from the file in place.
    """
    for download in _downloads(_traced_commands(trace, folder), folder):
        same_file = [pin for pin in pins if pin.file and folder / pin.file == download.file]
        archives = context.store.folders.archives
        if (download.can_be_pinned or same_file) and not any(
            pin.urls == (download.url,) and download.accepts(archives / pin.sha256)
            for pin in same_file
        ):
            raise BuildError(
                f"gpuyard.lock does not pin {download.file.name}: {redacted(download.url)}",
                f"run `gpuyard lock --sources {context.cell.backend.name}`, "
                "with this build's -D options",
            )


def found_in(folder: Path, trace: Path, build_files: Iterable[Path]) -> Found:
    """Read what the hook recorded, and CMake's own trace."""
    own = (file for file in build_files if file.is_file() and not file.is_relative_to(folder))
    found = Found([], [], "\n".join(os.fsdecode(file.read_bytes()) for file in own))
    for name, source, kind, address, ref, submodules, recursive in _recorded(folder):
        if kind == "git":
            paths = tuple(filter(None, submodules.split(";")))
            found.requests.append(Request(name, (), address, ref, paths, bool(recursive), source))
        elif kind == "url":
            found.requests.append(Request(name, tuple(address.split(";"))))
        elif kind == "other":
            found.unpinnable.append(f"{name}, which comes from neither a URL nor Git")
    traced = list(_traced_commands(trace, folder))
    for arguments in (arguments for name, arguments in traced if name == "externalproject_add"):
        if re.search(r";(\w+_REPOSITORY;|URL;(?!file:)\w+://)", ";".join(arguments)):
            found.unpinnable.append(f"the ExternalProject {arguments[0]}")
    for download in _downloads(traced, folder):
        url, file = download.url, download.file
        if download.can_be_pinned:
            name = "cpm.cmake" if file.name.startswith("CPM") else file.name.lower()
            found.requests.append(Request(name, (url,), file=str(file.relative_to(folder))))
        elif not url.startswith("file:"):
            found.unpinnable.append(f"the file(DOWNLOAD) of {file.name}")
    return found


def _downloads(traced: Iterable[tuple[str, list[str]]], folder: Path) -> Iterator[_Download]:
    tested = set()
    for command, arguments in traced:
        if command in ("if", "elseif"):
            tested.update(arguments)
        elif command == "file" and arguments[0] == "DOWNLOAD" and len(arguments) > 2:
            file, values = Path(os.path.normpath(arguments[2])), dict(pairwise(arguments))
            md5 = values.get("EXPECTED_MD5")
            expected = values.get("EXPECTED_HASH", f"MD5={md5}" if md5 else "")
            # CMake keeps a file that has the expected hash. But behind `if(NOT EXISTS)` it checks
            # nothing, and only a version in the name would keep an outdated pin from being used.
            is_checked = bool(expected) and str(file) not in tested
            is_kept = is_checked or bool(_VERSIONED_CPM.fullmatch(file.name))
            yield _Download(arguments[1], file, expected, is_kept and file.is_relative_to(folder))


def _request_line(pin: SourcePin) -> str:
    """Spell a pin as the hook spells the request for it."""
    if not pin.git:
        return "\t".join(["url", ";".join(pin.urls), "", "", ""])
    recursive = "recursive" if pin.recursive else ""
    return "\t".join(["git", pin.git, pin.version, ";".join(pin.submodules), recursive])


def _recorded(folder: Path) -> list[list[str]]:
    record = folder / _FOLDER / "requests"
    lines = record.read_bytes().splitlines() if record.exists() else []
    return [os.fsdecode(line).split("\t") for line in dict.fromkeys(lines)]


def _traced_commands(trace: Path, folder: Path) -> Iterator[tuple[str, list[str]]]:
    with trace.open("rb") as lines:
        for entry in (json.loads(os.fsdecode(line)) for line in lines if _TRACED.search(line)):
            script = Path(entry["file"])
            is_fetch_contents = script.is_relative_to(folder) and script.match("download-*.cmake")
            if not is_fetch_contents:
                yield entry["cmd"].lower(), ";".join(entry["args"]).split(";")


def _with_first(first: Path, others: Value | None) -> tuple[str, ...]:
    rest = others if isinstance(others, tuple) else (str(others),) if others else ()
    return (str(first), *rest)
