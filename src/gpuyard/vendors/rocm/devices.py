"""Find AMD GPUs in the kernel driver's topology in sysfs, which needs no ROCm library."""

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

from gpuyard.model.versions import parse_version
from gpuyard.testing.runner.devices import Device, NoDevice
from gpuyard.vendors.rocm.archs import AmdArch

SANITIZER = None

_LIBRARIES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5")
_VISIBLE = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_STREAM_NON_BLOCKING = 1

Node = dict[str, int]


def devices(root: Path = Path("/")) -> list[Device]:
    if not (root / "dev/kfd").exists():
        raise NoDevice("no AMD GPU driver: /dev/kfd does not exist")
    if not os.access(root / "dev/kfd", os.R_OK | os.W_OK):
        raise NoDevice("no permission to use /dev/kfd: join the group that owns it")
    # ROCr filters first. HIP then numbers what is left, and reads CUDA's variable as its own.
    rocr, hip, cuda = map(os.environ.get, _VISIBLE)
    nodes = _gpu_nodes(root)
    nodes = [nodes[index] for index in _chosen(nodes, rocr)]
    chosen = _chosen(nodes, cuda if hip is None else hip)
    if not chosen:
        settings = [f'{name}="{os.environ[name]}"' for name in _VISIBLE if name in os.environ]
        raise NoDevice("no AMD GPU" + (f" with {', '.join(settings)}" if settings else ""))
    driver = _text(root / "sys/module/amdgpu/version") or os.uname().release
    return [_describe(root, nodes[index], index, driver) for index in chosen]


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # a container may not read the nodes of GPUs that it was not given
        return ""


def _gpu_nodes(root: Path) -> list[Node]:
    files = root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    nodes = []
    for file in sorted(files, key=lambda file: int(file.parent.name)):
        node = {key: int(value) for key, value in map(str.split, _text(file).splitlines())}
        render = root / f"dev/dri/renderD{node.get('drm_render_minor')}"
        if node.get("gfx_target_version") and os.access(render, os.R_OK | os.W_OK):
            nodes.append(node)
    return nodes


def _chosen(nodes: list[Node], setting: str | None) -> list[int]:
    """Return the indexes that a list of numbers and UUIDs selects, up to its first bad entry."""
    if setting is None:
        return list(range(len(nodes)))
    names = {str(index): index for index in range(len(nodes))}
    names |= {f"gpu-{node.get('unique_id', 0):016x}": index for index, node in enumerate(nodes)}
    chosen: list[int] = []
    for entry in setting.lower().split(","):
        index = names.get(entry.strip())
        if index is None or index in chosen:
            break
        chosen.append(index)
    return chosen


def _describe(root: Path, node: Node, index: int, driver: str) -> Device:
    number = node["gfx_target_version"]
    override = parse_version(os.environ.get("HSA_OVERRIDE_GFX_VERSION", ""))
    actual = (number // 10000, number // 100 % 100, number % 100)
    major, minor, step = override if len(override) == 3 else actual
    arch = AmdArch(f"gfx{major}{minor:x}{step:x}")
    name = _text(root / f"sys/class/drm/renderD{node['drm_render_minor']}/device/product_name")
    return Device(name or f"AMD {arch}", arch, driver, {"HIP_VISIBLE_DEVICES": str(index)})


class _Runtime:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.hipGetErrorName.restype = c_char_p

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._library[function](*arguments):
            name = self._library.hipGetErrorName(status).decode()
            raise RuntimeError(f"{function} gave {name} ({status})")

    def alloc(self, nbytes: int) -> int:
        pointer = c_void_p()
        self._call("hipMalloc", byref(pointer), c_size_t(nbytes))
        return pointer.value or 0

    def free(self, pointer: int) -> None:
        self._call("hipFree", c_void_p(pointer))

    def write(self, pointer: int, data: bytes) -> None:
        self._call("hipMemcpyHtoD", c_void_p(pointer), data, c_size_t(len(data)))

    def read(self, pointer: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        self._call("hipMemcpyDtoH", data, c_void_p(pointer), c_size_t(nbytes))
        return data.raw

    def create_stream(self) -> int:
        stream = c_void_p()
        self._call("hipStreamCreateWithFlags", byref(stream), _STREAM_NON_BLOCKING)
        return stream.value or 0

    def destroy_stream(self, stream: int) -> None:
        self._call("hipStreamDestroy", c_void_p(stream))

    def synchronize(self) -> None:
        self._call("hipDeviceSynchronize")


def runtime() -> _Runtime:
    for name in _LIBRARIES:
        with suppress(OSError):
            return _Runtime(ctypes.CDLL(name))
    raise RuntimeError(f"the HIP runtime cannot be loaded: tried {', '.join(_LIBRARIES)}")
