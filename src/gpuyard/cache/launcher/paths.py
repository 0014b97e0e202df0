"""Spell paths so that they are the same in every build folder, checkout and store."""

import os

from gpuyard.cache.launcher.build import Build
from gpuyard.cache.launcher.command import Command

# ccache is shown GPUYARD_HOME through an open descriptor, whose path is the same for everyone.
HOME_DESCRIPTOR = 61
HOME_ALIAS = f"/proc/self/fd/{HOME_DESCRIPTOR}"

_INCLUDE_FLAGS = ("-I", "-isystem=", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")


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

    def real_messages(self, text: bytes) -> bytes:
        """Give diagnostics paths that an editor can open."""
        up = os.path.relpath(self._root or ".", self._cwd) + "/"
        return text if up == "./" else text.replace(os.fsencode(up), os.fsencode(self._root))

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
            elif (
                for_key and (slash + rest).startswith(self._home) and "-D" not in lead + before[:2]
            ):
                flag = lead + self.portable(slash + rest)
            flags.append(flag)
        files = command.files | {"-c": respell(command.source)}
        return Command(command.compiler, flags, files)


def open_home_alias(build: Build) -> None:
    descriptor = os.open(build.home, os.O_RDONLY | os.O_DIRECTORY)
    os.dup2(descriptor, HOME_DESCRIPTOR)
