"""The `env` command."""

import shlex

from gpuyard.cli.terminal import show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.toolchain.files import exports, write_files
from gpuyard.toolchain.prepare import prepare_toolchains


def env(
    backend: str,
    archs: str = "",
    build_type: str = "",
    offline: bool = False,
    json: bool = False,
    platform: str = "",
) -> None:
    """Print the shell exports of a toolchain, for `eval`."""

    workspace = open_workspace(required=False)
    store = open_store(workspace, offline=offline)
    [toolchain] = prepare_toolchains(
        workspace, [workspace.cell(backend, archs, build_type, platform)], store
    )
    files = write_files(workspace, toolchain, store.home)
    changes = exports(toolchain) | {
        "CMAKE_TOOLCHAIN_FILE": str(files.toolchain_file),
        "CONAN_DEFAULT_PROFILE": str(files.conan_profile),
    }
    if files.conan_build_profile:
        changes["CONAN_DEFAULT_BUILD_PROFILE"] = str(files.conan_build_profile)
    values = {name: value for name, value in changes.items() if value is not None}
    unset = [name for name in changes if name not in values]
    if json:
        paths = {"toolchain_file": files.toolchain_file, "conan_profile": files.conan_profile}
        show_json({"env": values, "unset": unset, **paths})
        return
    for name in unset:
        print(f"unset {name}")
    for name, value in values.items():
        print(f"export {name}={shlex.quote(value)}")
