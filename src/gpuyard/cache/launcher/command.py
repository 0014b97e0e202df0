"""Read a compiler's command line, or decline to."""

import os

HOST, NVCC, HIP, HIP_PART = "host", "nvcc", "hip", "hip-part"
HIP_TARGET_FLAGS = ("--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch=")

# fmt: off
# With these, the compiler reads or writes more than the depfile and the object account for.
_UNTRACKED = (
    "@", "--options-file", "-optf", "--config", "-specs", "--specs", "-fplugin", "-fpass-plugin",
    "-MMD", "-MJ", "-Wp,-M", "-Winvalid-pch", "-include-pch", "-fmodule", "-fdeps-",
    "--coverage", "-fprofile", "-fauto-profile", "-ftest-coverage", "-gsplit-dwarf",
    "-save-temps", "--save-temps", "-keep", "--keep", "-ftime-trace", "-fsave-optimization-record",
    "-fstack-usage", "-fcallgraph-info",
)
# These ask for something other than finished device code inside a host object.
_NOT_SLICED = {
    HOST: ("--cuda-",),
    NVCC: (
        "-rdc", "--relocatable-device-code", "-dc", "--device-c", "-dlto", "--dlink-time-opt",
        "-lto", "--lto", "-ewp", "--extensible-whole-program", "-dlink", "--device-link",
        "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin", "-optix-ir", "--optix-ir",
        "-cuda", "--cuda", "-time", "--time", "-dryrun", "--dryrun",
    ),
    HIP: (
        "-fgpu-rdc", "-fcuda-rdc", "-flto", "-foffload-lto", "-emit-llvm", "--genco", "-fopenmp=",
        "--offload-new-driver", "--offload-device-only", "--offload-host-only",
        "--cuda-device-only", "--cuda-host-only", "--no-offload-arch", "--no-cuda-gpu-arch",
        "-Xarch_gfx", "-Xoffload", "-mlink-", "--hip-device-lib=", "-fsanitize",
        "-fembed-bitcode",
    ),
}
# Each adds flags that the command line does not show.
_HIDDEN_FLAGS = {
    HOST: ("CCC_OVERRIDE_OPTIONS",),
    NVCC: ("CCC_OVERRIDE_OPTIONS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN",
           "CUDAFE_FLAGS", "PTXAS_FLAGS"),
    HIP: ("CCC_OVERRIDE_OPTIONS", "HIPCC_COMPILE_FLAGS_APPEND", "HIP_CLANG_HCC_COMPAT_MODE"),
}
# fmt: on
_HARMLESS = ("-rdc=false", "--relocatable-device-code=false", "-cudart", "--cudart", "--keep-dir")
_DEBUG = ("-g", "-G", "--debug", "--device-debug", "-lineinfo", "--generate-line-info")
_FILE_FLAGS = ("-c", "-o", "-MF", "-MT")


class Command:
    """One compilation of one source, with a depfile, in the form that CMake writes."""

    def __init__(self, kind: str, compiler: str, flags: list[str], files: dict[str, str]) -> None:
        self.kind = kind
        self.compiler = compiler
        self.flags = flags
        self.files = files
        self.source, self.output, self.depfile, self.target = map(files.__getitem__, _FILE_FLAGS)

    def argv(self, *, depfile: bool = True) -> list[str]:
        tracking = ["-MD", "-MT", self.target, "-MF", self.depfile] if depfile else []
        return [self.compiler, *self.flags, *tracking, "-o", self.output, "-c", self.source]

    def part(self, flags: list[str], output: str) -> "Command":
        """The same source, compiled for one HIP target or for the host alone, to another file."""
        files = {"-c": self.source, "-o": output, "-MF": f"{output}.d", "-MT": "part"}
        return Command(HIP_PART, self.compiler, flags, files)

    @property
    def has_debug_info(self) -> bool:
        return any(
            flag.startswith(_DEBUG) and not flag.startswith(("-g0", "-gencode", "-gcc"))
            for flag in self.flags
        )


def parse(argv: list[str]) -> Command | None:
    """None for a line that must reach the compiler untouched."""
    flags, files = [], {}
    words = iter(argv[1:])
    for word in words:
        if word not in _FILE_FLAGS:
            flags.append(word)
        elif word in files:
            return None
        else:
            files[word] = next(words, "")
    if len(files) < len(_FILE_FLAGS) or any(name[:1] in ("", "-") for name in files.values()):
        return None
    if "-MD" not in flags or {"-E", "-S", "-M", "-MM", "-###", "--", "-fsyntax-only"} & {*flags}:
        return None
    flags = [flag for flag in flags if flag != "-MD"]
    kind = _kind(argv[0], flags, files["-c"])
    if any(os.environ.get(name) for name in _HIDDEN_FLAGS[kind]):
        return None
    if kind == HIP and not any(flag.startswith(HIP_TARGET_FLAGS) for flag in flags):
        return None  # The compiler picks the target, perhaps by asking this machine.
    if any(_is_declined(kind, flag) for flag in flags):
        return None
    return Command(kind, argv[0], flags, files)


def _kind(compiler: str, flags: list[str], source: str) -> str:
    name = compiler.rpartition("/")[2]
    if name == "nvcc":
        return NVCC
    offloads = any(flag in ("hip", "-xhip") or flag.startswith(HIP_TARGET_FLAGS) for flag in flags)
    return HIP if offloads or name == "hipcc" or source.endswith((".hip", ".cu")) else HOST


def _is_declined(kind: str, flag: str) -> bool:
    if flag.startswith(("-D", "-I", *_HARMLESS)):
        return False
    if flag.startswith(_NOT_SLICED[kind]):
        return True
    # Other flags may carry a list: -Xcompiler=-fPIC,--coverage, or code=[sm_90,lto_90].
    parts = flag.translate(str.maketrans('=,[]"', "     ")).split()
    if flag.startswith(_UNTRACKED) or any(part.startswith(_UNTRACKED) for part in parts):
        return True
    return any(part == "native" or (kind == NVCC and part.startswith("lto_")) for part in parts)
