"""Give the checkout, the cell's folder and the store names that are the same for everyone.

Keys, depfiles and messages are stored with these aliases. The compiler gets the real paths, so a
result may hold one; its entry is then for that folder alone.
"""

import os

from gpuyard.cache.launcher.build import Places
from gpuyard.cache.launcher.command import Command

# Each folder is open under a fixed descriptor, so that ccache can read files by the alias.
ALIAS_START = "/proc/self/fd/6"
STORE, CHECKOUT, CELL = FOLDERS = tuple(f"{ALIAS_START}{digit}" for digit in "123")
PREFIXES = f"{STORE}/prefixes/"

_CONAN_BUILDS = "/p/b/"
# A compiler may copy a string in pieces of this many bytes.
_PIECE = 8


class Paths:
    """The three folders, as one compiler's process sees them. An alias also names its folder."""

    def __init__(self, build: Places) -> None:
        self.cwd = os.getcwd()
        cell = build.cell
        self._mapped: tuple[str, ...] = FOLDERS if build.is_shipped else ()
        homes, mark, rest = self.cwd.partition(_CONAN_BUILDS)
        if mark and homes.startswith(f"{build.home}/"):  # a recipe, in a folder with a random name
            cell, self._mapped = homes + mark + rest.partition("/")[0], (STORE, CELL)
        self.real_folders = {STORE: build.home, CHECKOUT: build.checkout, CELL: cell}
        # One may lie within another.
        self._inner_first = sorted(self.real_folders.items(), key=lambda item: -len(item[1]))

    def open_aliases(self) -> None:
        for alias, folder in self._inner_first:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            if descriptor != os.dup2(descriptor, int(os.path.basename(alias))):
                os.close(descriptor)

    def portable(self, path: str) -> str:
        for alias, folder in self._inner_first:
            if f"{path}/".startswith(f"{folder}/"):
                return alias + path.removeprefix(folder)
        return path

    def real(self, path: str) -> str:
        if not path.startswith(ALIAS_START):
            return path
        alias, rest = path[: len(STORE)], path[len(STORE) :]
        return self.real_folders.get(alias, alias) + rest if rest[:1] in ("", "/") else path

    def portable_flag(self, flag: str) -> str:
        """Respell the paths in a flag, as in -I/a or -Xcompiler=-I/a,--sysroot=/b."""

        def respell(word: str) -> str:
            lead, slash, rest = word.partition("/")
            return lead + self.portable(slash + rest)

        items = respell(flag).split(",")  # as a whole first: a folder's name may hold a comma
        return ",".join("=".join(map(respell, item.split("="))) for item in items)

    def to_look_up(self, command: Command) -> Command:
        """Return the command with aliases. The path in a macro is data, and stays."""
        flags = [
            flag if "-D" in (flag[:2], before) else self.portable_flag(flag)
            for before, flag in zip(["", *command.flags], command.flags, strict=False)
        ]
        files = command.files | {"-c": self.portable(command.source)}
        return Command(command.compiler, flags, files)

    def object_name(self, command: Command) -> str:
        """Name the object, so that no other in the cell has its name."""
        name = self.portable(os.path.join(self.cwd, command.output))
        # A package's wheel is never linked with its CMake build, so they can share device code.
        return name.replace(f"{CELL}/wheels/", f"{CELL}/packages/")

    def portable_messages(self, text: bytes) -> bytes:
        for alias, folder in self._inner_first:
            text = text.replace(os.fsencode(f"{folder}/"), f"{alias}/".encode())
        return text

    def real_messages(self, text: bytes) -> bytes:
        for alias, folder in self._inner_first:
            text = text.replace(f"{alias}/".encode(), os.fsencode(f"{folder}/"))
        return text

    def macro_maps(self) -> list[str]:
        """Return the flags that keep the folders out of `__FILE__`, if the code is shipped."""

        def name(alias: str, folder: str) -> str:
            if alias == STORE:
                return "GPUYARD_HOME"
            # So the file can still be opened from the build folder.
            is_within = f"{self.cwd}/".startswith(f"{folder}/")
            return os.path.relpath(folder, self.cwd) if is_within else "."

        return [
            f"-fmacro-prefix-map={folder}/={name(alias, folder)}/"
            for alias, folder in reversed(self._inner_first)  # the last that fits wins
            if alias in self._mapped and "=" not in folder
        ]

    def left_by_maps(self, flags: list[str]) -> list[str]:
        """Return what a project's own prefix maps leave of the checkout's path and the store's."""
        olds = [m.partition("=")[0] for flag in flags for m in flag.split("-prefix-map=")[1:]]
        folders = [f"{self.real_folders[alias]}/" for alias in (STORE, CHECKOUT)]
        return [it.removeprefix(old) for old in olds for it in folders if it.startswith(old)]

    def named_in_text(self, text: bytes) -> set[str]:
        """Find the folders in preprocessed text, from which code may compute anything."""
        found = self._take_out(text)[0]
        # A project's own -fmacro-prefix-map may leave the end of the cell's path.
        if os.fsencode(f"/{os.path.basename(self.real_folders[CELL])}/") in text:
            found.add(CELL)
        return found

    def named_in_code(self, code: bytes) -> set[str]:
        """Find the folders in compiled code, whole or in pieces."""
        found, rest = self._take_out(code)
        starts = {alias: os.fsencode(folder)[:_PIECE] for alias, folder in self._inner_first}
        return found | {alias for alias, start in starts.items() if start in rest}

    def _take_out(self, data: bytes) -> tuple[set[str], bytes]:
        found = set()
        for alias, folder in self._inner_first:
            # In a string literal, these two are escaped.
            name = os.fsencode(f"{folder}/".partition('"')[0].partition("\\")[0])
            if name in data:
                found.add(alias)
                data = data.replace(name, b"\0")
        return found, data
