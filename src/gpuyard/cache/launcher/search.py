"""Notice that the compiler would find other headers than when an entry was made.

ccache checks the headers that were read. It cannot see a new one that hides one of them, or that
`__has_include` asked for in vain. So an entry also records which folders hold each such name.
"""

import os
import time

from gpuyard.cache.launcher.command import FOLDER_FLAGS, UncacheableError, split_folders
from gpuyard.cache.launcher.paths import PREFIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_SYSTEM_FOLDERS = ("/usr/local/include", "/usr/include")
# Nobody adds a header beside these.
_SETTLED = (PREFIXES, "/usr/include/", "/usr/lib/")
_COARSEST_CLOCK = 3  # seconds within which a file system may give two changes one time
_listings: dict[tuple[int, int, int], set[str]] = {}
_COMPUTED = b"#"  # stands for the name in __has_include(MACRO)
# By whether the file is in a prefix, and then by its name and the macros.
_scans: dict[bool, dict[tuple[str, ...], tuple[set[bytes], bytes]]] = {True: {}, False: {}}


class Search:
    """The include path of one command. All paths are portable."""

    def __init__(self, flags: list[str], macros: dict[str, str]) -> None:
        self._flags = flags
        self._macros = macros
        self._began = time.time()
        passed_on = [
            word
            for flag in flags
            if flag.startswith(("-X", "-Wp,"))
            for word in flag.replace("=", ",", 1).replace(" ", ",").split(",")[1:]
        ]
        folders = split_folders([*flags, *passed_on])[0]
        for name in _PATH_VARIABLES:
            folders += [("-isystem", path) for path in os.environ.get(name, "").split(":") if path]
        self._folders = sorted(folders, key=lambda folder: FOLDER_FLAGS.index(folder[0]))

    def probes(self, headers: list[str]) -> bytes:
        """List what the source and its headers depend on beyond those files themselves."""
        scans = [_scan(header, self._macros) for header in headers]
        names = {name for found, _ in scans for name in found}
        flags = os.fsencode(" ".join(self._flags))
        names.update(b"#" + macro for macro in map(os.fsencode, self._macros) if macro in flags)
        if _COMPUTED in names:  # take every name that the macro may stand for
            lines = [line for _, text in scans for line in text.splitlines() if b"define" in line]
            words = b" ".join([flags, *lines]).replace(b"=", b" ").split()
            names.update(map(_quoted, words))
        return b"\n".join(sorted(names - {b"", _COMPUTED}))

    def outcome(self, headers: list[str], probes: bytes) -> bytes:
        """Say which folders hold each name by which a header may have been included, or probed."""
        probed = set(os.fsdecode(probes).split("\n"))
        folders = self._search_order(headers)
        steps = set("/".join([*headers, *probed]).split("/"))
        holding: dict[str, list[tuple[str, str]]] = {"..": folders, ".": folders, "": [("", "")]}
        for folder in folders:
            for entry in steps & _entries(folder[1]):
                holding.setdefault(entry, []).append(folder)
        # Any tail of a header's path may be the name in its #include.
        starts = {step for step in holding if step.strip(".")}
        ends: dict[str, set[str]] = {name: set() for name in probed if name}
        for header in headers:
            for at, step in enumerate(parts := header.split("/")):
                if step in starts:
                    ends.setdefault("/".join(parts[at:]), set()).add(header)
        lines = [f"{name}={value}" for name, value in self._macros.items() if f"#{name}" in probed]
        for name, read in sorted(ends.items()):
            tried = holding.get(name.partition("/")[0], [])
            if len(tried) == 1 and (path := f"{tried[0][1]}/{name}") in read:  # the commonest case
                lines.append(f"{name} {tried[0][0]} {path}")
                continue
            paths = [(flag, name if at == "." else f"{at}/{name}") for flag, at in tried]
            found = [(flag, path) for flag, path in paths if path in read or os.path.isfile(path)]
            # The search ended at the last one that was read.
            if name not in probed and read <= {path for _, path in found}:
                while found[-1][1] not in read:
                    found.pop()
            lines += [f"{name} {flag} {path}" for flag, path in found]
            # One that came during the compile may have come too late, so this must never match.
            unread = (
                path for _, path in found if path not in read and not path.startswith(PREFIXES)
            )
            if any(os.stat(path).st_mtime > self._began for path in unread):
                lines.append(str(self._began))
        return os.fsencode("\n".join(lines))

    def _search_order(self, headers: list[str]) -> list[tuple[str, str]]:
        # A name in quotes is first looked for beside the file that includes it.
        beside = {os.path.dirname(name) or "." for name in headers if not name.startswith(_SETTLED)}
        if any(flag.startswith(("-include", "-imacros")) for flag in self._flags):
            beside.add(".")
        uses_system = any(name.startswith("/usr/include/") for name in headers)
        return [
            *(("", folder) for folder in sorted(beside)),
            *((flag, folder.rstrip("/")) for flag, folder in self._folders),
            *(("", folder) for folder in _SYSTEM_FOLDERS if uses_system),
        ]


def asks_for_file_name(headers: "Iterable[str]") -> bool:
    """Check whether a project's file takes a source's path from the compiler, without a macro."""
    texts = (_scan(header, {})[1] for header in headers if not header.startswith(_SETTLED))
    return any(
        b"__builtin_FILE" in text or (b"source_location" in text and b"file_name" in text)
        for text in texts
    )


def forget_edits() -> None:
    """Forget what was read of files that can be edited, as all can but those of a prefix."""
    _scans[False].clear()


def _scan(header: str, macros: dict[str, str]) -> tuple[set[bytes], bytes]:
    """Return what a file probes for, and its text unless it is a library's."""
    scans = _scans[header.startswith(PREFIXES)]
    if scan := scans.get(key := (header, *macros)):
        return scan
    with open(header, "rb") as file:
        text = file.read()
    if b".incbin" in text or b'.include \\"' in text or b"__has_embed" in text:
        raise UncacheableError(".incbin, .include or __has_embed")
    # Libraries wrap it in macros such as _CCCL_HAS_INCLUDE.
    asked = text.split(b"has_include")[1:] + text.split(b"HAS_INCLUDE")[1:]
    asked = [rest[:300].removeprefix(b"_next").lstrip(b"_ ") for rest in asked]
    names = {_quoted(rest[1:].lstrip()) for rest in asked if rest.startswith(b"(")}
    is_own = not header.startswith(_SETTLED)
    if is_own:
        names = {name or _COMPUTED for name in names}
        # The depfile does not show that such a name began outside the include folder.
        for opening in (b'"../', b"<../"):
            names.update(_quoted(opening + rest[:300]) for rest in text.split(opening)[1:])
    names.update(b"#" + macro for macro in map(os.fsencode, macros) if macro in text)
    return scans.setdefault(key, (names, text if is_own else b""))


def _quoted(text: bytes) -> bytes:
    """Return the name that `text` begins with, in quotes or angle brackets, or nothing."""
    closing = {b'"': b'"', b"<": b">"}.get(text[:1])
    name, closed, _ = text[1:].partition(closing or b"\0")
    return name if closing and closed and b"\n" not in name and b"\0" not in name else b""


def _entries(folder: str) -> set[str]:
    """List a folder, unless it has not changed since the last time."""
    try:
        status = os.stat(folder)
        key = status.st_dev, status.st_ino, status.st_ctime_ns
        if key in _listings:
            return _listings[key]
        is_settled = status.st_ctime < time.time() - _COARSEST_CLOCK
        entries = set(os.listdir(folder))
    except OSError:
        return set()
    return _listings.setdefault(key, entries) if is_settled else entries
