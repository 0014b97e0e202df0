"""The `check-includes` command."""

from pathlib import Path

from gpuyard.audit import includes
from gpuyard.builder.cells import build_cells
from gpuyard.cli.cells import one_cell
from gpuyard.cli.request import build_request
from gpuyard.cli.terminal import short_path, show_json, show_table
from gpuyard.errors import AuditError
from gpuyard.flags import Arguments


def check_includes(args: Arguments) -> None:
    request = build_request(args, one_cell)
    [built] = build_cells(request)
    from_recipes = [file for library in built.third_party for file in library.files]
    policy = includes.IncludePolicy(request.workspace, built.toolchain, built.prefix, from_recipes)
    compiled = [each for package in built.packages for each in package.system.objects()]
    opened = [(Path(each.inputs[0]), list(map(Path, each.inputs))) for each in compiled]
    report = includes.check_includes(policy, opened)
    if args.json:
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
