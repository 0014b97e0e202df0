"""Recognize the nvcc commands that the compiler cache can slice."""

from gpuyard.cache.launcher.command import Command, UncacheableError, parts, reject_variables

# fmt: off
# These ask for something other than finished device code inside a host object.
_NOT_SLICED = (
    "-rdc", "--relocatable-device-code", "-dc", "--device-c", "-dlto", "--dlink-time-opt", "-lto",
    "--lto", "-ewp", "--extensible-whole-program", "-dlink", "--device-link", "-ptx", "--ptx",
    "-cubin", "--cubin", "-fatbin", "--fatbin", "-optix-ir", "--optix-ir", "-cuda", "--cuda",
    "-time", "--time", "-dryrun", "--dryrun", "--options-file", "-optf", "-keep", "--keep",
)
_HARMLESS = ("-rdc=false", "--relocatable-device-code=false", "-cudart", "--cudart", "--keep-dir")
# fmt: on


def claims(command: Command) -> bool:
    return command.compiler.rpartition("/")[2] == "nvcc"


def check(command: Command) -> None:
    reject_variables(
        "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"
    )
    for flag in command.flags:
        declined = flag.startswith(_NOT_SLICED) and not flag.startswith(_HARMLESS)
        if declined or any(part.startswith("lto_") for part in parts(flag)):
            raise UncacheableError(flag)
