"""Choose the files of a ROCm toolkit, and tell CMake how to use it."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from typing_extensions import override

from gpuyard.errors import ToolchainError
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.rows import Row
from gpuyard.model.versions import format_version
from gpuyard.store.request import Layout, PrefixRequest
from gpuyard.toolchain.choice import choose_host
from gpuyard.toolchain.host import PLAIN_NAMES, HostLimits, HostToolchain
from gpuyard.toolchain.pinned import PinnedToolchain, pin
from gpuyard.toolchain.protocol import Toolchain, Vendor
from gpuyard.vendors.rocm import assembly, kernels, relocation, selection, stubs
from gpuyard.vendors.rocm.archs import SPIRV
from gpuyard.vendors.rocm.editing import link
from gpuyard.vendors.rocm.installation import Installation, find_installation

# Clang, hipcc, the HIP runtime or their CMake files would take another toolkit's parts from these.
_LEAKS = (
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "CMAKE_PREFIX_PATH",
    "COMPILER_PATH",
    "HCC_HOME",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
    "HIPCXX",
    "HIPFLAGS",
    "HIP_CLANG_INCLUDE_PATH",
    "HIP_CLANG_PATH",  # each hipcc finds its own clang from ROCM_PATH
    "HIP_INCLUDE_PATH",
    "HIP_LIB_PATH",
    "HIP_ROCCLR_HOME",
    "HSA_PATH",
    "LLVM_PATH",
    "ROCM_HOME",
    *(
        f"{package}_{suffix}"
        for package in ("AMDDeviceLibs", "HIP", "ROCM", "ROCmCMakeBuildTools", "amd_comgr", "hip")
        for suffix in ("DIR", "ROOT")
    ),
)
_MARKERS = ("hip/hip_runtime.h", "libamdhip64.so*")


class Rocm(Vendor):
    @override
    def toolkit(
        self, backend: Backend, components: Sequence[str], catalog: Catalog, stubs: bool = False
    ) -> PrefixRequest | None:
        if backend.root:
            return None
        sdk = catalog.resolve("rocm", backend.version)
        named = selection.named_rows(sdk, components, catalog)
        wanted = selection.for_building(sdk, named)
        if major := selection.missing_clang(sdk):
            host = choose_host(backend, self.host_limits(backend, None, catalog), catalog)
            assert isinstance(host, PinnedToolchain)
            clang = pin(catalog, "clang", major, format_version(host.glibc), backend.platform)
            return assembly.request(wanted, clang, catalog.resolve("clang-tools", major))
        return PrefixRequest(wanted, relocation.layout(sdk))

    @override
    def runtime(
        self, backend: Backend, components: Sequence[str], catalog: Catalog
    ) -> PrefixRequest | None:
        """Request the libraries that the toolkit holds only stubs of."""
        if backend.root or not components:
            return None
        sdk = catalog.resolve("rocm", backend.version)
        loaded = selection.for_running(sdk, selection.named_rows(sdk, components, catalog))
        return PrefixRequest(loaded, _RUNTIME_LAYOUT) if loaded.rows else None

    @override
    def host_limits(
        self, backend: Backend, root: Path | None, catalog: Catalog
    ) -> HostLimits | None:
        """Accept any compiler, unless the toolkit is made of Debian's packages."""
        if not backend.root and backend.version in catalog.versions("rocm"):
            sdk = catalog.resolve("rocm", backend.version)
            if selection.has_debians_compiler(sdk):
                return None
            if major := selection.missing_clang(sdk):
                # By default the same clang: hip::device makes the C++ compiler compile HIP.
                same = {} if backend.host_compiler else {"clang": range(int(major), int(major) + 1)}
                return HostLimits(same, pinned_only=True)
        if root and relocation.fingerprint_of(rocm := find_installation(root)):
            return HostLimits(pinned_only=True) if assembly.is_assembled(rocm) else None
        return HostLimits()

    @override
    def toolchain(self, cell: Cell, root: Path | None, host: HostToolchain | None) -> Toolchain:
        assert root is not None
        root = root.resolve()
        if set(str(root)) & set(":;,"):
            raise ToolchainError(
                f'the path {root} has one of ":;,", which split search paths or linker flags',
                "move the toolkit, or GPUYARD_HOME, to a path without them",
            )
        rocm = find_installation(root)
        if rocm.hip_version[:2] != cell.backend.release:
            found = format_version(rocm.hip_version[:2])
            raise ToolchainError(
                f"{root} holds HIP {found}, not {cell.backend.version}",
                f'name the backend "rocm-{found}", or point root at ROCm {cell.backend.version}',
            )
        _check_targets(cell, rocm)
        if fingerprint := relocation.fingerprint_of(rocm):
            if assembly.is_assembled(rocm):
                return _assembled(cell, rocm, host, fingerprint)
            return _relocated(cell, rocm, fingerprint)
        return _installed(cell, rocm, host)

    @override
    def host_half(self, toolchain: Toolchain, flags: Sequence[str]) -> tuple[str, ...]:
        variant = toolchain.cell.variant
        cxx, hip = toolchain.compilers["CXX"], toolchain.compilers["HIP"]
        if variant.is_instrumented and cxx.resolve().parent != hip.resolve().parent:
            raise ToolchainError(
                f"{toolchain.cell.name}: {cxx} compiles C++ and {hip} compiles HIP, "
                "and their instrumented code needs different runtimes",
                f"set host_compiler in [variant.{variant.name}] to this ROCm's own clang",
            )
        # Clang would instrument the kernels too, for a target that can have it.
        return (*flags, "-fno-gpu-sanitize") if variant.sanitizers else tuple(flags)

    @override
    def missing_kernels(self, cell: Cell, rows: Sequence[Row]) -> Iterable[str]:
        return kernels.missing_kernels(cell, rows)


