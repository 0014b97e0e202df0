"""Tasks that show and diagnose toolchains."""

from invoke import Context

from gpuyard.cli.command import command, open_store, open_workspace
from gpuyard.errors import ToolchainError


@command()
def env(
    c: Context,
    backend: str,
    archs: str = "",
    build_type: str = "",
    offline: bool = False,
    json: bool = False,
) -> None:
    """Print the shell exports of a toolchain, for `eval`."""
    import shlex

    from gpuyard.cli.terminal import show_json
    from gpuyard.toolchain.files import exports, write_files
    from gpuyard.toolchain.prepare import prepare_toolchains

    workspace = open_workspace(required=False)
    store = open_store(workspace, offline=offline)
    [toolchain] = prepare_toolchains(workspace, [workspace.cell(backend, archs, build_type)], store)
    files = write_files(workspace, toolchain, store.home)
    changes = exports(toolchain) | {
        "CMAKE_TOOLCHAIN_FILE": str(files.toolchain_file),
        "CONAN_DEFAULT_PROFILE": str(files.conan_profile),
    }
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


@command()
def doctor(c: Context, json: bool = False) -> None:
    """Say what is missing on this machine, and how to get it."""
    from gpuyard.cli.diagnosis import examine
    from gpuyard.cli.terminal import show_json, show_table

    workspace = open_workspace(required=False)
    findings = list(examine(workspace, open_store(workspace, offline=True)))
    if json:
        show_json({"checks": findings})
    else:
        rows = []
        for finding in findings:
            rows.append([finding.subject, finding.status, finding.detail])
            rows += [["", "", f"hint: {finding.hint}"]] if finding.hint else []
        show_table(["check", "status", "detail"], rows)
    if problems := [finding.subject for finding in findings if finding.status == "problem"]:
        raise ToolchainError(f"not ready to build: {', '.join(problems)}", "see the hints above")
