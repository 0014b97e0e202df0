"""Parse a compiler's command line, and run it."""

import os

# fmt: off
# With these, the compiler reads or writes more than the depfile and the object account for.
_UNTRACKED = (
    "@", "--config", "-specs", "--specs", "-fplugin", "-fpass-plugin",
    "-MMD", "-MJ", "-Wp,-M", "-Winvalid-pch", "-include-pch", "-fmodule", "-fdeps-",
    "--coverage", "-fprofile", "-fauto-profile", "-ftest-coverage", "-gsplit-dwarf",
    "-save-temps", "--save-temps", "-ftime-trace", "-fsave-optimization-record",
    "-fstack-usage", "-fcallgraph-info",
)
# fmt: on
_NO_OBJECT = ("-E", "-S", "-M", "-MM", "-###", "--", "-fsyntax-only")
_DEBUG = ("-g", "-G", "--debug", "--device-debug", "-lineinfo", "--generate-line-info")
_FILE_FLAGS = ("-c", "-o", "-MF", "-MT")


class UncacheableError(Exception):
    """The command must reach the compiler untouched. The text says why."""


class Command:
    """One compilation of one source, with a depfile, in the form that CMake writes."""

    def __init__(self, compiler: str, flags: list[str], files: dict[str, str]) -> None:
        self.compiler = compiler
        self.flags = flags
        self.files = files
        self.source, self.output, self.depfile, self.target = map(files.__getitem__, _FILE_FLAGS)

    def argv(self, *, depfile: bool = True) -> list[str]:
        tracking = ["-MD", "-MT", self.target, "-MF", self.depfile] if depfile else []
        return [self.compiler, *self.flags, *tracking, "-o", self.output, "-c", self.source]

    def part(self, flags: list[str], output: str) -> "Command":
        """Compile the same source with other flags, to another file."""
        files = {"-c": self.source, "-o": output, "-MF": f"{output}.d", "-MT": "part"}
        return Command(self.compiler, flags, files)

    @property
    def has_debug_info(self) -> bool:
        return any(
            flag.startswith(_DEBUG) and not flag.startswith(("-g0", "-gencode", "-gcc"))
            for flag in self.flags
        )


def parse(argv: list[str]) -> Command:
    flags, files = [], {}
    words = iter(argv[1:])
    for word in words:
        if word not in _FILE_FLAGS:
            flags.append(word)
        elif word in files:
            raise UncacheableError(f"{word} is given twice")
        else:
            files[word] = next(words, "")
    if "-MD" not in flags or any(files.get(flag, "")[:1] in ("", "-") for flag in _FILE_FLAGS):
        raise UncacheableError("no -MD depfile")
    flags = [flag for flag in flags if flag != "-MD"]
    for flag in flags:
        untracked = any(part.startswith(_UNTRACKED) or part == "native" for part in parts(flag))
        if untracked or flag in _NO_OBJECT:
            raise UncacheableError(flag)
    reject_variables("CCC_OVERRIDE_OPTIONS")
    return Command(argv[0], flags, files)


def parts(flag: str) -> list[str]:
    """List a flag and the items that it carries, as in -Xcompiler=-fPIC,--coverage."""
    if flag.startswith(("-D", "-I")):
        return []
    return [flag, *flag.translate(str.maketrans('=,[]"', "     ")).split()]


def reject_variables(*names: str) -> None:
    """Check environment variables that add flags which the command line does not show."""
    for name in names:
        if os.environ.get(name):
            raise UncacheableError(f"{name} is set")


class Result:
    """An exit code, and both output streams."""

    def __init__(self, code: int, messages: bytes = b"") -> None:
        self.code = code
        self.messages = messages


class Capture:
    """A file in memory for a child to write to."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("capture")
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"

    def take(self) -> bytes:
        text = os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)
        os.close(self.descriptor)
        return text


def start(argv: list[str], env: dict[str, str] | None, streams: dict[int, int]) -> int:
    """Start a child. `env` is its whole environment; `streams` maps its descriptors to ours."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()]
    return os.posix_spawnp(argv[0], argv, env or os.environ, file_actions=actions)


def wait(child: int) -> int:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def run(argv: list[str], env: dict[str, str] | None = None) -> Result:
    output = Capture()
    code = wait(start(argv, env, {1: output.descriptor, 2: output.descriptor}))
    return Result(code, output.take())


def environment_without(prefix: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(prefix)}
