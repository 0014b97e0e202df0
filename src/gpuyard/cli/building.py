"""The task that builds cells."""

from pathlib import Path

from invoke import Context

from gpuyard.cli.command import command, open_store, open_workspace
from gpuyard.errors import ConfigError


@command(
    iterable=["package"],
    help={
        "backend": "for example cuda-13.2; several with commas, or `all` for the default ones",
        "split": "one cell for each architecture",
        "jobs": "how many commands run at once",
        "trace": "write a Chrome trace to this file",
        "verbose": "show the output of every step",
    },
)
def build(
    c: Context,
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    split: bool = False,
    no_cache: bool = False,
    jobs: str = "",
    trace: str = "",
    offline: bool = False,
    verbose: bool = False,
    json: bool = False,
) -> None:
    """Build every package for a backend, and check its architectures."""
    from gpuyard.builder.receipt import Receipt

    is_plain = not any([archs, package, build_type, split, no_cache, jobs, trace, verbose])
    receipt = Receipt(Path.cwd(), backend) if is_plain else None
    if receipt and (output := receipt.output(json=json)):
        print(output, end="")
        return

    from gpuyard.builder.cells import BuildOptions, build_cells
    from gpuyard.builder.evidence import gather_evidence, when_idle
    from gpuyard.cli.builds import build_output, doubts

    workspace = open_workspace()
    cells = [
        cell
        for chosen in workspace.named_backends(backend)
        for cell in workspace.cells(chosen.name, archs, build_type, split=split)
    ]
    store = open_store(workspace, offline=offline)
    options = BuildOptions(
        package or (), not no_cache, _count(jobs), Path(trace) if trace else None, verbose
    )
    results = build_cells(workspace, cells, store, options)
    warnings = [doubt for result in results for doubt in doubts(result)]
    for warning in warnings:
        store.reporter.warn(warning)
    if receipt and not warnings and (evidence := gather_evidence(workspace, results, store)):
        idle = list(map(when_idle, results))
        receipt.keep(evidence, build_output(idle, json=False), build_output(idle, json=True))
    print(build_output(results, json=json), end="")


def _count(jobs: str) -> int | None:
    if jobs and not (jobs.isascii() and jobs.isdigit() and len(jobs) < 5 and int(jobs) > 0):
        raise ConfigError(f'--jobs: "{jobs}" is not a number of jobs', "give one from 1 to 9999")
    return int(jobs) if jobs else None