VENDOR = Rocm(cxx_drivers=("hipcc",), always_stubs=True, runtime_on_runpath=False, binutils=("ar",))


def _link_lib(prefix: Path) -> None:
    link(prefix / "lib", assembly.debian_libraries(prefix))


_RUNTIME_LAYOUT = Layout("rocm-runtime-1", _link_lib)


def _check_targets(cell: Cell, rocm: Installation) -> None:
    """Clang links one bitcode file for each processor, so these files list what it can build."""
    files = rocm.bitcode.glob("oclc_isa_version_*.bc")
    known = sorted(f.stem.replace("oclc_isa_version_", "gfx").replace("_", "-") for f in files)
    for arch in cell.archs:
        if arch == SPIRV:
            if not any(rocm.llvm.glob("bin/*llvm-spirv*")):
                raise ToolchainError(
                    f"{cell.backend.name} cannot compile for {arch}: {rocm.llvm} has no llvm-spirv",
                    "remove it, or build it with the fetched rocm-7.2",
                )
        elif str(arch).partition(":")[0] not in known:
            raise ToolchainError(
                f"{cell.backend.name} cannot compile for {arch}: {rocm.bitcode} has nothing for it",
                f"choose among {', '.join(known)}",
            )


def _relocated(cell: Cell, rocm: Installation, fingerprint: str) -> Toolchain:
    """Use its own clang for host code too, since everything must share the prefix's glibc."""
    prefix, programs = rocm.root.parent, rocm.root / "bin"
    shared = _describe(cell, rocm, programs)
    return replace(
        shared,
        compilers={"C": programs / "clang", "CXX": programs / "clang++", **shared.compilers},
        conan_settings={
            "compiler": "clang",
            "compiler.version": str(rocm.clang_major),
            "compiler.libcxx": "libstdc++11",
        },
        identity=f"{shared.identity} {fingerprint[:16]}",
        root=prefix,
        # Not the sysroot's folder: on LD_LIBRARY_PATH, its glibc would break the host's programs.
        library_dirs=(prefix / "lib",),
        run_dirs=(prefix / "lib" / stubs.FOLDER,),
        loader=_loader(rocm.libraries),
    )


