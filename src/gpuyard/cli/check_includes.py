"""The `check-includes` command."""

from gpuyard.audit import includes
from gpuyard.builder.cells import build_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import short_path, show_json, show_table
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import AuditError
from gpuyard.systems.cmake.ninja import compiled_sources


def check_includes(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    offline: bool = False,
    json: bool = False,
    platform: str = "",
    no_runtime: bool = False,
) -> None:
    """Build what is stale, and check the headers it opened against the [[include]] rules."""

    workspace = open_workspace(runtime=not no_runtime)
    cell = workspace.cell(backend, archs, build_type, platform)
    store = open_store(workspace, offline=offline)
    [built] = build_cells(BuildRequest(workspace, store, [cell], package or ()))
    from_recipes = [file for library in built.third_party for file in library.files]
    policy = includes.IncludePolicy(workspace, built.toolchain, built.prefix, from_recipes)
    opened = [pair for each in built.packages for pair in compiled_sources(each.build_folder)]
    report = includes.check_includes(policy, opened)
    if json:
        show_json(report)
    else:
        print(f"include policy: {report.sources} sources, {len(report.violations)} violations")
        if report.uses:
            show_table(["rule", "sources that use its headers"], report.uses.items())
    if report.violations:
        raise AuditError(
            "\n       ".join(
                f"{short_path(found.source)} opened {short_path(found.header)}, "
                f'against rule "{found.rule}": {found.problem}'
                for found in report.violations
            ),
            "change the #include or the include folders, or the [[include]] rule in gpuyard.toml",
        )
