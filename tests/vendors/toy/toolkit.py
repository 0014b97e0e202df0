from gpuyard.store.request import PrefixRequest
from gpuyard.toolchain.host import HostLimits
from gpuyard.toolchain.protocol import Toolchain


def toolkit(backend, components, catalog):
    return PrefixRequest(catalog.resolve("toy", backend.version, components=["cc", *components]))


def host_limits(backend, root, catalog):
    return HostLimits()


def toolchain(cell, root, host):
    return Toolchain(
        cell,
        compilers={"CXX": root / "bin/toy++"},
        identity=f"toy {cell.backend.version}",
        root=root,
        cmake={"CMAKE_CXX_FLAGS_INIT": f"--toy={','.join(map(str, cell.archs))}"},
        env={"TOY_HOST": str(host.cxx)},
        prefixes=(root,),
    )
