"""Decide which AMD code objects run on which GPU."""

from collections.abc import Sequence

from gpuyard.audit.verdict import Image, Verdict
from gpuyard.vendors.rocm.archs import SPIRV, AmdArch

# The GPUs in the report.
GPUS = {
    "gfx906": "MI50, Radeon VII",
    "gfx908": "MI100",
    "gfx90a": "MI210, MI250X",
    "gfx942": "MI300X, MI325X",
    "gfx950": "MI350X, MI355X",
    "gfx1030": "RX 6800, W6800",
    "gfx1100": "RX 7900, W7900",
    "gfx1101": "RX 7800 XT",
    "gfx1200": "RX 9060 XT",
    "gfx1201": "RX 9070",
}
# The processors that each generic target covers, from LLVM's AMDGPU guide.
_GENERIC = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154",
    "gfx11-7-generic": "gfx1170 gfx1171 gfx1172",
    "gfx12-generic": "gfx1200 gfx1201",
    "gfx12-5-generic": "gfx1250 gfx1251",
    "gfx13-generic": "gfx1310",
}


def judge(images: Sequence[Image], gpu: AmdArch, driver: str | None) -> Verdict:
    """Ignore `driver`: a code object names no driver version."""
    near = [
        image.arch
        for image in images
        if isinstance(image.arch, AmdArch) and _covers(image.arch.processor, gpu.processor)
    ]
    fitting = [arch for arch in near if not _conflicts(arch, gpu)]
    if not fitting and any(image.arch == SPIRV for image in images):
        given = "ROCm 6.4+"
        return Verdict(True, f"the runtime compiles its {SPIRV} for {gpu}, given {given}", given)
    if not near:
        return Verdict(False, f"none of that runs on {gpu}; build it for {gpu.processor}")
    if not fitting:
        modes = " and ".join(_conflicts(near[0], gpu))
        return Verdict(
            False,
            f"{near[0]} needs {modes}, and the GPU is {gpu}; "
            f"build it for {gpu.processor}, which runs in any mode",
        )
    best = min(fitting, key=lambda arch: (len(_assumed(arch, gpu)), arch.processor in _GENERIC))
    assumed = " and ".join(_assumed(best, gpu))
    reason = f"its {best} runs on {gpu}" + (f", given {assumed}" if assumed else "")
    return Verdict(True, reason, assumed)


def _covers(code: str, gpu: str) -> bool:
    return code == gpu or gpu in _GENERIC.get(code, "").split()


def _conflicts(code: AmdArch, gpu: AmdArch) -> list[str]:
    return [
        _mode(name, on) for name, on in code.features.items() if gpu.features.get(name, on) != on
    ]


def _assumed(code: AmdArch, gpu: AmdArch) -> list[str]:
    return [_mode(name, on) for name, on in code.features.items() if name not in gpu.features]


def _mode(feature: str, on: bool) -> str:
    return f"{feature} {'on' if on else 'off'}"
