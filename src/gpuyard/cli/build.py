"""The `build` command."""

from collections.abc import Iterator, Mapping, Sequence

from gpuyard.builder.cells import build_cells
from gpuyard.builder.no_op import no_op_after
from gpuyard.builder.results import Artifact, BuiltCell
from gpuyard.builder.shards import build_shard
from gpuyard.cache.compiler_cache import CacheStats
from gpuyard.cli.cells import every_cell
from gpuyard.cli.request import build_request
from gpuyard.cli.table import COMMANDS
from gpuyard.cli.terminal import (
    cell_document,
    format_json,
    format_table,
    names,
    short_path,
    show_json,
)
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments, to_words
from gpuyard.model.cells import Cell
from gpuyard.model.shards import Shard, parse_shard
from gpuyard.noop import NoOp

_NOT_FOR_SHARDS = ("slurm", "trace", "json", "explain", "verbose")


def build(args: Arguments) -> NoOp | None:
    _refuse_with_shards(args)
    shard = parse_shard(args.shard) if args.shard else None
    request = build_request(args, every_cell)
    workspace, store = request.workspace, request.store
    if shard:
        _show_shard(shard, build_shard(request, shard), args.json)
        return None
    if args.slurm:
        from gpuyard.builder.fan_out import run_shards_on_slurm  # it would slow every other build

        passed_on = [flag for flag in COMMANDS["build"].flags if flag.name not in _NOT_FOR_SHARDS]
        run_shards_on_slurm(request, to_words(passed_on, args.texts))
    results = build_cells(request)
    print(_output(results, args.json))
    asked = f"{args.archs} {[table.archs for table in workspace.config.backend.values()]}"
    if args.trace or args.target or "native" in asked.lower():  # the GPUs may change
        return None
    again = _output([each.when_up_to_date() for each in results], args.json)
    return no_op_after(workspace, results, store, again)


def _refuse_with_shards(args: Arguments) -> None:
    if args.shard or args.slurm:
        sharding = "--shard" if args.shard else "--slurm"
        others = {"--no-cache": args.no_cache, "--target": args.target, "--slurm": args.slurm}
        for flag, given in others.items():
            if given and flag != sharding:
                raise ConfigError(f"{flag} does not go with {sharding}", "drop one of them")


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
            {
                "name": built.package.name,
                "up_to_date": built.up_to_date,
                "reason": built.reason or None,
            }
            for built in result.packages
        ],
        "third_party": [
            {"name": library.name, "version": library.version, "origin": library.origin}
            for library in result.third_party
        ],
        "cache": result.cache,
    }


def _output(results: Sequence[BuiltCell], json: bool) -> str:
    if json:
        return format_json(build_document(results))
    return "\n\n".join("\n".join(_summary(result)) for result in results)


def _summary(result: BuiltCell) -> Iterator[str]:
    cell = result.cell
    built = sum(not package.up_to_date for package in result.packages)
    yield " ".join([cell.backend.label, cell.kind, *names(cell.archs)])
    if result.targets is None:
        yield f"prefix: {short_path(result.prefix)}"
    else:
        targets = [f"{name} ({owner})" for owner, each in result.targets.items() for name in each]
        yield f"targets: {', '.join(targets) or 'none'}; not installed"
    yield f"packages: {built} built, {len(result.packages) - built} up to date"
    for library in result.third_party:
        yield f"{library.name} {library.version}: {library.origin}"
    if result.cache:
        yield f"cache: {result.cache}"
    yield ""
    yield format_table(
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