def _assembled(
    cell: Cell, rocm: Installation, host: HostToolchain | None, fingerprint: str
) -> Toolchain:
    assert host is not None and host.pinned is not None
    programs = rocm.root / "llvm/bin"
    shared = _describe(cell, rocm, programs)
    compilers, cmake = dict(shared.compilers), dict(shared.cmake)
    if (host.family, host.version[0]) == ("clang", rocm.clang_major):
        compilers |= {"C": programs / "clang", "CXX": programs / "clang++"}  # these know of HIP
    else:
        cmake["CMAKE_HIP_FLAGS_INIT"] = shlex.join(host.pinned.clang_flags)
    return replace(
        shared,
        compilers=compilers,
        cmake=cmake,
        identity=f"{shared.identity} {fingerprint[:16]}",
        bin_dirs=(*shared.bin_dirs, programs.with_name(PLAIN_NAMES)),
        link_dirs=(rocm.libraries / stubs.FOLDER,),
        run_dirs=(rocm.root / assembly.RUNTIME, rocm.libraries / stubs.FOLDER),
        loader=_loader(assembly.debian_libraries(rocm.root)),
    )


def _loader(libraries: Path) -> tuple[str, ...]:
    return str(relocation.loader_in(libraries)), "--library-path", str(libraries)


def _installed(cell: Cell, rocm: Installation, host: HostToolchain | None) -> Toolchain:
    shared = _describe(cell, rocm, rocm.llvm / "bin")
    flags = _location_flags(rocm) + (host.pinned.clang_flags if host and host.pinned else [])
    cmake = {**shared.cmake, "CMAKE_HIP_FLAGS_INIT": shlex.join(flags)}
    if rocm.hip_version < (6, 4):
        # Its hip-config.cmake may ask for CMake 3.3, which CMake 4 refuses.
        cmake["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"
    return replace(shared, cmake=cmake)


def _location_flags(rocm: Installation) -> list[str]:
    # An older clang refuses a --hip-path without bin/.hipVersion, which Debian does not ship.
    finds_version = rocm.clang_major >= 17 or (rocm.hip / "bin/.hipVersion").is_file()
    version = format_version(rocm.hip_version)
    return [
        f"--rocm-path={rocm.root}",
        f"--hip-path={rocm.hip}" if finds_version else f"--hip-version={version}",
        f"--rocm-device-lib-path={rocm.bitcode}",
    ]


def _describe(cell: Cell, rocm: Installation, clang_folder: Path) -> Toolchain:
    """Describe everything but the host compiler."""
    targets = [arch.cmake for arch in cell.archs]
    return Toolchain(
        cell=cell,
        compilers={"HIP": clang_folder / "clang++"},
        identity=f"hip {format_version(rocm.hip_version)} clang {rocm.resources.name}",
        root=rocm.root,
        language="HIP",
        cmake={
            "CMAKE_HIP_ARCHITECTURES": ";".join(targets),
            "AMDGPU_TARGETS": ";".join(targets),
            "GPU_TARGETS": ";".join(targets),
            "CMAKE_HIP_PLATFORM": "amd",
            "HIP_PLATFORM": "amd",
            "CMAKE_HIP_COMPILER_ROCM_ROOT": str(rocm.root),
            "ROCM_PATH": str(rocm.root),
            "hip_DIR": str(rocm.libraries / "cmake/hip"),
            "HIP_HIPCC_EXECUTABLE": str(rocm.root / "bin/hipcc"),
        },
        env={
            "ROCM_PATH": str(rocm.root),
            "HIP_PATH": str(rocm.hip),
            "HIP_PLATFORM": "amd",
            "HIP_COMPILER": "clang",
            "HIP_RUNTIME": "rocclr",
            "HIP_DEVICE_LIB_PATH": str(rocm.bitcode),
            "DEVICE_LIB_PATH": str(rocm.bitcode),
            # Without it, hipcc probes the machine whenever a command line names no target.
            "HCC_AMDGPU_TARGET": ",".join(targets),
        },
        unset=_LEAKS,
        markers=_MARKERS,
        bin_dirs=(rocm.root / "bin",),
        prefixes=(rocm.root,),
        library_dirs=(rocm.libraries,),
    )
