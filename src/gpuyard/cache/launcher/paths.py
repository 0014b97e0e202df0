"""Spell paths so that they are the same in every build folder, checkout and store."""

import os

from gpuyard.cache.launcher.build import Build
from gpuyard.cache.launcher.command import Command

# ccache is shown GPUYARD_HOME through an open descriptor, whose path is the same for everyone.
HOME_DESCRIPTOR = 61
HOME_ALIAS = f"/proc/self/fd/{HOME_DESCRIPTOR}"
PREFIXES = f"{HOME_ALIAS}/prefixes/"

_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
_PATH_IN_MESSAGE = r"""(?mx)
    ^\ *\d*\ \|\ .*                                   # a quoted source line
  | (?P<lead> ^ | \x1b\[[\d;]*[mK] | \b(?:from|at|of)\ "? )
    (?P<name> (?:\.\./)+ | \./ | [^\s/:("\x1b][^\s:("\x1b]* (?=:\d|\(\d|:\ In\ |:\x1b|") )
"""


class Paths:
    """Paths near the build folder become relative, and those in the store get an alias.

    The compiler is given the relative paths too, so `__FILE__` does not name a checkout.
    """

    def __init__(self, build: Build, command: Command) -> None:
        self._cwd = os.getcwd()
        self._home = build.home + "/"
        # A debugger must find this checkout's sources, so their paths stay whole, and in the key.
        roots = [build.cell] if command.has_debug_info else [build.checkout, build.cell]
        if self._cwd.startswith(self._home):  # Conan builds there
            roots.insert(0, self._home + self._cwd.removeprefix(self._home).partition("/")[0])
        self._root = next((r + "/" for r in roots if f"{self._cwd}/".startswith(r + "/")), "")

    def relative(self, path: str) -> str:
        if not self._root or not f"{path}/".startswith(self._root):
            return path
        if path.startswith(self._home) and not self._root.startswith(self._home):
            return path  # The store lies inside the checkout.
        if "/.." in path and os.path.realpath(path) != os.path.realpath(os.path.normpath(path)):
            return path  # The `..` follows a link.
        return os.path.relpath(path, self._cwd)

    def portable(self, path: str) -> str:
        path = self.relative(path)
        if path.startswith(self._home):
            return f"{HOME_ALIAS}/{path.removeprefix(self._home)}"
        return path

    def real(self, path: str) -> str:
        if path.startswith(HOME_ALIAS + "/"):
            return self._home + path.removeprefix(HOME_ALIAS + "/")
        folder = self._cwd
        while path.startswith("../"):
            folder, path = folder.rpartition("/")[0], path[3:]
        return path if folder == self._cwd else f"{folder}/{path}"

    def portable_messages(self, text: bytes) -> bytes:
        return text.replace(os.fsencode(self._home), f"{HOME_ALIAS}/".encode())

    def real_messages(self, text: bytes) -> bytes:
        """Give diagnostics paths that an editor can open. Quoted source lines stay as they are."""
        if not text:
            return text
        import re  # slow to import, and most compiles print nothing

        def whole(match: re.Match[str]) -> str:
            lead, name = match["lead"], match["name"]
            if lead is None or not (name.endswith("/") or os.path.isfile(name)):
                return match[0]
            return lead + os.path.join(self._cwd, self.real(name.removeprefix("./")))

        real = os.fsdecode(text).replace(f"{HOME_ALIAS}/", self._home)
        return os.fsencode(re.sub(_PATH_IN_MESSAGE, whole, real))

    def macro_maps(self) -> list[str]:
        """Keep the store and the checkout out of `__FILE__`, however the compiler spells them."""
        names = {self._home: "GPUYARD_HOME/"}
        if self._root:
            names[self._root] = os.path.relpath(self._root, self._cwd) + "/"
        # The last that fits wins.
        folders = sorted(names, key=len)
        return [f"-fmacro-prefix-map={old}={names[old]}" for old in folders if "=" not in old]

    def to_compile(self, command: Command) -> Command:
        return self._respelled(command, for_key=False)

    def to_look_up(self, command: Command) -> Command:
        return self._respelled(command, for_key=True)

    def _respelled(self, command: Command, *, for_key: bool) -> Command:
        respell = self.portable if for_key else self.relative
        flags = []
        for before, flag in zip(["", *command.flags], command.flags, strict=False):
            lead, slash, rest = flag.partition("/")
            if slash and (lead in _INCLUDE_FLAGS or (not lead and before in _INCLUDE_FLAGS)):
                flag = lead + respell(slash + rest)
            # Such as --sysroot=; but the path in a macro is data.
            elif for_key and "-D" not in lead + before[:2]:
                flag = flag.replace(self._home, f"{HOME_ALIAS}/")
            flags.append(flag)
        files = command.files | {"-c": respell(command.source)}
        return Command(command.compiler, flags, files)


def open_home_alias(build: Build) -> None:
    descriptor = os.open(build.home, os.O_RDONLY | os.O_DIRECTORY)
    os.dup2(descriptor, HOME_DESCRIPTOR)
