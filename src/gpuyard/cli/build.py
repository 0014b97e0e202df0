"""The `build` command."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from gpuyard.builder.cells import build_cells, no_op_inputs
from gpuyard.builder.fan_out import run_shards_on_slurm
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import Artifact, BuiltCell
from gpuyard.builder.shards import build_shard
from gpuyard.cache.compiler_cache import CacheStats
from gpuyard.cli.terminal import cell_document, names, short_path, show_json, show_table
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import ConfigError
from gpuyard.model.cells import Cell
from gpuyard.model.defines import parse_defines
from gpuyard.model.shards import Shard, parse_shard
from gpuyard.noop import NoOp

HELP = {
    "backend": "for example cuda-13.2; several with commas, or `all` for the default ones",
    "split": "one cell for each architecture",
    "jobs": "how many commands run at once",
    "trace": "write a Chrome trace to this file",
    "target": "only this CMake target, which is not installed; may be repeated",
    "D": "KEY=VALUE: set a CMake variable for this run only; may be repeated",
    "shard": "I/N: only compile share I of N into the cache, for a later build to link",
    "slurm": "have a Slurm job array compile the shards first",
    "verbose": "show the output of every step",
}


def build(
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
    platform: str = "",
    no_runtime: bool = False,
    target: list[str] | None = None,
    D: list[str] | None = None,
    shard: str = "",
    slurm: bool = False,
) -> NoOp | None:
    """Build every package for a backend, and check its architectures."""
    for flag, given in {
        "--no-cache": no_cache,
        "--target": target,
        "--slurm": shard and slurm,
    }.items():
        if given and (shard or slurm):
            raise ConfigError(
                f"{flag} does not go with {'--shard' if shard else '--slurm'}", "drop one of them"
            )
    share = parse_shard(shard) if shard else None
    workspace = open_workspace(runtime=not no_runtime)
    cells = [
        cell
        for chosen in workspace.named_backends(backend)
        for cell in workspace.cells(chosen.name, archs, build_type, platform, split=split)
    ]
    store = open_store(workspace, offline=offline)
    request = BuildRequest(
        workspace,
        store,
        cells,
        packages=package or (),
        cache=not no_cache,
        jobs=_count(jobs),
        trace=Path(trace) if trace else None,
        verbose=verbose,
        targets=target or (),
        defines=parse_defines(D or ()),
    )
    if share:
        _show_shard(share, build_shard(request, share), json)
        return None
    if slurm:
        values = {"archs": archs, "build-type": build_type, "platform": platform, "jobs": jobs}
        switches = {"split": split, "offline": offline, "no-runtime": no_runtime}
        arguments = [backend, *(f"--{name}={value}" for name, value in values.items() if value)]
        arguments += [f"--{name}" for name, is_on in switches.items() if is_on]
        arguments += [
            *(f"--package={name}" for name in package or ()),
            *(f"-D{d}" for d in D or ()),
        ]
        run_shards_on_slurm(request, arguments)
    results = build_cells(request)
    warnings = [warning for result in results for warning in build_warnings(result)]
    for warning in warnings:
        store.reporter.warn(warning)
    _show(results, json)
    asked = f"{archs} {[table.archs for table in workspace.config.backend.values()]}"
    if warnings or trace or target or "native" in asked.lower():  # the GPUs may change
        return None
    inputs = no_op_inputs(workspace, results, store)
    return inputs and NoOp(*inputs, partial(_show, [each.when_up_to_date() for each in results]))


def _count(jobs: str) -> int | None:
    if jobs and not (jobs.isascii() and jobs.isdigit() and len(jobs) < 5 and int(jobs) > 0):
        raise ConfigError(f'--jobs: "{jobs}" is not a number of jobs', "give one from 1 to 9999")
    return int(jobs) if jobs else None


def _show_shard(shard: Shard, caches: Mapping[Cell, CacheStats | None], json: bool) -> None:
    if json:
        cells = [cell_document(cell) | {"cache": cache} for cell, cache in caches.items()]
        show_json({"shard": str(shard), "cells": cells})
    for cell, cache in () if json else caches.items():
        print(f"{cell.name}, shard {shard}; cache: {cache or 'nothing to compile'}")


def build_document(results: Sequence[BuiltCell]) -> dict[str, object]:
    """`prefix` is the first cell's, `artifacts` are all cells', and `cells` has each by itself."""
    return {
        "prefix": results[0].prefix,
        "artifacts": [_artifact(item) for result in results for item in result.artifacts],
        "cells": [_built_cell(result) for result in results],
    }


def _artifact(artifact: Artifact) -> dict[str, object]:
    return {
        "path": artifact.path,
        "archs": names(artifact.archs),
        "extra": names(artifact.extra),
        "package": artifact.owner,
    }


def _built_cell(result: BuiltCell) -> dict[str, object]:
    return cell_document(result.cell) | {
        "prefix": result.prefix,
        "artifacts": [_artifact(artifact) for artifact in result.artifacts],
        "packages": [
            {"name": built.package.name, "up_to_date": built.up_to_date}
            for built in result.packages
        ],
        "third_party": [
            {"name": library.name, "version": library.version, "origin": library.origin}
            for library in result.third_party
        ],
        "cache": result.cache,
    }


def _show(results: Sequence[BuiltCell], json: bool) -> None:
    if json:
        show_json(build_document(results))
        return
    for number, result in enumerate(results):
        print(end="\n" if number else "")
        show_build(result)


def show_build(result: BuiltCell) -> None:
    cell = result.cell
    built = sum(not package.up_to_date for package in result.packages)
    print(" ".join([cell.backend.label, cell.build_type, *names(cell.archs)]))
    if result.targets is None:
        print(f"prefix: {short_path(result.prefix)}")
    else:
        targets = [f"{name} ({owner})" for owner, each in result.targets.items() for name in each]
        print(f"targets: {', '.join(targets) or 'none'}; not installed")
    print(f"packages: {built} built, {len(result.packages) - built} up to date")
    for library in result.third_party:
        print(f"{library.name} {library.version}: {library.origin}")
    if result.cache:
        print(f"cache: {result.cache}")
    print()
    show_table(
        ["package", "binary", "architectures"],
        [[item.owner, _place(item, result), _contents(item)] for item in result.artifacts],
    )


def _place(artifact: Artifact, result: BuiltCell) -> str:
    if result.targets:
        return str(short_path(artifact.path))
    return str(artifact.path).removeprefix(f"{result.prefix}/").removeprefix(f"{result.folder}/")


def _contents(artifact: Artifact) -> str:
    held = " ".join([*names(artifact.archs), *artifact.others]) or "host code only"
    return f"{held} (not asked for: {' '.join(names(artifact.extra))})" if artifact.extra else held


def build_warnings(result: BuiltCell) -> list[str]:
    """List what is suspicious about a build that passed."""
    if result.targets is not None:
        return []
    backend = result.cell.backend.name
    found = list(result.warnings)
    found += [
        f"{built.package.name} has no install() rules, so it was audited in its build folder"
        for built in result.packages
        if not built.installed
    ]
    found += [
        f"{short_path(item.path)} {warning}"
        for item in result.artifacts
        for warning in item.warnings
    ]
    if not result.packages and not result.third_party:
        found.append(f"no package is built for {backend}: add a [package.NAME] table")
    elif result.cell.archs and not any(item.archs or item.others for item in result.artifacts):
        found.append(f"no binary of {backend} holds any device code")
    return found
