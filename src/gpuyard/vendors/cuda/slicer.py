"""Recognize the nvcc commands that the compiler cache can slice."""

from gpuyard.cache.launcher.command import (
    Command,
    UncacheableError,
    parts,
    read_response_file,
    reject_variables,
)

# fmt: off
# These ask for something other than device code inside a host object, or for more files.
_NOT_SLICED = (
    "-dlink", "--device-link", "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin",
    "-optix-ir", "--optix-ir", "-cuda", "--cuda", "-ltoir", "--ltoir", "-time", "--time",
    "-dryrun", "--dryrun", "--options-file", "-optf", "-keep", "--keep", "--verbose",
    "--generate-dependenc", "--generate-nonsystem", "-fdevice-time-trace", "--fdevice-time-trace",
    "-objtemp", "--objdir-as-tempdir", "-ptxas-apply-controls", "--apply-controls",
)
_HARMLESS = ("-cudart", "--cudart", "--keep-dir", "--ptxas-options", "-cudadevrt", "--cudadevrt")
_SPELLINGS = {
    "--compile": ["-c"], "--output-file": ["-o"],
    "-dc": ["-rdc=true", "-c"], "--device-c": ["-rdc=true", "-c"],
    "--generate-dependencies-with-compile": ["-MD"],
    "--generate-nonsystem-dependencies-with-compile": ["-MMD"],
    "--dependency-output": ["-MF"], "--dependency-target-name": ["-MT"],
    "--include-path": ["-I"], "--system-include": ["-isystem"], "--pre-include": ["-include"],
    "--compiler-options": ["-Xcompiler"], "--ptxas-options": ["-Xptxas"],
    "--define-macro": ["-D"], "-optf": ["--options-file"], "-t": ["--threads"],
}
# fmt: on
_TAKE_A_LIST = ("-I", "-isystem", "-include", "--options-file")


def normalize(argv: list[str]) -> list[str]:
    """Read options files, and spell flags as other compilers do."""
    if argv[0].rpartition("/")[2] != "nvcc":
        return argv
    if any(word.startswith("@") for word in argv):
        raise UncacheableError("a response file for nvcc's host compiler")
    return [argv[0], *_usual_flags(argv[1:], may_nest=True)]


def for_preprocessor(compiler: str, flags: list[str]) -> list[str]:
    if compiler.rpartition("/")[2] != "nvcc":
        return flags
    # nvcc takes off one level of backslashes, and the shell that it runs another.
    escaped = (
        "".join(c if c.isalnum() or c in "/=.-_" else f"\\\\\\{c}" for c in it) for it in flags
    )
    return [f"-Xcompiler={flag}" for flag in escaped]


def claims(command: Command) -> bool:
    return command.compiler.rpartition("/")[2] == "nvcc"


def check(command: Command) -> None:
    reject_variables(
        "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"
    )
    for before, flag in zip(["", *command.flags], command.flags, strict=False):
        is_nvccs = not (before.startswith("-X") and "=" not in before)
        declined = flag == "-v" or (flag.startswith(_NOT_SLICED) and not flag.startswith(_HARMLESS))
        # With the host's LTO, the fat binary would lie in its intermediate code.
        if (is_nvccs and declined) or any(part.startswith("-flto") for part in parts(flag)):
            raise UncacheableError(flag)


def _usual_flags(flags: list[str], *, may_nest: bool) -> list[str]:
    usual: list[str] = []
    words = iter(flags)
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("-I") and name != "-I":
            name, equals, value = "-I", "=", word[2:]
        elif word[:2] == "-t" and word[2:].isdecimal():
            name, equals, value = "-t", "=", word[2:]
        *implied, name = _SPELLINGS.get(name, [name])
        if name in _TAKE_A_LIST:
            for item in (value if equals else next(words, "")).split(","):
                if name == "--options-file" and may_nest:
                    inner = read_response_file(item)
                    if any(
                        '"' in each for each in inner
                    ):  # nvcc keeps them only on the command line
                        raise UncacheableError("an escaped quote in an options file")
                    usual += _usual_flags(inner, may_nest=False)
                else:
                    usual += [name, item]
        elif name == "--threads":  # it changes no object, and the slices run side by side anyway
            if not (value if equals else next(words, "")).isdecimal():
                raise UncacheableError(word)
        elif name in ("-o", "-MF", "-MT", "-D") or name.startswith("-X"):
            value = value if equals else next(words, "")
            usual += [f"{name}={value}"] if name.startswith("-X") else [name, value]
        else:
            usual += [*implied, name + equals + value]
    return usual
